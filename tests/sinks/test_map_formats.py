"""Each map format, read back with GDAL."""

import json
import zipfile
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from pymap3d import enu2geodetic

from tests.incidents.scenes import (
    HIGH_POSE,
    MARKUP_NAME,
    NO_POSE,
    draw_discs,
    observe_mask,
    observe_two_incidents,
    run_sinks,
)
from tests.support.mapping import SITE, get_properties, to_local_meters
from wildfire_edge import WildfireError
from wildfire_edge.geo import peak_raster
from wildfire_edge.geo.peak_raster import TILE_SIDE, PeakRaster
from wildfire_edge.simulation import SimulatedPose
from wildfire_edge.simulation.navigation import Site
from wildfire_edge.sinks.maps.factory import create_map_sink

SUFFIXES = ("geojson", "kmz", "gpkg", "tif")
FIRE_AREA_M2 = np.pi * (10**2 + 2**2)


def write_maps(directory, observations, suffixes=SUFFIXES):
    run_sinks([create_map_sink(directory / f"map.{suffix}") for suffix in suffixes], observations)
    return directory


def read_layer(path, layer=None):
    """Return a layer's rows as dictionaries, with `geometry` in meters from the site."""
    metadata, _, geometries, columns = pyogrio.raw.read(path, layer=layer)
    rows = [dict(zip(metadata["fields"], row, strict=True)) for row in zip(*columns, strict=True)]
    if geometries is not None:
        assert metadata["crs"] == "EPSG:4326"
        shapes = shapely.transform(
            shapely.from_wkb(geometries), lambda points: to_local_meters(*points.T[::-1])
        )
        for row, shape in zip(rows, shapes, strict=True):
            row["geometry"] = shape
    return rows


def sample_raster(path, points_m, site=SITE):
    east, north = np.transpose(points_m)
    latitudes, longitudes, _ = enu2geodetic(
        east, north, 0, site.latitude_deg, site.longitude_deg, 0
    )
    with rasterio.open(path) as dataset:
        longitudes = dataset.bounds.left + (longitudes - dataset.bounds.left) % 360
        return np.concatenate(list(dataset.sample(zip(longitudes, latitudes, strict=True))))


@pytest.fixture(scope="module")
def map_directory(tmp_path_factory):
    """Two incidents with a location, and a third without. The frames' names are markup."""
    located = observe_two_incidents(MARKUP_NAME)
    located = located.with_pose(replace(located.pose, time=None))
    observations = [located, located.with_pose(NO_POSE)]
    return write_maps(tmp_path_factory.mktemp("maps"), observations)


def test_only_the_maps_remain_in_the_directory(map_directory):
    assert {path.name for path in map_directory.iterdir()} == {
        f"map.{suffix}" for suffix in SUFFIXES
    }


@pytest.mark.filterwarnings("error")
def test_geojson_has_perimeters_and_the_same_numbers_on_outlines(map_directory):
    collection = json.loads((map_directory / "map.geojson").read_text())
    assert get_properties(collection, "incident")[2]["last_frame"] == MARKUP_NAME
    _, _, geometries, (kinds, names, numbers) = pyogrio.raw.read(
        map_directory / "map.geojson", columns=["kind", "name", "incident"]
    )
    names, numbers = (names, numbers) if names.dtype == object else (numbers, names)
    assert list(names[kinds == "incident"]) == ["FIRE 1", "HOT 2", "FIRE 3"]
    assert list(numbers[kinds == "fire"]) == [1, 1]
    assert list(shapely.is_valid(shapely.from_wkb(geometries[kinds == "incident"]))) == [1, 1, 0]


def test_geopackage_has_markers_perimeters_coverage_and_unmapped_entries(map_directory):
    path = map_directory / "map.gpkg"
    fire, hot, unlocated = read_layer(path, "incidents")
    assert [row["name"] for row in (fire, hot, unlocated)] == ["FIRE 1", "HOT 2", "FIRE 3"]
    assert fire["geometry"].distance(shapely.Point(-60, 20)) < 0.3
    assert fire["area_m2"] == pytest.approx(FIRE_AREA_M2, rel=0.03)
    assert (fire["peak_c"], fire["spot_fires"], fire["reason"]) == (450, 1, None)
    assert (unlocated["geometry"], unlocated["reason"]) == (None, NO_POSE.reason)
    assert np.isnan(unlocated["area_m2"])
    assert unlocated["last_frame"] == MARKUP_NAME[:-2] + "??"
    perimeters = read_layer(path, "perimeters")
    expected_m2 = np.pi * np.array([10, 2, 3]) ** 2
    assert [row["geometry"].area for row in perimeters] == pytest.approx(expected_m2, rel=0.12)
    assert [row["incident"] for row in read_layer(path, "spot_fires")] == [1]
    assert read_layer(path, "coverage")[0]["geometry"].area == pytest.approx(
        248.5 * 198.8, rel=0.01
    )
    assert {row["kind"] for row in read_layer(path, "not_mapped")} == {
        "unplaced_fire",
        "unmapped_frames",
    }


def test_kmz_has_markers_perimeters_and_warnings(map_directory):
    path = map_directory / "map.kmz"
    shapes = {row["Name"]: row["geometry"] for row in read_layer(path, "Incidents")}
    assert shapes["FIRE 1"].distance(shapely.Point(-60, 20)) < 0.3
    assert shapes["FIRE 1 perimeter"].area == pytest.approx(np.pi * 10**2, rel=0.05)
    assert shapes["FIRE 1 spot 1"].intersects(shapely.Point(-30, 20))
    assert shapes["HOT 2"].distance(shapely.Point(90, -60)) < 0.3
    assert shapes["FIRE 3, no location"] is None
    assert read_layer(path, "Warnings")[0]["Name"].startswith("FIRE WAS SEEN BUT NOT PLACED")
    assert len(read_layer(path, "Ground seen")) == 1


def test_kmz_description_shows_a_file_name_as_text(map_directory, browser):
    with zipfile.ZipFile(map_directory / "map.kmz") as archive:
        root = ElementTree.fromstring(archive.read("doc.kml"))
        assert {element.text for element in root.iterfind(".//{*}href")} <= set(archive.namelist())
    page = browser.new_page()
    page.set_content("<p>".join(element.text for element in root.iterfind(".//{*}description")))
    assert f"Last seen: frame {MARKUP_NAME[:-2]}??" in page.inner_text("body")
    assert page.locator("img").count() == 0


def test_vector_maps_of_a_blind_run_report_blindness(tmp_path):
    no_fire = observe_mask(draw_discs([]))
    blind = replace(no_fire, result=replace(no_fire.result, network_output=None))
    write_maps(tmp_path, [blind], ("kmz", "gpkg"))
    assert "could not see" in read_layer(tmp_path / "map.kmz", "Warnings")[0]["Name"]
    assert "could not see" in read_layer(tmp_path / "map.gpkg", "not_mapped")[0]["reason"]
    assert not read_layer(tmp_path / "map.gpkg", "incidents")


@pytest.mark.parametrize("site", [SITE, Site(-17.0, 180.0)])
def test_geotiff_keeps_each_cells_peak_and_has_nodata_outside_coverage(tmp_path, site):
    cold = draw_discs([])
    one_pixel = draw_discs([(50, 50, 0.25)])
    assert one_pixel.sum() == 1
    observations = [
        observe_two_incidents(site=site),
        observe_mask(cold, hot_mask=one_pixel, site=site),
        observe_mask(cold, replace(HIGH_POSE, east_m=600), site=site),
    ]
    observations[2].pair.tir[:, :320] = np.nan
    path = write_maps(tmp_path, observations, ["tif"]) / "map.tif"
    values = sample_raster(
        path, [(-60, 20), (90, -60), (-60, 33), (650, 0), (550, 0), (300, 0)], site
    )
    assert (values[:2] > 300).all()
    assert list(values[2:4]) == [20, 20]
    assert np.isnan(values[4:]).all()
    assert sample_raster(path, 50 + np.mgrid[-1:2, -1:2].reshape(2, -1).T * 0.5, site).max() == 450
    with rasterio.open(path) as dataset:
        assert (dataset.crs.to_epsg(), dataset.units) == (4326, ("degC",))


def test_geotiff_of_an_oblique_view_has_no_gaps_between_pixels(tmp_path):
    pose = SimulatedPose(0, 0, 100, 0, -25)
    observation = observe_mask(
        draw_discs([], pose), pose, hot_mask=draw_discs([(0, 400, 15)], pose)
    )
    path = write_maps(tmp_path, [observation], ["tif"]) / "map.tif"
    north_m = np.arange(120.0, 500)
    values = sample_raster(path, np.c_[0 * north_m, north_m])
    assert np.isfinite(values).all()
    assert north_m[values > 150][[0, -1]] == pytest.approx([385, 415], abs=3)


def test_geotiff_without_temperatures_is_an_error_and_not_an_empty_file(tmp_path):
    observation = observe_two_incidents()
    result = replace(observation.result, temperatures=None)
    with pytest.raises(WildfireError, match="no frame had both temperatures and a location"):
        write_maps(tmp_path, [replace(observation, result=result)], ["tif"])
    assert not list(tmp_path.iterdir())


def test_peak_raster_coarsens_within_its_limit_and_keeps_every_peak(monkeypatch):
    monkeypatch.setattr(peak_raster, "MAX_TILE_COUNT", 6)
    rng, raster = np.random.default_rng(0), PeakRaster(0.5)
    points_m, values = rng.uniform(-3000, 3000, (40, 2)), rng.uniform(0, 500, 40).astype("f4")
    for index in range(40):
        raster.add(points_m[[index]], values[[index]], shapely.Polygon())
    assert len(raster.tiles) <= 6
    for (east_m, north_m), value in zip(points_m, values, strict=True):
        key, offset = divmod(
            np.int64(np.array([-north_m, east_m]) // raster.cell_size_m), TILE_SIDE
        )
        assert raster.tiles[tuple(key)][tuple(offset)] >= value


def test_peak_raster_of_distant_sites_has_a_bounded_extent():
    raster = PeakRaster(0.125)
    for position_m in (0.0, 5e6):
        raster.add(np.full((1, 2), position_m), np.float32([300]), shapely.Polygon())
    assert np.ptp(list(raster.tiles), axis=0).max() <= peak_raster.MAX_SPAN_TILES
    assert [np.nanmax(tile) for tile in raster.tiles.values()] == [300, 300]
