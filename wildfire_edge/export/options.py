"""Argument types shared by the export modules. Imports no optional dependency."""

from collections.abc import Callable
from typing import Literal

EnginePrecision = Literal["fp32", "fp16", "int8"]
ClmMode = Literal["auto", "plugin", "standard"]
"""How an engine computes the CLM attention. "auto" builds both and keeps the faster."""
StatusCallback = Callable[[str], None]
"""Receives a description of each engine build step."""
