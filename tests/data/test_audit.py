from tests.data.datasets import FIRE, RGB_IMAGE, write_files
from tests.support.helpers import run_cli


def test_audit_reports_statistics_and_every_error(tmp_path):
    files = {f"rgb/{index}.jpg": RGB_IMAGE for index in range(4)} | {
        f"masks/{index}.png": FIRE for index in (0, 1, 9)
    }
    output = run_cli("train", "--audit", "--data", write_files(tmp_path, files))
    for fragment in (
        "mask (2), none (2)",
        "255 (2)",
        f"{FIRE.mean():.2%}",
        "no frame: 1, such as 9.png",
    ):
        assert fragment in output
    write_files(tmp_path, {"rgb/0.jpg": b"junk", "masks/1.png": FIRE[:9, :9].copy()})
    output = run_cli("train", "--audit", "--data", tmp_path, exit_code=1)
    assert "0.jpg" in output
    assert "64x48; found 9x9" in output
