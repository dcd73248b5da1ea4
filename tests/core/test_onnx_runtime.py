"""The guarded ONNX Runtime import. tests/integration/test_aarch64.py uses the real ARM wheel."""

import pytest

from wildfire_edge.core import onnx_runtime
from wildfire_edge.core.errors import BackendError


@pytest.fixture
def configure_board(tmp_path, monkeypatch):
    """Return a function that fakes an 8-core board without /etc/nvpmodel.conf."""

    def set_platform(machine, online, version):
        (tmp_path / "present").write_text("0-7\n")
        (tmp_path / "online").write_text(f"{online}\n")
        monkeypatch.setattr(onnx_runtime, "_CPU_SYSFS_DIRECTORY", tmp_path)
        monkeypatch.setattr(onnx_runtime, "_NVPMODEL_CONFIG_PATH", tmp_path / "nvpmodel.conf")
        monkeypatch.setattr(onnx_runtime, "get_onnxruntime_version", lambda: version)
        monkeypatch.setattr("platform.machine", lambda: machine)

    return set_platform


@pytest.mark.parametrize(
    ("machine", "online", "version"),
    [("aarch64", "0-7", "1.23.2"), ("aarch64", "0-3", "1.27.0"), ("x86_64", "0-3", "1.23.2")],
)
def test_import_succeeds_on_unaffected_systems(configure_board, machine, online, version):
    import onnxruntime  # Its own import must see the real machine type.

    configure_board(machine, online, version)
    assert onnx_runtime.import_onnxruntime() is onnxruntime


@pytest.mark.parametrize("version", ["1.19.2", "1.26.0.dev20260101"])
def test_import_is_rejected_with_offline_cores(configure_board, version):
    configure_board("aarch64", "0-3", version)
    with pytest.raises(BackendError, match=r"cores 0-3 of 0-7 are online.*MAXN"):
        onnx_runtime.import_onnxruntime()


def test_error_lists_power_modes_with_all_cores(configure_board, tmp_path):
    configure_board("aarch64", "0-3", "1.23.2")
    (tmp_path / "nvpmodel.conf").write_text(
        "# < POWER_MODEL ID=9 NAME=EXAMPLE >\n"
        "< POWER_MODEL ID=0 NAME=MAXN >\nCPU_ONLINE CORE_7 1\n"
        "< POWER_MODEL ID=2 NAME=15W >\nCPU_ONLINE CORE_7 0\n"
        "< POWER_MODEL ID=3 NAME=25W >\nCPU_ONLINE CORE_7 1\n"
        "< PM_CONFIG DEFAULT=2 >\n"
    )
    with pytest.raises(BackendError) as raised:
        onnx_runtime.import_onnxruntime()
    assert ": 'sudo nvpmodel -m 0' (MAXN) or 'sudo nvpmodel -m 3' (25W)." in str(raised.value)


def test_create_session_names_invalid_model(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(b"junk")
    with pytest.raises(BackendError, match=r"Cannot load .*m\.onnx as ONNX"):
        onnx_runtime.create_session(path, None, ["CPUExecutionProvider"])
