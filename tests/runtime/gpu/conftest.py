"""WF_TEST_GPU=real runs these tests on the machine's GPU; WF_TEST_GPU=fake, without one."""

import os

import pytest

from wildfire_edge.cuda.clm_plugin.kernel_launcher import get_clm_kernels
from wildfire_edge.runtime.backends.tensorrt import list_installed_libraries

IS_REAL = os.environ.get("WF_TEST_GPU") == "real"


@pytest.fixture(scope="session")
def loaded_driver(tmp_path_factory):
    from tests.fakes.cuda_driver import FakeCudaDriver

    directory = tmp_path_factory.mktemp("driver")
    return FakeCudaDriver(directory), directory


@pytest.fixture(autouse=True)
def gpu(request, monkeypatch):
    """The fake driver, or None on a real GPU."""
    if IS_REAL:
        return None
    from tests.fakes import cuda_driver, runners

    driver, directory = request.getfixturevalue("loaded_driver")
    driver.reset()
    onnxruntime = runners.create_fake_onnxruntime(driver)
    get_clm_kernels.cache_clear()
    monkeypatch.setattr(
        "wildfire_edge.cuda.nvrtc.compile_kernels",
        lambda name, architecture, defines: cuda_driver.compile_for_host(directory, name, defines),
    )
    monkeypatch.setattr(
        "wildfire_edge.runtime.backends.onnx_cuda.import_onnxruntime", lambda: onnxruntime
    )
    monkeypatch.setattr("tensorrt_rtx.Runtime", runners.create_fake_tensorrt_runtime(driver))
    monkeypatch.setattr(
        "wildfire_edge.export.engines.build_plan",
        lambda trt, strategy, on_status: strategy.graph.SerializeToString(),
    )
    return driver


@pytest.fixture
def fake_driver(gpu):
    if gpu is None:
        pytest.skip("injects failures or counts calls, which needs the fake driver")
    return gpu


@pytest.fixture
def tensorrt():
    if not list_installed_libraries():
        pytest.skip("TensorRT is not installed")
