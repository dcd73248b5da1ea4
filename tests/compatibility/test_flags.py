"""Every flag of release 2e4d981 still parses as it did. New flags are allowed."""

import json

import pytest

from tests.compatibility.commands import (
    describe_parameter,
    get_parameters,
    is_value_accepted,
    load_commands,
)
from tests.compatibility.conftest import FIXTURE_DIRECTORY

RELEASED_COMMANDS = json.loads((FIXTURE_DIRECTORY / "flags.json").read_text())


@pytest.fixture(scope="module")
def commands():
    return load_commands()


@pytest.mark.parametrize("name", RELEASED_COMMANDS)
def test_command_keeps_released_flags(commands, name):
    parameters = get_parameters(commands[name])
    assert not RELEASED_COMMANDS[name].keys() - parameters.keys()
    for flag, expected in RELEASED_COMMANDS[name].items():
        actual = describe_parameter(parameters[flag])
        assert actual["takes_value"] == expected["takes_value"], flag
        assert actual["is_repeatable"] >= expected["is_repeatable"], flag
        if expected["default"] is not None:
            assert actual["default"] == expected["default"], flag
        for value in expected["accepted_values"]:
            assert is_value_accepted(commands[name], parameters[flag], value), (flag, value)


@pytest.mark.parametrize("name", RELEASED_COMMANDS)
def test_command_has_no_new_required_parameter(commands, name):
    for flag, parameter in get_parameters(commands[name]).items():
        if parameter.required:
            assert RELEASED_COMMANDS[name].get(flag, {}).get("is_required"), flag


def test_is_value_accepted_rejects_invalid_values(commands):
    command = commands["wf-run"]
    parameters = get_parameters(command)
    assert not is_value_accepted(command, parameters["--backend"], "abacus")
    assert not is_value_accepted(command, parameters["--max-frames"], "8.5")
