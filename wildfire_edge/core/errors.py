"""Errors that a user can fix. The commands print them without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from wildfire_edge.core.camera import CameraName


class WildfireError(Exception):
    """Base class of user-facing errors. The message gives the cause and the fix."""


class FrameError(WildfireError):
    """An unusable frame from one camera. The other camera's frame may still be valid."""

    def __init__(self, camera: CameraName, message: str) -> None:
        super().__init__(message)
        self.camera = camera


class BackendError(WildfireError):
    """A backend that failed to initialize, or failed during inference."""


def format_install_hint(extra: str) -> str:
    """Return the instruction for installing an optional extra."""
    return f'In the wildfire-edge directory, run: pip install ".[{extra}]"'


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Convert a ModuleNotFoundError into a WildfireError that names the missing extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise WildfireError(
            f"{purpose} needs the '{extra}' extra ({error.name} is not installed). "
            + format_install_hint(extra)
        ) from error


def format_validation_error(error: Exception) -> str:
    """Format each validation error with its key: `tir.lens.fx: Input should be greater than 0`."""
    if not isinstance(error, ValidationError):
        return str(error)
    messages = []
    for detail in error.errors():
        key_path = ".".join(map(str, detail["loc"]))
        reason = detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "extra_forbidden":
            reason = "unknown key"
        messages.append(f"{key_path}: {reason}" if key_path else reason)
    return "; ".join(messages)
