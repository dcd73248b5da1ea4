"""Fixed filters in the thermal stem that resolve the top gray levels of an 8-bit image.

An equalizing AGC leaves a fire only those levels. The stem cannot learn so sharp a threshold: its
batch statistics vary by more than that between steps, and so does BF16 rounding.
"""

from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from scripts.bundled.replay_buffer import DEVICE
from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.models.tiny import BFCNetTiny

# Each (gain, threshold) applies to the mean of each 2x2 quarter of a cell. In the input encoding,
# the thresholds are gray levels 243 and 251.
_RAMPS = ((16, 7 / 8), (64, 61 / 64))


class HighlightFilters:
    """Replaces the last channels of the thermal stem's output, until `fold_into_stem`."""

    def __init__(self, network: BFCNetTiny) -> None:
        self._stem = network.tir_branch[0]
        ramps = list(product(_RAMPS, (1, 3), (1, 3)))
        shape = len(ramps), *self._stem.get_parameter("0.weight").shape[1:]
        self._weight = torch.zeros(shape, device=DEVICE)
        for weight, ((gain, _), top, left) in zip(self._weight, ramps, strict=True):
            weight[ThermalKind.PICTURE.channel_index, top : top + 2, left : left + 2] = gain / 4
        self._bias = self._weight.new_tensor([-gain * level for (gain, level), _, _ in ramps])
        self._hook = self._stem.register_forward_hook(self._replace_channels)

    def _replace_channels(self, _: object, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        with torch.autocast(DEVICE.type, enabled=False):
            highlights = functional.conv2d(inputs[0], self._weight, self._bias, 4, 1).relu()
        return torch.cat([output[:, : -len(self._bias)], highlights.to(output.dtype)], 1)

    def fold_into_stem(self) -> None:
        """Write the filters into the stem's own weights, so that inference costs nothing more."""
        self._hook.remove()
        state, channels = self._stem.state_dict(), slice(-len(self._bias), None)
        state["0.weight"][channels], state["1.bias"][channels] = self._weight, self._bias
        state["1.weight"][channels] = state["1.running_var"][channels] = 1
        state["1.running_mean"][channels] = 0
