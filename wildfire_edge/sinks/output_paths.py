"""Validate output paths, so that no sink overwrites a file unless asked to."""

from pathlib import Path

from wildfire_edge.core.errors import WildfireError


def validate_output_file(path: Path, description: str, *, overwrite: bool) -> None:
    """Raise WildfireError if `path` is a directory, or exists and `overwrite` is False."""
    if path.is_dir():
        raise WildfireError(f"Expected {description} to be a file; {path} is a directory.")
    if path.exists() and not overwrite:
        raise WildfireError(f"{path} exists. Choose another name, or use `overwrite=True`.")


def validate_output_directory(output_directory: Path) -> None:
    """Raise WildfireError if `output_directory` is a file."""
    if output_directory.exists() and not output_directory.is_dir():
        raise WildfireError(
            f"Expected `output_directory` to be a directory; {output_directory} is a file."
        )


def get_video_path(output_directory: Path, segment_number: int) -> Path:
    """Return the path of an overlay video segment. The first is number 1."""
    suffix = "" if segment_number == 1 else f".part-{segment_number:04d}"
    return output_directory / f"overlay{suffix}.mp4"


def find_overlay_videos(output_directory: Path) -> list[Path]:
    """Return the overlay video segments that exist in `output_directory`."""
    later_segments = output_directory.glob("overlay.part-[0-9][0-9][0-9][0-9].mp4")
    return list(filter(Path.exists, (get_video_path(output_directory, 1), *later_segments)))
