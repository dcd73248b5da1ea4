"""Edge orientation fields, which are comparable between RGB and thermal, and image resampling."""

import cv2
import numpy as np

from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.frames import get_image_size
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.imaging.geometry import GridTransform, get_pixel_centers
from wildfire_edge.imaging.thermal_frame import build_thermal_frame


def read_thermal_values(pixels: np.ndarray, units: ThermalUnits | None) -> np.ndarray:
    """Return (height, width) float32 values in any unit. Calibration uses only their rank."""
    try:
        return build_thermal_frame(pixels, units).values.astype(np.float32)
    except FrameError:
        if units or pixels.ndim != 2:
            raise
        return np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)


def equalize_histogram(values: np.ndarray) -> np.ndarray:
    """Equalize to float32 in [0, 255], so that a fire does not compress the background contrast."""
    quantiles, ranks = np.unique(np.quantile(values[::2, ::2], np.linspace(0, 1, 17)), True)
    return np.interp(values, quantiles, ranks * (255 / 16)).astype(np.float32)


def resize_image(image: np.ndarray, size: Size) -> np.ndarray:
    """Resize with area interpolation when downscaling and bicubic when upscaling."""
    is_downscale = size[0] <= image.shape[1]
    return cv2.resize(
        image, size, interpolation=cv2.INTER_AREA if is_downscale else cv2.INTER_CUBIC
    )


def scale_size(size: Size, factor: float) -> Size:
    """Multiply `size` by `factor`, rounding to at least 1 px."""
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def limit_image_size(image: np.ndarray, max_side: int) -> np.ndarray:
    """Downscale `image` if its longer side exceeds `max_side`."""
    side = max(get_image_size(image))
    return (
        image
        if side <= max_side
        else resize_image(image, scale_size(get_image_size(image), max_side / side))
    )


def rescale_points(points: np.ndarray, source: Size, target: Size) -> np.ndarray:
    """Map (..., 2) pixel coordinates from an image of size `source` to one of size `target`."""
    return (points + 0.5) * np.divide(target, source) - 0.5


def compute_rgb_map(transform: GridTransform, size: Size) -> np.ndarray:
    """Return the RGB coordinates of each pixel of the thermal frame resized to `size`."""
    return transform.from_grid(rescale_points(get_pixel_centers(size), size, transform.grid_size))


def remap_rgb(
    rgb: np.ndarray, transform: GridTransform, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sample `rgb`, which may be downscaled, at `positions`.

    Return the image and its valid mask.
    """
    step = transform.pixels_per_cell * transform.grid_size[0] / positions.shape[1]
    if transform.size[0] / step * 1.5 < rgb.shape[1]:
        rgb = resize_image(rgb, scale_size(transform.size, 1.5 / step))
    coordinates = np.nan_to_num(
        rescale_points(positions, transform.size, get_image_size(rgb)), nan=-9
    ).astype(np.float32)
    warped = cv2.remap(rgb, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return warped, cv2.inRange(
        coordinates, (-0.5, -0.5), (rgb.shape[1] - 0.5, rgb.shape[0] - 0.5)
    ) > 0


def compute_edge_field(image: np.ndarray, valid_mask: np.ndarray | None = None) -> np.ndarray:
    """Compute (height, width, 2) float32 double-angle gradients with a norm of at most 1.

    Doubling the angle removes contrast polarity, which differs between RGB and thermal, and lets
    the color channels be summed. Dividing by the local gradient energy removes contrast magnitude.
    """
    blurred = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 0.7)
    dx, dy = (cv2.Scharr(blurred, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    products = [dx * dx, dy * dy, dx * dy]
    if image.ndim == 3:
        products = [cv2.transform(product, np.ones((1, 3), np.float32)) for product in products]
    xx, yy, xy = products
    strength = cv2.GaussianBlur(xx + yy, (0, 0), 1.5)
    subsampled = (
        strength[::4, ::4] if valid_mask is None else strength[::4, ::4][valid_mask[::4, ::4]]
    )
    noise_floor = 0.5 * float(np.median(subsampled)) if subsampled.size else 0.0
    gain = 1 / (strength + np.float32(noise_floor + 1))
    if valid_mask is not None:
        gain *= cv2.erode(valid_mask.view(np.uint8), np.ones((5, 5), np.uint8))
    return cv2.merge([(xx - yy) * gain, 2 * xy * gain])
