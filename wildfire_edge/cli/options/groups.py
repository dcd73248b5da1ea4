"""Declare a group of related options once, as the fields of a dataclass."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import Any


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate `command` so that Typer sees each field of a dataclass parameter as an option."""
    parameters = inspect.signature(command).parameters.values()
    group_types: dict[str, Any] = {
        parameter.name: parameter.annotation
        for parameter in parameters
        if is_dataclass(parameter.annotation)
    }

    @wraps(command)
    def call_with_groups(**arguments: Any) -> None:
        for name, group_type in group_types.items():
            values = {field.name: arguments.pop(field.name) for field in fields(group_type)}
            arguments[name] = group_type(**values)
        command(**arguments)

    options = [
        option.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in parameters
        for option in (
            inspect.signature(parameter.annotation).parameters.values()
            if parameter.name in group_types
            else [parameter]
        )
    ]
    call_with_groups.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    call_with_groups.__annotations__ = {option.name: option.annotation for option in options}
    return call_with_groups
