"""wf-doctor, from the driver to engine validation."""

from tests.runtime.gpu.test_engine_validation import corrupt_reference
from tests.support.helpers import run_cli


def test_doctor_reports_missing_and_invalid_engine(tensorrt, store, monkeypatch):
    monkeypatch.setattr("wildfire_edge.doctor.inference.PROVIDER", "none, as on a Jetson")

    def read_engine_line(**expected):
        output = run_cli("doctor", **expected)
        assert all(f"ok       {step}" in output for step in ("driver", "CUDA", "TensorRT"))
        return output.partition("engine     ")[2].partition("network")[0]

    assert "Remedy: wf-export --engine fp16" in read_engine_line(exit_code=1)
    run_cli("export", "--engine", "fp16", "--clm", "standard")
    assert "passed validation: mask IoU" in read_engine_line()
    corrupt_reference(next(store.glob("*/*.engine")))
    output = read_engine_line(exit_code=1)
    assert "failed validation" in output
    assert "Remedy: wf-export --engine fp16" in output
