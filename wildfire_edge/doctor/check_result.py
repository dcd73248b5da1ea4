"""The result type of a wf-doctor check."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class CheckResult:
    """One entry of wf-doctor's output. Only PROBLEM affects the exit code."""

    severity: Literal["ok", "note", "PROBLEM"]
    message: str
    fix: str = ""


def make_ok(message: str) -> CheckResult:
    """Return a passing result."""
    return CheckResult("ok", message)


def make_problem(message: object, fix: str, *, is_required: bool = True) -> CheckResult:
    """Return a PROBLEM, or a note if this machine does not require the feature."""
    return CheckResult("PROBLEM" if is_required else "note", str(message), fix)


def make_note(message: object, fix: str = "") -> CheckResult:
    """Return an informational result."""
    return make_problem(message, fix, is_required=False)
