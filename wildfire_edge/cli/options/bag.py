"""The ROS bag options that wf-run and wf-calibrate share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

_TOPIC_HELP = "With --bag: the {} camera's topic, or 'none'. [default: the only one that fits]"


@dataclass(frozen=True)
class BagOptions:
    """The options that name a bag and its image topics."""

    bag: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Read a ROS 1 or ROS 2 bag: a file or a directory."),
    ] = None
    rgb_topic: Annotated[
        str | None, typer.Option(metavar="TOPIC", help=_TOPIC_HELP.format("RGB"))
    ] = None
    tir_topic: Annotated[
        str | None, typer.Option(metavar="TOPIC", help=_TOPIC_HELP.format("thermal"))
    ] = None
