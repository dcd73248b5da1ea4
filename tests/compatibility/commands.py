"""Run the commands in this process and list their parameters.

The fixture generator imports this module with release 2e4d981 on the path, so it uses only names
that both versions have.
"""

import shlex
from importlib import import_module

from typer.main import get_command
from typer.testing import CliRunner

COMMAND_MODULES = {
    "wf-bench": "bench",
    "wf-calibrate": "calibrate",
    "wf-doctor": "doctor",
    "wf-eval": "evaluate",
    "wf-export": "export",
    "wf-run": "run",
    "wf-train": "train",
}

# The released version ran each of these command lines to write the fixtures.
RUN_COMMAND = (
    "wf-run --rgb video/rgb.mkv --tir video/tir.mkv --rig rig.yaml --model model --backend cpu"
)
BENCH_COMMAND = "wf-bench --model model --backend cpu --frames 3 --rgb-size 320x180"
EVAL_COMMAND = "wf-eval --model model --held-out training-run --backend cpu"
TRAIN_COMMAND = "wf-train --recipe recipe.yaml --out training-run"
ENGINE_COMMAND = "wf-export model --engine fp16 --clm standard --out engine"


def load_app(program):
    return import_module(f"wildfire_edge.cli.{COMMAND_MODULES[program]}").app


def run_command_line(command_line):
    """Run a command line, require exit code 0 and return its output."""
    program, *arguments = shlex.split(command_line)
    result = CliRunner().invoke(load_app(program), arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def load_commands():
    """Return every command and subcommand by name, such as "wf-calibrate align"."""
    commands = {}
    for program in COMMAND_MODULES:
        commands[program] = get_command(load_app(program))
        for name, subcommand in getattr(commands[program], "commands", {}).items():
            commands[f"{program} {name}"] = subcommand
    return commands


def get_parameters(command):
    """Return a command's options by flag, and its positional arguments by "argument INDEX"."""
    parameters = {}
    positional_count = 0
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            parameters[f"argument {positional_count}"] = parameter
            positional_count += 1
        else:
            parameters |= dict.fromkeys(parameter.opts + parameter.secondary_opts, parameter)
    return parameters


def describe_parameter(parameter):
    """Return the properties that determine how a command line is parsed, as JSON values."""
    default = getattr(parameter.default, "value", parameter.default)
    return {
        "takes_value": not getattr(parameter, "is_flag", False),
        "is_repeatable": parameter.multiple or parameter.nargs == -1,
        "is_required": parameter.required,
        "default": default if isinstance(default, int | float | None) else str(default),
    }


def is_value_accepted(command, parameter, value):
    try:
        parameter.process_value(command.context_class(command), value)
    except Exception:  # Typer's usage errors have no public base class across versions.
        return False
    return True
