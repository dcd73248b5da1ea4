import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from tests.support.helpers import (
    compute_iou,
    read_frame_log,
    run_cli,
    scale_weights,
    write_modified_model,
)
from wildfire_edge import Flag, FramePool, Segmenter, State, WildfireError, read_rgb, read_tir
from wildfire_edge.cuda.driver import CudaStream
from wildfire_edge.cuda.memory import DeviceBuffer
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.runtime.model_store import find_model
from wildfire_edge.runtime.stats import PipelineStats


@pytest.fixture
def gpu_segmenter():
    with Segmenter(backend="cuda") as segmenter:
        yield segmenter


def test_one_graph_handles_every_camera_combination(scene, gpu_segmenter, segment):
    rgb, celsius, _ = scene
    assert "in one CUDA graph" in gpu_segmenter.backend_description
    assert gpu_segmenter.manifest.precision == "fp16"
    large, small = cv2.resize(rgb, (1920, 1080)), cv2.resize(celsius, (160, 120))
    for pair in [(rgb, celsius), (large, celsius), (None, small), (rgb, None), (rgb, celsius)]:
        actual, expected = gpu_segmenter(*pair), segment(*pair)
        assert compute_iou(actual.mask, expected.mask) >= 0.99
        assert (actual.flags, actual.hot_spots) == (expected.flags, expected.hot_spots)


def test_confidence_matches_cpu(scene, gpu_segmenter, segment):
    actual, expected = gpu_segmenter(*scene[:2]), segment(*scene[:2])
    y, x = np.nonzero(actual.mask & expected.mask)
    probabilities = expected.network_output.get_probabilities(x, y)
    assert np.ptp(probabilities) > 0.3
    assert actual.network_output.get_probabilities(x, y) == pytest.approx(probabilities, abs=0.02)


def test_real_masks_match_cpu(real_data, gpu_segmenter, segment):
    directory = real_data / "evaluate-only/flame3"
    for path in (directory / "rgb").iterdir():
        pair = read_rgb(path), read_tir(directory / "celsius" / f"{path.stem}.TIFF")
        assert compute_iou(gpu_segmenter(*pair).mask, segment(*pair).mask) >= 0.99


def test_table_cache_is_bounded_and_reloads_evicted_tables(fake_driver, scene, monkeypatch):
    monkeypatch.setattr("wildfire_edge.cuda.table_cache._MAX_CACHED_BYTES", 0)
    frames = [cv2.resize(scene[1], (width, 256)) for width in (320, 300, 280, 260, 320)]
    with Segmenter(backend="cuda") as segmenter:
        masks, allocation_counts = [], []
        for frame in frames:
            masks.append(segmenter(None, frame).mask)
            allocation_counts.append(len(fake_driver.memory))
    assert len(set(allocation_counts)) == 1
    assert masks[0].any()
    assert np.array_equal(masks[0], masks[-1])


def test_mask_is_not_overwritten_by_next_frame(scene, gpu_segmenter):
    rgb, celsius, _ = scene
    first = gpu_segmenter(rgb, celsius)
    original_mask = first.mask.copy()
    gpu_segmenter(rgb[::-1], celsius[::-1])
    assert np.array_equal(first.mask, original_mask)


def test_device_arrays_match_host_arrays(scene, gpu_segmenter):
    def copy_to_device(array, width):
        buffer = DeviceBuffer(array.nbytes)
        buffer.write(array, stream)
        view = array[:, :width]
        interface = {**view.__array_interface__, "data": (buffer.address, False), "version": 3}
        return SimpleNamespace(__cuda_array_interface__=interface)

    rgb, celsius, _ = scene
    with CudaStream() as stream:
        actual = gpu_segmenter(copy_to_device(rgb, 600), copy_to_device(celsius, 600))
        assert np.array_equal(actual.mask, gpu_segmenter(rgb[:, :600], celsius[:, :600]).mask)
        assert actual.fire_pixels > 300
        assert (
            Flag.RGB_BLANK in gpu_segmenter(copy_to_device(np.zeros_like(rgb), 640), celsius).flags
        )


def test_nan_logits_give_blind_result(scene, tmp_path):
    nan_model = write_modified_model(
        tmp_path / "m.onnx", lambda g: scale_weights(g, "head/Conv", np.nan)
    )
    with Segmenter(nan_model, backend="cuda") as segmenter:
        result = segmenter(*scene[:2])
    assert (result.state, Flag.BACKEND_FAULT in result.flags) == (State.BLIND, True)


def test_frame_needs_one_launch_and_no_allocation(fake_driver, scene, gpu_segmenter):
    gpu_segmenter(*scene[:2])
    fake_driver.calls.clear()
    gpu_segmenter(*scene[:2])
    assert fake_driver.calls["cuGraphLaunch"] == fake_driver.calls["cuStreamSynchronize"] == 1
    other_calls = set(fake_driver.calls) - {"cuGraphLaunch", "cuStreamSynchronize"}
    assert other_calls == {"cuCtxSetCurrent", "cuMemcpyHtoDAsync"}


def test_pool_frames_are_pinned_once_and_not_staged(fake_driver, scene, gpu_segmenter):
    pool, expected = FramePool(), gpu_segmenter(*scene[:2]).mask
    for _ in range(4):
        fake_driver.uploads.clear()
        pair = [pool.copy(frame) for frame in scene[:2]]
        assert np.array_equal(gpu_segmenter(*pair).mask, expected)
        assert fake_driver.uploads == [(frame.ctypes.data, frame.nbytes) for frame in pair]
    assert fake_driver.calls["cuMemHostRegister"] == 4  # two pairs are alive at once


def test_pool_frames_work_with_two_segmenters_and_after_close(scene, gpu_segmenter):
    pair = [FramePool().copy(frame) for frame in scene[:2]]
    with Segmenter(backend="cuda") as other:
        assert np.array_equal(other(*pair).mask, gpu_segmenter(*pair).mask)
    assert np.array_equal(gpu_segmenter(*pair).mask, gpu_segmenter(*scene[:2]).mask)
    gpu_segmenter.close()
    assert np.array_equal(pair[0], scene[0])


def test_pinned_memory_is_bounded(fake_driver, scene, gpu_segmenter, monkeypatch):
    monkeypatch.setattr("wildfire_edge.cuda.uploads._MAX_PINNED_BYTES", 3 << 20)
    for _ in range(6):
        gpu_segmenter(FramePool().copy(scene[0]))
    assert fake_driver.calls["cuMemHostRegister"] - fake_driver.calls["cuMemHostUnregister"] == 4


def test_early_upload_of_rejected_frame_is_discarded(scene, gpu_segmenter):
    rgb = scene[0].copy()
    expected = gpu_segmenter(rgb, scene[1]).mask
    rgb[:] = rgb[::-1]
    with pytest.raises(WildfireError):
        gpu_segmenter(rgb, np.zeros((2, 2)))
    rgb[:] = scene[0]
    assert np.array_equal(gpu_segmenter(rgb, scene[1]).mask, expected)


def test_integrated_gpu_maps_frames_without_copying(fake_driver, scene, segment):
    fake_driver.integrated = 1
    with Segmenter(backend="cuda") as segmenter:
        segmenter(*scene[:2])
        fake_driver.calls.clear()
        assert compute_iou(segmenter(*scene[:2]).mask, segment(*scene[:2]).mask) >= 0.99
        assert not fake_driver.calls["cuMemcpyHtoDAsync"]


def test_driver_older_than_nvrtc_raises(fake_driver):
    fake_driver.version = 11080
    with pytest.raises(WildfireError, match="the driver supports CUDA 11"):
        Segmenter(backend="cuda")


@pytest.mark.parametrize("backend", ["cuda", "tensorrt"])
def test_close_frees_all_resources(fake_driver, scene, backend):
    if backend == "tensorrt":
        run_cli("export", "--engine", "fp32")
    with Segmenter(backend=backend) as segmenter:
        segmenter(cv2.resize(scene[0], (1920, 1080)), FramePool().copy(scene[1]))
        profile = segmenter.profile(*scene[:2], runs=1)
    assert list(profile.stages_ms) == ["upload", "preprocess", "network", "threshold and download"]
    assert min(profile.stages_ms["network"]) > 0 < sum(profile.layers_ms.values())
    assert (fake_driver.memory, fake_driver.objects, fake_driver.context_reference_count) == (
        {},
        {},
        0,
    )


@pytest.mark.parametrize("failure", ["rejected", "uncaptured work"])
def test_failed_capture_falls_back_to_direct_execution(
    fake_driver, scene, segment, monkeypatch, failure
):
    fake_driver.rejects_capture = failure == "rejected"
    enqueue = fake_driver.enqueue
    if failure == "uncaptured work":  # As when a library enqueues on another stream.

        def enqueue_outside_capture(work):
            (fake_driver.queue.append if work.__name__ == "run" else enqueue)(work)

        monkeypatch.setattr(fake_driver, "enqueue", enqueue_outside_capture)
    with Segmenter(backend="cuda") as segmenter:
        assert "without a CUDA graph" in segmenter.backend_description
        assert compute_iou(segmenter(*scene[:2]).mask, segment(*scene[:2]).mask) >= 0.99


def test_poisoned_context_logs_blind_frame_and_exits(fake_driver, scene, tmp_path, monkeypatch):
    for name in "ab":
        write_image(tmp_path / "tir" / f"{name}.tiff", scene[1])
    add = PipelineStats.add_observation

    def add_observation_then_poison(stats, observation):
        add(stats, observation)
        fake_driver.poisoned = True

    monkeypatch.setattr(PipelineStats, "add_observation", add_observation_then_poison)
    output = run_cli("run", "--tir", tmp_path / "tir", "--out", tmp_path / "out", exit_code=1)
    assert "CUDA_ERROR_LAUNCH_FAILED" in output
    assert [line["state"] for line in read_frame_log(tmp_path / "out")] == ["ok", "blind"]


def test_network_only_graph_launches_once_and_frees_memory(fake_driver):
    from benchmarks.peers import NetworkOnlyGraph

    with NetworkOnlyGraph(find_model(None).onnx["fp16"]) as network:
        network()
    assert (fake_driver.calls["cuGraphLaunch"], fake_driver.memory) == (1, {})


def test_export_run_and_bench_use_the_engine(tensorrt, tmp_path):
    assert "Validated on this GPU" in run_cli("export", "--engine", "fp16")
    assert "Backend: tensorrt" in run_cli("run", "--demo", "--max-frames", 2)
    run_cli("bench", "--frames", 3, "--json", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    arrays, pinned, tiled = report["runs"]
    assert tiled["name"].endswith("with tiles")
    assert (arrays["backend"], arrays["precision"]) == ("tensorrt", "fp16")
    assert pinned["name"].endswith("pinned buffers")
    assert {"upload", "graph"} < set(arrays["stages"])
    assert arrays["gpu_stages"]["network"]["p50"] > 0 < len(arrays["layers_ms"])
