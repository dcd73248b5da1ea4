"""Write a calibrated rig and its overlay image."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from wildfire_edge.calibration.overlay import OverlayColumn, render_edge_overlay
from wildfire_edge.core.atomic_write import write_files_atomically
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.rig import Rig
from wildfire_edge.imaging.image_io import encode_image

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Calibration:
    """A calibrated rig, and the frames that show its effect."""

    rig: Rig
    overlay_columns: Mapping[str, OverlayColumn] = field(default_factory=dict, repr=False)
    """The overlay's columns by title. Empty if the rig was imported without frames."""

    def save(self, out: str | Path, *, overwrite: bool = False) -> None:
        """Atomically write the rig to `out`, and the overlay to <stem>.overlay.png beside it.

        Raise WildfireError if either file exists and `overwrite` is not set.
        """
        rig_path = Path(out)
        validate_rig_output(rig_path, overwrite=overwrite)
        overlay_path = _get_overlay_path(rig_path)
        files = {rig_path: self.rig.to_yaml().encode()}
        if self.overlay_columns:
            files[overlay_path] = _encode_overlay(self.overlay_columns)
        _write_files(files)
        if not self.overlay_columns:
            overlay_path.unlink(missing_ok=True)  # It shows the calibration that was replaced.


def save_overlay(columns: Mapping[str, OverlayColumn], out: Path, *, overwrite: bool) -> None:
    """Render `columns` and write them to the PNG file `out`."""
    validate_overlay_output(out, overwrite=overwrite)
    _write_files({out: _encode_overlay(columns)})


def validate_rig_output(out: Path, *, overwrite: bool) -> None:
    """Raise WildfireError if `Calibration.save` would reject `out`. Call it before capturing."""
    _require_writable(out, overwrite)
    _require_writable(_get_overlay_path(out), overwrite)


def validate_overlay_output(out: Path, *, overwrite: bool) -> None:
    """Raise WildfireError if `save_overlay` would reject `out`. Call it before capturing."""
    if out.suffix.lower() != ".png":
        raise WildfireError(f"Expected `out` to be a .png file; found {out}.")
    _require_writable(out, overwrite)


def _require_writable(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise WildfireError(f"Expected `out` to be a file; {path} is a directory.")
    if path.exists() and not overwrite:
        raise WildfireError(f"{path} exists. Choose another name, or set `overwrite=True`.")
    ancestor = next(parent for parent in path.absolute().parents if parent.exists())
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
        raise WildfireError(f"Expected `out` to be in a writable directory; {ancestor} is not one.")


def _get_overlay_path(rig_path: Path) -> Path:
    return rig_path.parent / f"{rig_path.stem}.overlay.png"


def _encode_overlay(columns: Mapping[str, OverlayColumn]) -> bytes:
    return encode_image(render_edge_overlay(columns), ".png")


def _write_files(files: Mapping[Path, bytes]) -> None:
    write_files_atomically({path.resolve(): content for path, content in files.items()})
    log.info("Wrote %s", " and ".join(map(str, files)))
