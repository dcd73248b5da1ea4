"""Reading elevation files as their publishers write them."""

import zipfile

import numpy as np
import pytest
import rasterio
from rasterio import Affine

from tests.support.elevation_files import sample_grid, write_raster, write_terrain
from tests.support.mapping import SITE
from wildfire_edge import WildfireError
from wildfire_edge.geo.terrain.elevation_model import ElevationModel
from wildfire_edge.simulation import SimulatedPose
from wildfire_edge.simulation.navigation import Site

UTM, OREGON_FEET = "EPSG:32610", "EPSG:2992"
POINTS_M = [(0, 0), (3, -4), (-2, 71), (137, 2), (-90, -110)]


def compute_slope_m(east_m, north_m):
    return 1000 + 0.4 * east_m - 0.3 * north_m


def get_elevation_m(model, east_m, north_m, site=SITE):
    pose = site.to_geodetic_pose(SimulatedPose(east_m, north_m, 0, 0, 0), 0)
    return model.get_elevation_m(pose.longitude_deg, pose.latitude_deg)


def assert_has_slope(path, site=SITE):
    model = ElevationModel(path)
    for point_m in POINTS_M:
        actual_m = get_elevation_m(model, *point_m, site)
        assert actual_m == pytest.approx(compute_slope_m(*point_m), abs=0.3), point_m


@pytest.mark.parametrize(
    ("crs", "pixel_size", "side"),
    [
        (UTM, 30, 40),
        (UTM, 1, 400),
        ("EPSG:4326", 1 / 3600, 40),
        ("EPSG:3857", 10, 80),
        ("EPSG:5070", 10, 60),
    ],
)
def test_model_reads_any_coordinate_system(crs, pixel_size, side, tmp_path):
    path = tmp_path / "höhe 1.tif"
    assert_has_slope(write_terrain(path, compute_slope_m, crs, pixel_size=pixel_size, side=side))


def test_model_reads_across_the_antimeridian(tmp_path):
    site = Site(-16.8, 179.9999)
    path = write_terrain(tmp_path / "a.tif", compute_slope_m, "EPSG:32760", side=60, site=site)
    assert_has_slope(path, site)


def test_model_reads_rows_that_run_from_south_to_north(tmp_path):
    values, transform = sample_grid(compute_slope_m, side=60)
    flipped = Affine(10, 0, transform.c, 0, 10, transform.f - 600)
    assert_has_slope(write_raster(tmp_path / "a.tif", values[::-1], UTM, flipped))


def test_model_applies_units_scale_and_offset(tmp_path):
    values, transform = sample_grid(compute_slope_m, OREGON_FEET, 30, 60)
    feet = values / 0.3048
    assert_has_slope(write_raster(tmp_path / "a.tif", feet, OREGON_FEET, transform, units=["ft"]))
    assert_has_slope(write_raster(tmp_path / "b.tif", feet, f"{OREGON_FEET}+6360", transform))
    decimeters = np.rint((values - 500) * 10).astype(np.int16)
    attributes = {"units": ["metre"], "scales": [0.1], "offsets": [500]}
    assert_has_slope(
        write_raster(tmp_path / "c.tif", decimeters, OREGON_FEET, transform, **attributes)
    )


def test_directory_joins_tiles_without_a_seam_and_skips_other_files(tmp_path):
    values, transform = sample_grid(compute_slope_m, pixel_size=30, side=40)
    for row, column in np.ndindex(2, 2):
        tile = values[20 * row : 20 * row + 20, 20 * column : 20 * column + 20]
        origin = Affine(30, 0, transform.c + 600 * column, 0, -30, transform.f - 600 * row)
        write_raster(tmp_path / f"{row}/{column}.TIF", tile, UTM, origin)
    write_raster(tmp_path / "hillshade.tif", np.zeros((40, 40), np.uint8), UTM, transform)
    (tmp_path / "._0.tif").write_bytes(b"resource fork")
    (tmp_path / "readme.txt").write_text("tiles")
    assert_has_slope(tmp_path)


def test_directory_prefers_the_finer_of_overlapping_tiles(tmp_path):
    write_terrain(tmp_path / "lidar.tif", compute_slope_m, pixel_size=4, side=100)
    write_terrain(tmp_path / "coarse.tif", lambda east, _: 0 * east + 900, pixel_size=30, side=60)
    assert_has_slope(tmp_path)
    assert get_elevation_m(ElevationModel(tmp_path), 600, 0) == pytest.approx(900)


@pytest.mark.parametrize("is_zipped", [False, True])
def test_model_reads_srtm_tiles(is_zipped, tmp_path):
    # Big-endian samples at 3 arc seconds from the north-west corner, including both edges.
    rows, columns = np.mgrid[:1201, :1201]
    samples = (rows + 2 * columns).astype(">i2")
    samples[100:110, 100:110] = -32768
    if is_zipped:
        with zipfile.ZipFile(tmp_path / "N44W122.SRTMGL3.hgt.zip", "w") as archive:
            archive.writestr("N44W122.hgt", samples.tobytes())
    else:
        (tmp_path / "N44W122.hgt").write_bytes(samples.tobytes())
    model = ElevationModel(tmp_path)
    assert model.get_elevation_m(-121.9, 44.2) == pytest.approx(960 + 2 * 120, abs=0.1)
    assert model.get_elevation_m(-122 + 105 / 1200, 45 - 105 / 1200) is None
    assert model.get_elevation_m(-120.5, 44.2) is None


@pytest.mark.parametrize(("marker", "nodata"), [(-9999, None), (np.nan, None), (0, 0)])
def test_patch_fills_voids_from_their_edge(marker, nodata, tmp_path):
    values, transform = sample_grid(compute_slope_m, side=60)
    values[25:35, 25:35] = marker
    model = ElevationModel(write_raster(tmp_path / "a.tif", values, UTM, transform, nodata=nodata))
    patch = model.get_patch(SITE.longitude_deg, SITE.latitude_deg)
    cell = ((SITE.longitude_deg, SITE.latitude_deg) - patch.origin_deg) / patch.cell_deg
    column, row = np.rint(cell).astype(int)
    assert patch.elevations_m[row, column] == pytest.approx(1000, abs=30)
    assert patch.void_distances_m[row, column] == pytest.approx(45, abs=10)
    assert patch.elevations_m.min() > 750


def test_model_reads_only_a_window_of_a_large_file(tmp_path):
    path, side = tmp_path / "country.tif", 100_000  # 40 GB if read whole.
    transform = Affine(1e-4, 0, -127, 0, -1e-4, 49)
    options = {"tiled": True, "sparse_ok": True, "bigtiff": True, "nodata": -9999}
    with rasterio.open(
        path, "w", "GTiff", side, side, 1, "EPSG:4326", transform, "float32", **options
    ) as dataset:
        dataset.write(np.full((200, 200), 700, "f4"), 1, window=((47900, 48100), (50900, 51100)))
    assert ElevationModel(path).get_elevation_m(-121.9, 44.2) == pytest.approx(700)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_model_rejects_unusable_files_with_the_cause(tmp_path):
    values, transform = sample_grid(compute_slope_m, side=8)
    (tmp_path / "empty").mkdir()
    (tmp_path / "renamed.hgt").write_bytes(bytes(2 * 1201**2))
    write_raster(tmp_path / "plain.tif", values, None, None)
    write_raster(tmp_path / "feet.tif", values, OREGON_FEET, transform)
    write_raster(tmp_path / "shade.tif", values.astype(np.uint8), UTM, transform)
    for name in ("dem", "num"):
        write_raster(tmp_path / f"aster/{name}.tif", values, UTM, transform)
    for name, expected_message in {
        "missing.tif": "is neither",
        "empty": "has no elevations",
        "renamed.hgt": "original name",
        "plain.tif": "no coordinate system",
        "feet.tif": "no elevation unit",
        "shade.tif": "not a hillshade",
        "aster": "cover the same area",
    }.items():
        with pytest.raises(WildfireError, match=expected_message):
            ElevationModel(tmp_path / name)


def test_truncated_file_is_rejected_when_it_is_opened(tmp_path):
    path = write_terrain(tmp_path / "a.tif", compute_slope_m)
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(WildfireError, match=r"a\.tif"):
        ElevationModel(path)
