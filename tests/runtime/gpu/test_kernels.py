"""Compare the preprocessing kernels in frame.cu with OpenCV."""

import cv2
import numpy as np
import pytest

from tests.support.helpers import VIDEO_COLOR_FORMATS, make_decoded_frame
from wildfire_edge import FramePool, RawFrame
from wildfire_edge.core.manifest import Manifest
from wildfire_edge.core.rig import Rig
from wildfire_edge.cuda.driver import CudaDevice, CudaStream
from wildfire_edge.imaging.preprocess import InputTensors
from wildfire_edge.imaging.raw_frame import RAW_FORMATS
from wildfire_edge.runtime.backends.frame_kernels import FrameKernels, get_tensor_dtype
from wildfire_edge.runtime.input_validation import InputValidator
from wildfire_edge.simulation import Flight

CASES = [
    ((1920, 1080), (640, 512), "u2"),
    ((3840, 2160), (160, 120), "f4"),
    ((640, 512), (640, 512), "f4"),
    ((1001, 777), (1283, 1021), "u1"),
    ((720, 1280), (2000, 1500), "u2"),
    ((4000, 3000), None, None),
    (None, (80, 63), "u2"),
]


def create_frames(rgb_size, tir_size, dtype):
    rng = np.random.default_rng(0)
    rgb = rgb_size and rng.integers(0, 256, (*rgb_size[::-1], 3), np.uint8)
    max_value = {"u1": 255, "u2": 65535, "f4": 700, None: 0}[dtype]
    return rgb, tir_size and (max_value * rng.random(tir_size[::-1]) ** 4).astype(dtype)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 6e-4)])
@pytest.mark.parametrize("encoding", ["median", "terrain"])
def test_tensors_match_opencv_as_cameras_change(precision, tolerance, encoding):
    manifest = Manifest(
        architecture="bfcnet-nano",
        input_size=(640, 512),
        trained=True,
        precision=precision,
        normalisation={"thermal_encoding": encoding},
    )
    cases = [(Rig(), case) for case in CASES]
    cases.append((Flight(0).rig, ((1920, 1080), (320, 256), "f4")))
    expected = InputTensors.empty(manifest.input_size, manifest.normalisation)
    with (
        CudaDevice() as device,
        CudaStream() as stream,
        FrameKernels(device, stream, manifest) as kernels,
    ):
        for rig, case in cases:
            inputs = InputValidator(manifest, rig, None).validate(*create_frames(*case)).inputs
            expected.set_rgb(inputs.rgb, inputs.tables.rgb)
            expected.set_tir(inputs.thermal, inputs.tables.tir)
            kernels.upload(inputs)
            kernels.enqueue_preprocess()
            rgb, tir = (
                buffer.read(np.empty_like(expected.rgb, get_tensor_dtype(manifest)), stream)
                for buffer in kernels._tensors[:2]
            )
            # OpenCV rounds after each halving; the kernel rounds once.
            levels = max(1, inputs.tables.rgb.halvings if inputs.tables.rgb else 0)
            assert np.abs(rgb - expected.rgb).max() <= levels / 255 + tolerance, case
            assert np.abs(tir - expected.tir).max() <= tolerance, case


@pytest.mark.parametrize("is_jetson", [False, True])
def test_every_frame_layout_gives_the_same_tensor(gpu, is_jetson):
    """Raw, reversed, cropped and pooled frames, with a rig that uses only part of each."""
    if is_jetson and gpu is None:
        pytest.skip("needs the fake driver to simulate an integrated GPU")
    if gpu:
        gpu.integrated = is_jetson
    manifest = Manifest(architecture="bfcnet-nano", input_size=(160, 128), trained=True)
    rng, pool = np.random.default_rng(0), FramePool()
    tir = rng.uniform(0, 99, (64, 80)).astype(np.float32)
    rig = Rig(
        rgb={"resolution": (642, 362)},
        tir={"resolution": (80, 64)},
        tir_to_rgb=[[4, 0.2, 150], [-0.2, 4, 70], [0, 0, 1]],
    )
    wide = rng.integers(0, 256, (362, 700, 3), np.uint8)
    variants = []
    for copy in (np.copy, pool.copy):
        cropped = copy(wide)[:, 9:651]
        variants += [copy(cropped), cropped, cropped[..., ::-1], cropped[::-1]]
        content = copy(rng.integers(0, 256, 2600 * 362 * 3 // 2, np.uint8))
        variants += [RawFrame(content, code, (642, 362), 2600) for code in RAW_FORMATS]

    with (
        CudaDevice() as device,
        CudaStream() as stream,
        FrameKernels(device, stream, manifest) as kernels,
    ):

        def compute_tensors(rgb, thermal):
            kernels.start_upload(rgb)
            kernels.upload(InputValidator(manifest, rig, None).validate(rgb, thermal).inputs)
            kernels.enqueue_preprocess()
            empty = np.empty((2, 3, 128, 160), np.float32)
            return [b.read(e, stream) for b, e in zip(kernels._tensors, empty, strict=False)]

        actual = [compute_tensors(variant, pool.copy(tir)) for variant in variants]
        for variant, tensors in zip(variants, actual, strict=True):
            assert tensors[0].std() > 0.01
            assert np.array_equal(tensors, compute_tensors(variant[:].copy(), tir))


@pytest.mark.parametrize("color_metadata", VIDEO_COLOR_FORMATS)
def test_decoded_planes_match_ffmpeg_colors(color_metadata):
    pytest.importorskip("av")
    manifest = Manifest(architecture="bfcnet-nano", input_size=(96, 64), trained=True)
    frame = make_decoded_frame(
        create_frames((48, 32), None, None)[0].repeat(2, 0).repeat(2, 1), *color_metadata
    )
    with (
        CudaDevice() as device,
        CudaStream() as stream,
        FrameKernels(device, stream, manifest) as kernels,
    ):
        kernels.upload(InputValidator(manifest, Rig(), None).validate(frame, None).inputs)
        kernels.enqueue_preprocess()
        planes = kernels._tensors[0].read(np.empty((3, 64, 96), np.float32), stream)
    assert np.abs(planes * 255 - frame[:].transpose(2, 0, 1)).max() < 3.01


def test_rgb_is_reduced_by_area_average():
    manifest = Manifest(architecture="bfcnet-nano", input_size=(640, 512), trained=True)
    rgb, _ = create_frames((2560, 2048), None, None)
    with (
        CudaDevice() as device,
        CudaStream() as stream,
        FrameKernels(device, stream, manifest) as kernels,
    ):
        kernels.upload(InputValidator(manifest, Rig(), None).validate(rgb, None).inputs)
        kernels.enqueue_preprocess()
        planes = kernels._tensors[0].read(np.empty((3, 512, 640), np.float32), stream)
    expected = cv2.resize(rgb, (640, 512), interpolation=cv2.INTER_AREA).transpose(2, 0, 1)
    assert np.abs(planes * 255 - expected).max() < 1.01
