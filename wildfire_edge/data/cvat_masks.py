"""Read CVAT's "Segmentation mask 1.1" export: Pascal VOC directories with a labelmap.txt."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.text_io import read_text
from wildfire_edge.data.example import GroundTruth
from wildfire_edge.data.labels import open_mask_image, pack_rgb
from wildfire_edge.data.options import FIRE_CLASS_NAMES, ClassMap, ClassRole, build_class_map_error
from wildfire_edge.imaging.thermal_frame import ThermalFrame

LABEL_MAP_FILE = "labelmap.txt"
_ENTRY = re.compile(r"(?P<name>[^:]+):(?P<color>\s*\d{1,3}(?:\s*,\s*\d{1,3}){2})\s*(?::.*)?")


def read_label_map(path: Path) -> dict[int, str]:
    """Return case-folded class names by 0xRRGGBB color, in file order.

    Raise WildfireError for a malformed line, or a color that two classes have.
    """
    names: dict[int, str] = {}
    for line_number, line in enumerate(read_text(path, "label map").splitlines(), start=1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        entry = _ENTRY.fullmatch(line)
        channels = [int(channel) for channel in entry["color"].split(",")] if entry else []
        if entry is None or max(channels) > 255:
            raise WildfireError(
                f"{path}, line {line_number}: expected NAME:R,G,B:: with values from 0 to 255; "
                f"found {line[:40]!r}."
            )
        color, name = int(pack_rgb(np.array(channels))), entry["name"].strip().casefold()
        if names.setdefault(color, name) != name:
            raise WildfireError(
                f"{path}: '{names[color]}' and '{name}' have the same color, #{color:06x}. Give "
                "them different colors and export the masks again."
            )
    return names


@dataclass(frozen=True)
class LabelMapMask:
    """A label stored as a mask image whose colors a label map names."""

    path: Path
    names_by_color: Mapping[int, str]
    classes: ClassMap
    kind = "mask"

    def load_truth(self, size: Size, thermal: ThermalFrame | None) -> GroundTruth:
        """Read the mask. Raise WildfireError for an unlisted color or a class without a role."""
        colors = pack_rgb(np.asarray(open_mask_image(self.path).convert("RGB")))
        # Exclude black first: np.unique sorts, which is slow on a 4K frame.
        present = np.unique(colors[colors != 0]).tolist() + ([] if colors.all() else [0])
        names_by_color = {0: "background", **self.names_by_color}
        if unlisted := [color for color in present if color not in names_by_color]:
            raise WildfireError(
                f"The mask {self.path} has the color #{unlisted[0]:06x}, which {LABEL_MAP_FILE} "
                "does not list. Export the masks again, and do not resize or recompress them."
            )
        roles = {color: self._get_role(color, names_by_color[color]) for color in present}
        class_names = tuple(
            names_by_color[color] for color in present if names_by_color[color] != "background"
        )
        if None in roles.values():
            raise build_class_map_error(f"the mask {self.path}", class_names)
        fire, ignored = (
            np.isin(colors, [color for color in present if roles[color] == role])
            for role in ("fire", "ignore")
        )
        return GroundTruth(fire, ignored if ignored.any() else None, class_names)

    def _get_role(self, color: int, name: str) -> ClassRole | None:
        if role := self.classes.get(name) or self.classes.get(f"#{color:06x}"):
            return role
        if name == "background":
            return "background"
        return "fire" if name in FIRE_CLASS_NAMES else None
