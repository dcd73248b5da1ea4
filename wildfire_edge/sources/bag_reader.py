"""Read the topics and messages of a ROS 1 or ROS 2 bag, with no ROS installation."""

from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from natsort import natsorted

from wildfire_edge.core.errors import WildfireError, require_extra

if TYPE_CHECKING:
    from rosbags.highlevel import AnyReader

_REPAIR_TOOL_BY_SUFFIX = {
    ".bag": "rosbag reindex",
    ".db3": "sqlite3's .recover",
    ".mcap": "mcap recover",
}


class BagMessage(NamedTuple):
    """A deserialized message, with its topic and the time at which the recorder received it."""

    topic: str
    received_ns: int
    message: Any


class BagReadError(WildfireError):
    """A bag that is truncated, corrupt or in an unsupported format."""


class Bag:
    """A .bag, .mcap or .db3 file, a ROS 2 bag directory, or a directory of one bag's parts.

    Raises:
        WildfireError: `path` is none of those.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.parent if path.name == "metadata.yaml" else path
        self._storage_paths = _find_storage_paths(self.path)

    @contextmanager
    def open_reader(self) -> Iterator["AnyReader"]:
        """Open an independent reader. Any error inside the block becomes a BagReadError."""
        with require_extra("bag", "Reading a ROS bag"):
            from rosbags.highlevel import AnyReader
            from rosbags.typesys import Stores, get_typestore

        # SQLite bags of Humble and earlier store no message definitions.
        typestore = get_typestore(Stores.ROS2_HUMBLE)
        try:
            with AnyReader(self._storage_paths, default_typestore=typestore) as reader:
                yield reader
        except Exception as error:  # Each storage format and decompressor has its own error types.
            suffixes = {file.suffix for file in (self.path, *self.path.glob("*"))}
            tools = [tool for suffix, tool in _REPAIR_TOOL_BY_SUFFIX.items() if suffix in suffixes]
            hint = f" If it is truncated, repair a copy with {tools[0]}." if tools else ""
            reason = str(error).rstrip(".") or repr(error)
            raise BagReadError(f"Cannot read the bag {self.path}: {reason}.{hint}") from error

    def read_messages(self, topics: Collection[str]) -> Generator[BagMessage, None, None]:
        """Yield the messages of `topics` in the order of their receipt, from a new reader."""
        with self.open_reader() as reader:
            yield from read_topic_messages(reader, topics)


def read_topic_messages(reader: "AnyReader", topics: Collection[str]) -> Iterator[BagMessage]:
    """Yield the messages of `topics`, at least one of which must exist, from an open reader."""
    connections = [connection for connection in reader.connections if connection.topic in topics]
    for connection, received_ns, data in reader.messages(connections):
        yield BagMessage(
            connection.topic, received_ns, reader.deserialize(data, connection.msgtype)
        )


def _find_storage_paths(path: Path) -> list[Path]:
    if not path.exists():
        raise WildfireError(f"There is no file or directory at {path}. Check `bag`.")
    if path.is_dir() and (path / "metadata.yaml").exists():
        return [path]
    # A recorder that loses power leaves its storage files without metadata.yaml.
    candidates = natsorted(path.glob("[!.]*")) if path.is_dir() else [path]
    paths = [file for file in candidates if file.suffix in _REPAIR_TOOL_BY_SUFFIX]
    if len({file.suffix for file in paths}) != 1:
        raise WildfireError(
            f"Expected `bag` to be a .bag, .mcap or .db3 file, or the directory of one bag; "
            f"got {path}."
        )
    return paths
