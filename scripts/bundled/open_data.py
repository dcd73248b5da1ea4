"""The public images that may train the bundled model, split into training and validation."""

from dataclasses import dataclass
from pathlib import Path

from wildfire_edge.data.example import Box
from wildfire_edge.data.polygons import read_yolo
from wildfire_edge.sources.files.filename_matching import list_images

_LAST_TRAINING_FRAME = 390  # ground-flames is numbered by video; a video ends here.
_VALIDATION_ALTITUDES = ("70", "110")
_VALIDATION_SITE = "park"
_VALIDATION_PHOTO_FRACTION = 0.12
# One ploughed field of thermal-fire appears in both ranges. The first is dropped to avoid a leak.
_MIXED_FRAME_NUMBERS, _VALIDATION_FRAME_NUMBERS = range(105, 353), range(353, 451)


@dataclass(frozen=True)
class OpenData:
    """The file lists of one split. A video, site or altitude is never in both splits."""

    directory: Path
    is_validation: bool = False

    @property
    def ground_flames(self) -> list[Path]:
        """Ground-level RGB frames that have the authors' masks."""
        paths = list_images(self.directory / "ground-flames/images")
        return [p for p in paths if (int(p.stem) > _LAST_TRAINING_FRAME) == self.is_validation]

    @property
    def aerial(self) -> list[Path]:
        """Drone photos without fire."""
        paths = list_images(self.directory / "aerial-no-fire")
        return [p for p in paths if p.stem.startswith(_VALIDATION_SITE) == self.is_validation]

    @property
    def forests(self) -> list[Path]:
        """Landscape photos without fire."""
        return self._split_photos("forest-unlabelled/nofire")

    @property
    def wildfires(self) -> list[Path]:
        """Wildfire photos, which have no masks."""
        return self._split_photos("forest-unlabelled/fire")

    @property
    def streets(self) -> list[Path]:
        """Photos of vehicles and people. A few contain flames."""
        return self._split_photos("everyday-no-fire/streets")

    @property
    def flowers(self) -> list[Path]:
        """Red and orange close-ups."""
        return self._split_photos("everyday-no-fire/flowers")

    @property
    def dashcam(self) -> list[Path]:
        """Night frames of one dashboard camera, all in the training split."""
        paths = list_images(self.directory / "everyday-no-fire/dashcam-night")
        return [] if self.is_validation else paths

    @property
    def thermal_no_fire(self) -> list[Path]:
        """8-bit thermal drone frames without fire."""
        paths = list_images(self.directory / "thermal-no-fire")
        is_validation = self.is_validation
        return [
            p for p in paths if (p.stem.split("_")[1] in _VALIDATION_ALTITUDES) == is_validation
        ]

    @property
    def thermal_fire(self) -> list[Path]:
        """8-bit thermal drone frames that have the authors' fire boxes."""
        paths = list_images(self.directory / "thermal-fire/images")
        return [
            path
            for path in paths
            if (number := int(path.stem.split("_")[1])) not in _MIXED_FRAME_NUMBERS
            and (number in _VALIDATION_FRAME_NUMBERS) == self.is_validation
        ]

    def _split_photos(self, subdirectory: str) -> list[Path]:
        paths = list_images(self.directory / subdirectory)
        boundary = round(len(paths) * (1 - _VALIDATION_PHOTO_FRACTION))
        return paths[boundary:] if self.is_validation else paths[:boundary]


def get_mask_path(image_path: Path) -> Path:
    """Return the path of an image's mask, in the sibling directory `masks`."""
    return image_path.parent.with_name("masks") / f"{image_path.stem}.png"


def read_boxes(image_path: Path) -> list[Box]:
    """Read an image's YOLO boxes from the sibling directory `labels`."""
    path = image_path.parent.with_name("labels") / f"{image_path.stem}.txt"
    return list(read_yolo([path], image_path.parents[1], {})[path].boxes)
