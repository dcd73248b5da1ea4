"""Track identity, confirmation and termination over a video stream."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.helpers import read_frame_log, run_cli, write_video
from tests.support.results import make_result
from wildfire_edge import Flag, Pairing, Rig, Tracker, observe
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.runtime.tracking.tracks import MAX_TRACKED_REGIONS, split_tracked_regions
from wildfire_edge.simulation import Flight, SimulatedCamera
from wildfire_edge.simulation.tir_render import to_centikelvin
from wildfire_edge.sources.feed import create_sequence_pair_feed
from wildfire_edge.sources.sync.offline_synchronizer import FrameSequence

FRAME_SIZE = (320, 256)
GROUND_C = 20 + 60 * cv2.GaussianBlur(np.random.default_rng(0).normal(size=(900, 900)), None, 4)
SEEDS = st.integers(0, 10**6)
TIR_LOST = (Flag.TIR_LOST,)


class SyntheticVideo:
    """Circular fires on textured ground, tracked at 10 Hz from ground-truth masks."""

    def __init__(self):
        self.tracker, self.time_s = Tracker(), 0.0

    def track_frame(
        self, fires, offset=(0, 0), rotation_deg=0, *, flags=(), is_blind=False, kind="region"
    ):
        """Return the tracks by id. `fires` are (x, y, radius) in the first frame's pixels."""
        self.affine = cv2.getRotationMatrix2D((160, 128), rotation_deg, 1)
        self.affine[:, 2] -= offset
        ground_to_frame = self.affine @ [[1, 0, -290], [0, 1, -320], [0, 0, 1]]
        celsius = cv2.warpAffine(GROUND_C, ground_to_frame, FRAME_SIZE).astype(np.float32)
        for x, y, radius in fires:
            cv2.circle(celsius, self.project_point(x, y).round().astype(int), radius, 400 + x, -1)
        self.time_s += 0.1
        result = make_result(celsius, None if is_blind else celsius > 150, flags)
        tracks = self.tracker.update(result, self.time_s, tir=None if is_blind else celsius)
        return {track.id: track for track in tracks if track.kind == kind}

    def project_point(self, x, y):
        return self.affine @ (x, y, 1)

    def find_track_id(self, tracks, x, y):
        detected, point = [t for t in tracks.values() if t.region], self.project_point(x, y)
        return min(detected, key=lambda track: np.linalg.norm(track.centre - point)).id

    def collect_statuses(self, frame_count, **options):
        """Return all track statuses over `frame_count` frames without fire."""
        frames = (self.track_frame([], **options) for _ in range(frame_count))
        return [status for tracks in frames for status in get_statuses(tracks)]


def get_statuses(tracks):
    return [track.status for track in tracks.values()]


def confirm_fires(fires):
    """Return a video in which `fires` are confirmed, and their tracks."""
    video = SyntheticVideo()
    return video, [video.track_frame(fires) for _ in range(3)][-1]


@given(SEEDS, st.sampled_from(["region", "hot_spot"]))
def test_tracker_keeps_ids_through_abrupt_motion_flicker_and_blind_frames(seed, kind):
    rng, video = np.random.default_rng(seed), SyntheticVideo()
    fires = [(x, y, rng.integers(1, 7)) for x in (130, 160, 190) for y in (110, 140)]
    first_tracks = video.track_frame(fires, kind=kind)
    expected_ids = [video.find_track_id(first_tracks, x, y) for x, y, _ in fires]
    rotation_deg = 0
    for _ in range(8):
        # The camera moves up to 40 px per frame, which exceeds the spacing of the fires.
        offset, rotation_deg = rng.uniform(-20, 20, 2), rotation_deg + rng.uniform(-2, 2)
        if rng.random() < 0.2:
            tracks = video.track_frame(
                fires, offset, rotation_deg, flags=TIR_LOST, is_blind=True, kind=kind
            )
            assert set(get_statuses(tracks)) == {"unseen"}
            continue
        visible = [index for index in range(6) if rng.random() < 0.8]
        tracks = video.track_frame([fires[i] for i in visible], offset, rotation_deg, kind=kind)
        for index in visible:
            assert video.find_track_id(tracks, *fires[index][:2]) == expected_ids[index]


def test_tracker_confirms_after_three_hits_in_five_frames():
    video, fires = SyntheticVideo(), [(100, 100, 4)]
    history = [video.track_frame(fires * is_visible)[1] for is_visible in (1, 0, 1, 0, 1, 0)]
    assert [track.confirmed for track in history] == [False] * 4 + [True] * 2
    assert history[0].region.area == 49  # The region is reported before confirmation.
    assert history[-1].status == "missing"
    assert history[-1].frames == 3


def test_tracker_does_not_confirm_one_hit_in_three_frames():
    video, fires = SyntheticVideo(), [(100, 100, 4)]
    assert not any(video.track_frame(fires * (index % 3 == 0))[1].confirmed for index in range(12))


def test_track_is_gone_only_after_one_second_of_observed_misses():
    video, _ = confirm_fires([(100, 100, 4)])
    assert video.collect_statuses(150, is_blind=True, flags=TIR_LOST) == ["unseen"] * 150
    assert video.collect_statuses(14) in (["missing"] * count + ["gone"] for count in (9, 10))


@pytest.mark.parametrize(
    "options",
    [{"flags": TIR_LOST}, {"offset": (25, 0)}, {"rotation_deg": 150}],
    ids=["thermal lost", "out of view", "scene cut"],
)
def test_unobservable_track_is_lost_and_never_gone(options):
    video, _ = confirm_fires([(10, 100, 4)])
    statuses = video.collect_statuses(105, **options)
    assert statuses[-1] == "lost"
    assert "gone" not in statuses


def test_track_is_not_gone_while_thermal_is_lost_even_after_an_rgb_detection():
    video, _ = confirm_fires(fires := [(100, 100, 4)])
    video.track_frame(fires, flags=TIR_LOST)
    assert set(video.collect_statuses(105, flags=TIR_LOST)) == {"unseen", "lost"}


def test_track_keeps_its_id_after_leaving_and_reentering_the_view():
    video, _ = confirm_fires(fires := [(20, 100, 3)])
    history = [video.track_frame(fires, (x, 0)) for x in (15, 30, 45, 60, 45, 30, 15, 0)]
    assert history[3][1].status == "unseen"
    assert list(history[-1]) == [1]
    assert history[-1][1].status == "found"


@given(st.integers(4, 12), st.integers(4, 12), st.integers(-3, 3))
def test_tracks_recover_their_ids_after_merging_and_splitting(left_radius, right_radius, drift_px):
    fires = [(147 - left_radius, 120, left_radius), (153 + right_radius, 120, right_radius)]
    video, tracks = confirm_fires(fires)
    expected_ids = [video.find_track_id(tracks, x, y) for x, y, _ in fires]
    for step in range(1, 4):
        tracks = video.track_frame([*fires, (150, 120, 4)], (drift_px * step, 0))
        (survivor,) = (track for track in tracks.values() if track.status == "found")
        (absorbed,) = (track for track in tracks.values() if track.status == "merged")
        assert absorbed.merged_into == survivor.id
        if left_radius != right_radius:
            assert survivor.id == expected_ids[right_radius > left_radius]
    tracks = video.track_frame(fires, (drift_px * 4, 0))
    assert [video.find_track_id(tracks, x, y) for x, y, _ in fires] == expected_ids


def test_split_gives_the_id_to_the_largest_region():
    fires = [(135, 120, 12), (159, 120, 6)]
    video, _ = confirm_fires([*fires, (150, 120, 4)])
    parent, child = video.track_frame(fires).values()
    assert parent.id == 1
    assert parent.confirmed
    assert parent.region.area > child.region.area
    assert child.split_from == 1
    assert not child.confirmed


@pytest.mark.parametrize("shape", [(4, 4), (4, 3000), (700, 9)])
def test_tracker_handles_frames_too_small_for_optical_flow(shape):
    celsius, tracker = np.full(shape, 20, np.float32), Tracker()
    celsius[1, 1] = 400
    result = make_result(celsius, None, grid_size=FRAME_SIZE)
    (track,) = [tracker.update(result, index, tir=celsius) for index in range(3)][-1]
    assert track.id == 1
    assert track.confirmed


def test_track_count_is_bounded_on_noise():
    tracker, rng, celsius = Tracker(), np.random.default_rng(0), GROUND_C[:256, :320].astype("f4")
    for index in range(40):
        result = make_result(celsius, rng.random((256, 320)) < 0.01)
        assert len(tracker.update(result, index / 30, tir=celsius)) <= 1200


@given(SEEDS, st.integers(MAX_TRACKED_REGIONS, 600), st.integers(1, 8))
def test_split_tracked_regions_selects_isolated_spots_beside_a_front(seed, front_count, spot_count):
    rng, mask = np.random.default_rng(seed), np.zeros((256, 320), bool)
    for cell in rng.choice(64 * 15, front_count, replace=False):
        row, column = divmod(cell, 15)
        mask[4 * row : 4 * row + 2, 4 * column : 4 * column + 2] = True
    mask[30 * np.arange(spot_count), rng.integers(100, 320, spot_count)] = True
    regions = make_result(np.full(mask.shape, 20, np.float32), mask).regions
    tracked, untracked = split_tracked_regions(regions)
    assert len(tracked) == MAX_TRACKED_REGIONS
    assert len(untracked) == len(regions) - MAX_TRACKED_REGIONS
    assert {*tracked, *untracked} == set(regions)
    assert tuple(tracked[: MAX_TRACKED_REGIONS // 2]) == regions[: MAX_TRACKED_REGIONS // 2]
    assert sum(region.area == 1 for region in tracked) == spot_count


def test_largest_fire_of_a_simulated_flight_keeps_one_id(segment):
    camera = SimulatedCamera(FRAME_SIZE, 50, rate_hz=9)
    flight = Flight(2, camera, camera, light="day")
    feed = create_sequence_pair_feed(
        None, FrameSequence(flight.iter_tir_frames(2), 9), Rig(), Pairing()
    )
    observations = list(observe(segment, feed))
    result = observations[0].result
    all_tracks = [track for observation in observations for track in observation.tracks]
    for kind, largest in (("region", result.regions[0]), ("hot_spot", result.hot_spots[0])):
        (track_id,) = (track.id for track in observations[0].tracks if track.region == largest)
        history = [track for track in all_tracks if track.id == track_id]
        assert len(history) == 18
        assert history[-1].confirmed
        assert history[-1].kind == kind
        assert {track.status for track in history} <= {"found", "merged"}


def test_frame_log_has_tracks_for_video_but_not_for_photos(scene, tmp_path):
    frames = [np.roll(scene[1], 5 * index, axis=1) for index in range(3)]
    video = write_video(tmp_path / "tir.mkv", list(map(to_centikelvin, frames)), 9)
    for index, celsius in enumerate(frames):
        write_image(tmp_path / "photos" / f"{index}.tiff", celsius)
    run_cli("run", "--tir", video, "--tir-units", "centikelvin", "--out", tmp_path / "video_out")
    run_cli("run", "--tir", tmp_path / "photos", "--out", tmp_path / "photo_out")

    first, _, last = read_frame_log(tmp_path / "video_out")
    region = last["regions"][0]
    (track,) = (track for track in last["tracks"] if track["id"] == region["track"])
    assert region["track"] == first["regions"][0]["track"]
    assert track["status"] == "found"
    assert track["confirmed"] is True
    assert track["frames"] == 3
    assert 0.5 < region["confidence"] <= 1
    assert region["peak_c"] > 150
    assert np.min(region["outline"], axis=0) == pytest.approx(region["box"][:2], abs=1)
    for entry in read_frame_log(tmp_path / "photo_out"):
        assert entry["tracks"] is None
        assert entry["regions"][0]["track"] is None
