"""The color curves of thermal palettes, and lookup tables that invert them.

Vendors use different colors for the same palette name, so a palette may have several curves.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import cv2
import numpy as np

from wildfire_edge.core.thermal_units import Palette

COLOR_BIN_COUNT = 2**15
_LEVELS = np.arange(256, dtype=np.uint8)
_LIMITED_RANGE_SCALE, _LIMITED_RANGE_OFFSET = 219 / 255, 16

# "level:RRGGBB" control points from cold to hot, interpolated linearly. Each palette's first curve
# is its canonical one. An integer is an OpenCV colormap.
_CURVE_DEFINITIONS: tuple[tuple[Palette, str | int], ...] = (
    ("inferno", cv2.COLORMAP_INFERNO),
    (
        "ironbow",  # FLIR Iron
        "0:00000a 20:120076 48:64009c 80:b00296 108:d22064 136:e84e06 172:f88600 208:fec604 "
        "234:ffec54 255:fffff6",
    ),
    (
        "ironbow",  # DJI IronRed
        "0:000020 32:280264 64:740488 88:b40a90 124:e02c38 148:f4580a 184:fca000 224:ffe204 "
        "255:ffffa0",
    ),
    (
        "ironbow",  # UNI-T Iron
        "0:00001c 18:080064 54:7400ac 72:a404a4 92:c81c8c 146:ff7018 164:ff8e00 200:ffcc00 "
        "220:ffe830 255:f8fff8",
    ),
    ("rainbow", cv2.COLORMAP_JET),  # Also DJI Rainbow2, in limited range
    ("rainbow", cv2.COLORMAP_TURBO),
    (
        "rainbow",  # FLIR Rainbow
        "0:00044a 62:0070e0 82:109490 100:64b820 128:dcd404 160:ffa016 192:fc1e3c 206:f82454 "
        "236:ffa894 255:ffe8d0",
    ),
    (
        "rainbow-hc",
        "0:000000 31:ea00e8 62:00009c 92:00e6e6 123:005000 154:e6e600 185:7a0000 222:da2e2e "
        "255:fcf8f8",
    ),
    (
        "hot-iron",  # DJI
        "0:000000 112:085450 144:248054 184:98c45c 208:e4ec68 228:e29040 244:d43008 255:e00000",
    ),
    (
        "lava",
        "0:000000 21:2244a4 44:0068a4 84:008c88 104:7a307a 148:d01626 170:ff3620 190:ff5a00 "
        "235:ffd800 255:ffffff",
    ),
    (
        "arctic",
        "0:000098 26:0002ff 73:2cf6fc 84:3aeeee 126:646464 182:ff6400 220:ffd800 255:fffad0",
    ),
    ("glowbow", "0:000000 72:d01626 140:ff5c00 204:ffd800 255:ffffff"),
    ("glowbow", cv2.COLORMAP_HOT),
    (
        "medical",  # Ten flat bands
        "0:1818d4 22:1818d4 28:4040ff 48:4040ff 54:0ab6ce 73:0ab6ce 80:00a600 99:00a600 "
        "105:00007c 124:00007c 131:ff3ad2 150:ff3ad2 156:ff0e0e 175:ff0e0e 182:ff9e5a 201:ff9e5a "
        "207:fa7e00 226:fa7e00 233:ffd218 255:ffd218",
    ),
)


@dataclass(frozen=True, eq=False)
class PaletteCurve:
    """One camera's rendering of a color palette."""

    palette: Palette
    colors: np.ndarray
    """(256, 3) uint8 RGB, from cold to hot."""

    def find_nearest_levels(self, colors: np.ndarray) -> np.ndarray:
        """Return the level whose color is nearest to each of (count, 3) float32 `colors`."""
        curve = self.colors.astype(np.float32)
        return (colors @ curve.T - (curve**2).sum(axis=1) / 2).argmax(axis=1)

    def convert_to_levels(self, image: np.ndarray) -> np.ndarray:
        """Convert a (height, width, 3) uint8 image to (height, width) uint8 levels."""
        return self._levels_by_bin.take(quantize_colors(image))

    @cached_property
    def _levels_by_bin(self) -> np.ndarray:
        chunks = np.split(get_bin_colors(np.arange(COLOR_BIN_COUNT)), 32)
        return np.concatenate([*map(self.find_nearest_levels, chunks)]).astype(np.uint8)


@cache
def get_palette_curves() -> tuple[PaletteCurve, ...]:
    """Return every curve in full range, then in the 16 to 235 range that some cameras write."""
    full_range = [PaletteCurve(name, _build_colors(points)) for name, points in _CURVE_DEFINITIONS]
    limited = (_LEVELS * _LIMITED_RANGE_SCALE + _LIMITED_RANGE_OFFSET).round().astype(np.uint8)
    return (
        *full_range,
        *(PaletteCurve(curve.palette, limited[curve.colors]) for curve in full_range),
    )


def quantize_colors(image: np.ndarray) -> np.ndarray:
    """Return the (height, width) uint16 color bin of each RGB pixel: 5 bits per channel."""
    return cv2.cvtColor(image, cv2.COLOR_RGB2BGR555).view(np.uint16)[..., 0]


def get_bin_colors(bins: np.ndarray) -> np.ndarray:
    """Return the (count, 3) float32 RGB color at the center of each bin."""
    return np.stack([bins >> 10, bins >> 5 & 31, bins & 31], axis=1).astype(np.float32) * 8 + 3.5


def _build_colors(definition: str | int) -> np.ndarray:
    if isinstance(definition, int):
        return cv2.applyColorMap(_LEVELS[:, None], definition)[:, 0, ::-1].copy()
    points = [point.split(":") for point in definition.split()]
    levels = [int(level) for level, _ in points]
    channels = zip(*(bytes.fromhex(color) for _, color in points), strict=True)
    ramps = [np.interp(_LEVELS, levels, channel) for channel in channels]
    return np.stack(ramps, axis=1).round().astype(np.uint8)
