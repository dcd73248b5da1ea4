"""Write elevation rasters of a function of meters east and north of a site."""

import numpy as np
import rasterio
from rasterio import warp

from tests.support.mapping import SITE, to_local_meters


def write_raster(path, values, crs, transform, **attributes):
    """Write one band as a GeoTIFF, and set dataset attributes such as `nodata` and `units`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        path, "w", "GTiff", *values.shape[::-1], 1, crs, transform, values.dtype
    ) as dataset:
        for name, value in attributes.items():
            setattr(dataset, name, value)
        dataset.write(values, 1)
    return path


def sample_grid(compute_elevation_m, crs="EPSG:32610", pixel_size=10, side=200, site=SITE):
    """Return `compute_elevation_m(east_m, north_m)` around `site`, and its transform."""
    (x,), (y,) = warp.transform("EPSG:4326", crs, [site.longitude_deg], [site.latitude_deg])
    left, top = x - pixel_size * side / 2, y + pixel_size * side / 2
    offsets = pixel_size * (np.arange(side) + 0.5)
    xs, ys = np.meshgrid(left + offsets, top - offsets)
    longitudes, latitudes = np.array(warp.transform(crs, "EPSG:4326", xs.ravel(), ys.ravel()))
    values = compute_elevation_m(*to_local_meters(latitudes, longitudes, site).T)
    transform = rasterio.Affine(pixel_size, 0, left, 0, -pixel_size, top)
    return values.reshape(side, side).astype(np.float32), transform


def write_terrain(path, compute_elevation_m, crs="EPSG:32610", **options):
    values, transform = sample_grid(compute_elevation_m, crs, **options)
    return write_raster(path, values, crs, transform)
