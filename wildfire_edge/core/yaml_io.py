"""Read and write small YAML 1.2 files, such as rigs and recipes."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.text_io import KIB, read_bounded

if TYPE_CHECKING:
    from ruamel.yaml.events import Event
    from ruamel.yaml.nodes import Node

MAX_YAML_BYTES = 256 * KIB
_MAX_DEPTH = 32
_MAX_ALIASED_VALUES = 100_000


def read_yaml(path: Path, kind: str) -> Any:
    """Read a YAML file. `kind`, such as "rig file", describes it in error messages."""
    return parse_yaml(read_bounded(path, kind, MAX_YAML_BYTES), f"the {kind} {path}")


def parse_yaml(content: bytes | str, source: str) -> Any:
    """Parse one YAML document. `source` names it in the WildfireError raised on failure.

    Empty documents are skipped, because `rostopic echo` ends each message with one.
    """
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.reader import ReaderError
    from ruamel.yaml.scanner import ScannerError

    try:
        _check_limits(YAML(typ="safe", pure=True).parse(content))
        yaml, documents = YAML(typ="safe", pure=True), []
        for root in yaml.compose_all(content):
            _check_unique_keys(root)
            if (document := yaml.constructor.construct_document(root)) is not None:
                documents.append(document)
    except ReaderError as error:
        raise WildfireError(f"Cannot read {source}: save it as text in UTF-8.") from error
    except MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        reason = ", ".join(filter(None, (error.context, error.problem)))
        hint = " Indent with plain spaces, never tabs." if isinstance(error, ScannerError) else ""
        raise WildfireError(f"Cannot read {source} as YAML: {line}{reason}.{hint}") from error
    except (ValueError, TypeError, LookupError, AttributeError, AssertionError) as error:
        # Raised for values such as the date 2024-13-01.
        raise WildfireError(f"Cannot read a value in {source}: {error}.") from error
    if len(documents) > 1:
        raise WildfireError(f"Expected one YAML document in {source}; found {len(documents)}.")
    return documents[0] if documents else None


def dump_yaml(document: object) -> str:
    """Serialize plain data in key order, with the innermost collections in flow style."""
    from ruamel.yaml import YAML

    yaml, output = YAML(typ="safe", pure=True), io.StringIO()
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width = 100
    yaml.dump(document, output)
    return output.getvalue()


def _check_unique_keys(node: "Node") -> None:
    """Reject duplicate keys. ruamel.yaml skips its own check in a mapping with a `<<` merge key."""
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

    if isinstance(node, SequenceNode):
        for item in node.value:
            _check_unique_keys(item)
    elif isinstance(node, MappingNode):
        names = set()
        for key, value in node.value:
            if isinstance(key, ScalarNode):
                if key.value in names:
                    problem = f"duplicate key '{key.value}'"
                    raise MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                names.add(key.value)
            _check_unique_keys(value)


def _check_limits(events: Iterable["Event"]) -> None:
    """Reject deep nesting, recursive aliases and exponential alias expansion ("billion laughs")."""
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent

    value_count = aliased_count = 0
    anchor_sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in events:
        if isinstance(event, CollectionStartEvent):
            open_collections.append((event.anchor, value_count))
            # An alias of a collection that is still open is recursive, so it exceeds the limit.
            anchor_sizes[event.anchor] = _MAX_ALIASED_VALUES
            value_count += 1
        elif isinstance(event, CollectionEndEvent):
            anchor, start_count = open_collections.pop()
            anchor_sizes[anchor] = value_count - start_count
        elif isinstance(event, ScalarEvent):
            anchor_sizes[event.anchor] = 1
            value_count += 1
        elif isinstance(event, AliasEvent):
            size = anchor_sizes.get(event.anchor, 0)
            value_count += size
            aliased_count += size

        if len(open_collections) > _MAX_DEPTH:
            problem = f"collections are nested more than {_MAX_DEPTH} levels deep"
        elif aliased_count >= _MAX_ALIASED_VALUES:
            problem = f"aliases expand to {_MAX_ALIASED_VALUES} values or more"
        else:
            continue
        raise MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
