"""Convert a third-party model's class scores to this package's fire logits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Size
from wildfire_edge.export.fp16 import FP32_NODE_PREFIX
from wildfire_edge.export.importing.graph_builder import GraphBuilder, Shape
from wildfire_edge.export.importing.options import ImportOptions, OutputType
from wildfire_edge.runtime.backends.base import OUTPUT_NAME

_FIRE_CLASS_NAMES = ("fire", "flame", "flames", "wildfire")
_MAX_STRIDE = 64
_MIN_PROBABILITY = 1e-4  # Limits logits to ±9.2. NetworkOutput stores them up to 8.
_PROBABILITY_TOLERANCE = 1e-3
_LOGIT_OP_TYPES = ("Conv", "ConvTranspose", "MatMul", "Einsum", "LogSoftmax")


@dataclass(frozen=True)
class OutputAdapter:
    """A complete description of a third-party model's output."""

    shape: Shape
    is_channels_last: bool
    size: Size
    """The input's (width, height), to which the output is upsampled."""
    output_type: OutputType
    fire_classes: tuple[int, ...]

    @classmethod
    def resolve(
        cls,
        scores: np.ndarray,
        last_op_type: str,
        size: Size,
        options: ImportOptions,
        class_names: Sequence[str],
    ) -> "OutputAdapter":
        """Describe an output from its last arithmetic operator and its `scores` for some frames.

        `scores` has the frames on its first axis. Raise WildfireError if the output is not a map
        of the input, or its meaning is not determined.
        """
        shape = scores.shape[1:]
        is_channels_last = _is_channels_last(shape, size)
        class_count = _get_class_count(shape, is_channels_last)
        output_type = _resolve_output_type(scores, last_op_type, options.output_type)
        if class_count == 1 and output_type == "multilabel-probabilities":
            output_type = "probabilities"
        fire_classes = _resolve_fire_classes(class_count, class_names, options.fire_classes)
        if 1 < class_count == len(fire_classes) and not output_type.startswith("multilabel"):
            raise WildfireError(
                f"`fire_classes` lists all {class_count} classes, so every pixel would be fire. If "
                "each class has its own sigmoid, pass `output_type='multilabel-logits'`."
            )
        return cls(shape, is_channels_last, size, output_type, fire_classes)

    @property
    def has_probabilities(self) -> bool:
        """Whether the scores are probabilities, whose conversion to logits needs FP32."""
        return self.output_type.endswith("probabilities")

    def build_graph(self, input_name: str) -> onnx.ModelProto:
        """Return the graph from the scores to logits that are above 0 exactly for fire.

        With exclusive classes, a pixel is fire if its highest score is that of a fire class.
        """
        builder = GraphBuilder((FP32_NODE_PREFIX if self.has_probabilities else "") + "output/")
        tensor, height_width = input_name, self.size[::-1]
        if len(self.shape) == 3:
            tensor = builder.add_node("Unsqueeze", tensor, np.array([1], np.int64))
        elif self.is_channels_last:
            tensor = builder.add_node("Transpose", tensor, perm=[0, 3, 1, 2])
        class_count = _get_class_count(self.shape, self.is_channels_last)
        if (self.shape[1:3] if self.is_channels_last else self.shape[-2:]) != height_width:
            # Upsample before the maximum, as the model's own inference code does.
            sizes = np.array([1, class_count, *height_width], np.int64)
            tensor = builder.add_node("Resize", tensor, "", "", sizes, mode="linear")

        def add_maximum(indices: Sequence[int]) -> str:
            selected = builder.select_channels(tensor, indices) if class_count > 1 else tensor
            if len(indices) == 1:
                return selected
            return builder.add_node("ReduceMax", selected, np.array([1], np.int64))

        def add_logarithm(probability: str) -> str:
            lower_bound = np.array(_MIN_PROBABILITY, np.float32)
            return builder.add_node("Log", builder.add_node("Clip", probability, lower_bound))

        fire, background = add_maximum(self.fire_classes), None
        if class_count > 1 and not self.output_type.startswith("multilabel"):
            background = add_maximum(sorted(set(range(class_count)) - set(self.fire_classes)))
        if self.has_probabilities:
            background = background or builder.add_node("Sub", np.array(1, np.float32), fire)
            fire, background = add_logarithm(fire), add_logarithm(background)
        logits = builder.add_node("Sub", fire, background) if background else fire
        builder.set_output_name(logits, OUTPUT_NAME)
        return builder.build({input_name: self.shape}, {OUTPUT_NAME: (1, 1, *height_width)})


def _get_class_count(shape: Shape, is_channels_last: bool) -> int:
    return 1 if len(shape) == 3 else shape[3 if is_channels_last else 1]


def _is_channels_last(shape: Shape, size: Size) -> bool:
    """Return whether `shape` is NHWC. Raise WildfireError unless it is `size` over a stride."""

    def matches_input(height_width: Shape) -> bool:
        sides = list(zip(height_width, size[::-1], strict=True))
        return any(
            all(side // stride <= actual <= -(-side // stride) for actual, side in sides)
            for stride in range(1, _MAX_STRIDE + 1)
        )

    if len(shape) in (3, 4) and shape[0] == 1 and shape[-2:] != (1, 1):
        if matches_input(shape[-2:]):
            return False
        if len(shape) == 4 and matches_input(shape[1:3]):
            return True
    raise WildfireError(
        f"The model's output has shape {shape}, which is not a map of its {size[0]}x{size[1]} "
        f"input at a stride of 1 to {_MAX_STRIDE}. Only semantic segmentation models can be "
        "imported: not classifiers, detectors, or networks that crop their output."
    )


def _resolve_output_type(
    scores: np.ndarray, last_op_type: str, requested: OutputType | None
) -> OutputType:
    low, high = float(scores.min()), float(scores.max())
    if not np.isfinite([low, high]).all():
        raise WildfireError("The model outputs NaN or infinity. Check `mean` and `std`.")
    by_op_type: dict[str, OutputType] = {
        "Softmax": "probabilities",
        "Sigmoid": "multilabel-probabilities",
    }
    output_type = requested or by_op_type.get(last_op_type)
    if output_type is None:
        if last_op_type not in _LOGIT_OP_TYPES and low >= 0:
            raise WildfireError(
                f"The model ends in {last_op_type} and outputs {low:.3g} to {high:.3g}, which may "
                "be logits or probabilities. Pass `output_type`."
            )
        return "logits"
    if output_type.endswith("logits") and last_op_type in by_op_type:
        raise WildfireError(
            f"`output_type='{output_type}'` does not fit a model that ends in {last_op_type}."
        )
    if output_type.endswith("probabilities") and max(-low, high - 1) > _PROBABILITY_TOLERANCE:
        raise WildfireError(
            f"`output_type='{output_type}'` does not fit outputs from {low:.3g} to {high:.3g}."
        )
    return output_type


def _resolve_fire_classes(
    class_count: int, class_names: Sequence[str], requested: Sequence[int | str] | None
) -> tuple[int, ...]:
    names = [name.lower() for name in class_names] if len(class_names) == class_count else []
    choices = ", ".join(f"{index} ({name})" for index, name in enumerate(names))
    choices = choices or f"0 to {class_count - 1}"
    if requested is None:
        if class_count == 1 and not names:
            return (0,)
        if not (requested := [i for i, name in enumerate(names) if name in _FIRE_CLASS_NAMES]):
            raise WildfireError(
                f"The model has the classes {choices}. Pass those that are fire as `fire_classes`."
            )
    indices = {name: index for index, name in enumerate(names)}
    indices |= {str(index): index for index in range(class_count)}
    keys = [str(value).lower() for value in requested]
    if unknown := [key for key in keys if key not in indices]:
        raise WildfireError(f"`fire_classes` must be among {choices}; got {unknown[0]}.")
    return tuple(sorted({indices[key] for key in keys}))
