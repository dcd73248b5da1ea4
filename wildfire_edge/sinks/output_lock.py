"""Reserve an output file's name and disk space at the start of a run."""

import fcntl
import os
from contextlib import ExitStack
from pathlib import Path

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.sinks.output_paths import validate_output_file


class OutputInUseError(WildfireError):
    """Another run, or another sink of this one, is writing the same file."""


class OutputLock:
    """An exclusive lock on an output file, which need not exist yet.

    The lock is on a hidden file next to it. The kernel releases it if the process dies.

    Args:
        description: The output's name in messages, such as "the report".
        reserved_bytes: The disk space that the hidden file holds until `free_reserved_space`.

    Raises:
        OutputInUseError: The file is locked.
        WildfireError: The file exists and `overwrite` is False.
        OSError: The directory is not writable, or the disk is full. `filename` is `path`.
    """

    def __init__(
        self, path: Path, description: str, reserved_bytes: int, *, overwrite: bool
    ) -> None:
        self._lock_path = path.with_name(f".{path.name[-200:]}.lock")
        with ExitStack() as stack:
            try:
                self._descriptor = self._acquire(path)
                stack.callback(os.close, self._descriptor)
                stack.callback(self._lock_path.unlink, missing_ok=True)
                validate_output_file(path, description, overwrite=overwrite)
                os.posix_fallocate(self._descriptor, 0, reserved_bytes)
            except OSError as error:
                reason = f"Cannot write {description}: {error.strerror}"
                raise OSError(error.errno, reason, str(path)) from error
            self._cleanup = stack.pop_all()

    def _acquire(self, path: Path) -> int:
        if not path.parent.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
        while True:
            descriptor = os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o666)
            with ExitStack() as on_failure:
                on_failure.callback(os.close, descriptor)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    message = f"{path} is already being written. Choose another name."
                    raise OutputInUseError(message) from None
                # The previous holder may have deleted the file between open() and flock().
                if os.fstat(descriptor).st_nlink:
                    on_failure.pop_all()
                    return descriptor

    def free_reserved_space(self) -> None:
        """Release the reserved disk space, just before the output is written."""
        os.ftruncate(self._descriptor, 0)

    def close(self) -> None:
        """Release the lock and delete the hidden file."""
        self._cleanup.close()
