import shutil
from pathlib import Path

import pytest

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"


@pytest.fixture
def released_files(tmp_path, monkeypatch):
    """Copy the files that release 2e4d981 wrote, and make the copy the working directory."""
    directory = shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "released")
    for path in directory.glob("training-run/*.json"):
        path.write_text(path.read_text().replace("{root}", str(directory)))
    monkeypatch.chdir(directory)
    return directory
