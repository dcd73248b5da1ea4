"""The wf-export command."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from wildfire_edge.cli.console import (
    configure_cli_logging,
    console,
    parse_size,
    replace_control_characters,
    track_progress,
)
from wildfire_edge.cli.help_format import (
    VerboseOption,
    VersionOption,
    create_app,
    make_grouped_help_command,
)
from wildfire_edge.cli.options.dataset import ClassesOption, LabelAboveOption, build_data_options
from wildfire_edge.cli.options.sources import UnitsOption
from wildfire_edge.export import export_model

app = create_app()


class EngineChoice(str, Enum):
    """The values of --engine."""

    fp32 = "fp32"
    fp16 = "fp16"
    int8 = "int8"


class ClmChoice(str, Enum):
    """The values of --clm."""

    auto = "auto"
    plugin = "plugin"
    standard = "standard"


class CamerasChoice(str, Enum):
    """The values of --cameras."""

    rgb = "rgb"
    tir = "tir"
    both = "both"


class OutputTypeChoice(str, Enum):
    """The values of --output-type."""

    logits = "logits"
    probabilities = "probabilities"
    multilabel_logits = "multilabel-logits"
    multilabel_probabilities = "multilabel-probabilities"


@app.command(cls=make_grouped_help_command(engine="Export", cameras="Importing a model"))
def main(
    model: Annotated[
        str | None,
        typer.Argument(
            metavar="MODEL",
            help="A checkpoint, an FP32 ONNX file, a directory from wf-train, or 'bfcnet' or "
            "'limnet' for random weights. An ONNX file from another framework is imported. "
            "[default: the bundled bfcnet-tiny]",
        ),
    ] = None,
    engine: Annotated[
        EngineChoice | None, typer.Option(help="Also build a TensorRT engine of this precision.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The output directory. [default: the per-user store]"),
    ] = None,
    calibration_data: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The dataset for INT8 quantization: rgb/, tir/ or both, and optionally masks/. "
            "Some frames must contain fire. Without --engine, only ONNX files are written.",
        ),
    ] = None,
    classes: ClassesOption = None,
    label_above: LabelAboveOption = None,
    tir_units: UnitsOption = None,
    clm: Annotated[
        ClmChoice,
        typer.Option(
            help="Run the CLM attention as a TensorRT plugin or as standard layers. auto builds "
            "both engines and uses the faster."
        ),
    ] = ClmChoice.auto,
    size: Annotated[
        str | None,
        typer.Option(
            metavar="WxH",
            help="The network input size. Needs a checkpoint, or an ONNX file with a dynamic size.",
        ),
    ] = None,
    triton: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write a Triton model repository in this directory."),
    ] = None,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Replace another model's files in --out and --triton."),
    ] = False,
    cameras: Annotated[
        CamerasChoice | None,
        typer.Option(
            help="The cameras that the model takes. rgb stands for the channel order R, G, B, and "
            "both for R, G, B, thermal."
        ),
    ] = None,
    channels: Annotated[
        str | None,
        typer.Option(
            metavar="ORDER",
            help="Another channel order, with t for thermal and a comma between two inputs: bgr, "
            "trgb or rgb,ttt.",
        ),
    ] = None,
    mean: Annotated[
        str | None,
        typer.Option(
            metavar="R,G,B[,T]", help="The mean that training subtracted from values of 0 to 1."
        ),
    ] = None,
    std: Annotated[
        str | None,
        typer.Option(
            metavar="R,G,B[,T]",
            help="The standard deviation that training divided by; 1/255 gives values up to 255.",
        ),
    ] = None,
    tir_input: Annotated[
        str | None,
        typer.Option(
            metavar="KIND",
            help="The thermal data of the model's training: agc for 8-bit white-hot images, or "
            "celsius:LOW:HIGH for temperatures scaled from that range to 0..1.",
        ),
    ] = None,
    fire_classes: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="The indices or names of the classes that are fire."),
    ] = None,
    output_type: Annotated[
        OutputTypeChoice | None,
        typer.Option(
            metavar="TYPE",
            help="logits, probabilities, multilabel-logits or multilabel-probabilities. "
            "[default: from the graph's last operator]",
        ),
    ] = None,
    output_name: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The output with the class scores, if there are several."
        ),
    ] = None,
    version: VersionOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Export a model to ONNX files and an engine, each validated against the FP32 model."""
    with configure_cli_logging(verbose=verbose), console.status("Exporting") as status:
        export_model(
            model,
            out,
            engine=engine.value if engine else None,
            calibration_data=calibration_data,
            data_options=build_data_options(tir_units, classes, label_above),
            clm=clm.value,
            size=parse_size(size, "--size") if size else None,
            triton=triton,
            cameras=cameras.value if cameras else None,
            channels=channels,
            mean=mean,
            std=std,
            tir_input=tir_input,
            fire_classes=fire_classes,
            output_type=output_type.value if output_type else None,
            output_name=output_name,
            overwrite=overwrite,
            track_progress=track_progress,
            on_status=lambda step: status.update(Text(replace_control_characters(step))),
        )
