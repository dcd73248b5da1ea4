"""Write files atomically, so that a crash never leaves a partial file."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to a temporary file and rename it to `path`. Creates parent directories."""
    write_files_atomically({path: content}, durable=False)


def write_files_atomically(files: Mapping[Path, bytes], *, durable: bool = True) -> None:
    """Write several files, and replace none until all are written.

    With `durable`, each file is fsynced before the rename, so that it survives a power loss.
    """
    with ExitStack() as stack:
        for path, content in files.items():
            with stack.enter_context(_replace_on_success(path)).open("wb") as file:
                file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())


@contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """Open a temporary file for streaming writes, and rename it to `path` on success."""
    with _replace_on_success(path) as temporary_path, temporary_path.open("wb") as file:
        yield file


@contextmanager
def _replace_on_success(path: Path) -> Iterator[Path]:
    temporary_path = path.with_name(f".{os.getpid()}{path.name[-200:]}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        # A failed write() names no file, and the temporary name would mean nothing to the user.
        if error.errno and error.filename in (None, str(temporary_path)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def sync_directory(directory: Path) -> None:
    """Fsync a directory, which makes the entries of newly created files durable."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def ensure_directory(directory: Path, write: Callable[[Path], object]) -> Path:
    """Create `directory` atomically with `write`, unless it exists, and return it."""
    if not directory.exists():
        temporary_directory = directory.with_name(f".{directory.name}")
        shutil.rmtree(temporary_directory, ignore_errors=True)
        write(temporary_directory)
        temporary_directory.rename(directory)
    return directory
