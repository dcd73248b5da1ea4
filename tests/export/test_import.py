"""Importing third-party ONNX graphs: input layouts, output types, metadata and rejections."""

import cv2
import numpy as np
import onnxruntime
import pytest

from tests.support.helpers import BUNDLED_ONNX, compute_iou, run_cli
from tests.support.onnx_models import (
    IMAGENET,
    SIZE,
    compute_mask,
    normalize_rgb,
    render_pair,
    write_onnx,
    write_red_detector,
)
from wildfire_edge import Flag, Segmenter, WildfireError
from wildfire_edge.export import export_model
from wildfire_edge.runtime.model_store import read_onnx_manifest

RGB_OPTIONS = {"cameras": "rgb", **IMAGENET}
RGB_INPUT = "(float[1,3,64,96] x)"


@pytest.fixture
def source_path(tmp_path):
    return tmp_path / "source.onnx"


def import_model(source_path, **options):
    """Import `source_path`, and return the FP32 and FP16 files."""
    fp32_path, fp16_path = export_model(
        source_path, source_path.parent / "out", overwrite=True, **options
    )
    return fp32_path, fp16_path


def run_source_model(source_path, **inputs):
    return onnxruntime.InferenceSession(source_path).run(None, inputs)[0]


def assert_masks_match(paths, expected, rgb=None, tir=None):
    assert 50 < expected.sum() < expected.size - 50
    for path in paths:
        assert compute_iou(compute_mask(path, rgb, tir), expected) >= 0.99, path.name


@pytest.mark.parametrize("tir_input", ["agc", "celsius:-20:300"])
@pytest.mark.parametrize(
    ("channels", "options"),
    [
        ("t", {"cameras": "tir"}),
        ("ttt", {"cameras": "tir"}),
        ("rgbt", {"cameras": "both"}),
        ("t,rgb", {"cameras": "both"}),
        ("tbgr", {"channels": "tbgr"}),
        ("bgr,ttt", {"channels": "BGR, TTT"}),
    ],
)
def test_thermal_model_receives_its_training_inputs(source_path, channels, options, tir_input):
    rgb, celsius = render_pair()
    agc_image = np.uint8(np.clip(celsius * 2, 0, 255))
    tir, value = (agc_image, agc_image / 255)
    if tir_input != "agc":
        tir, value = celsius, np.clip((celsius + 20) / 320, 0, 1)
    planes = dict(zip("rgb", normalize_rgb(rgb)[0], strict=True), t=(value - 0.3) / 0.2)
    inputs = {
        f"x{index}": np.float32([[planes[name] for name in names]])
        for index, names in enumerate(channels.split(","))
    }
    signature = ", ".join(f"float[1,{x.shape[1]},64,96] {name}" for name, x in inputs.items())
    count = len(channels.replace(",", ""))
    write_onnx(
        source_path,
        f"({signature}) => (float[1,1,64,96] y)",
        f"x = Concat<axis=1>({', '.join(inputs)}) y = Conv(x, w)",
        weights={"w": np.float32([2, -1, 0.5, 1.5, -0.7, 1][:count]).reshape(1, -1, 1, 1)},
    )
    has_rgb = "r" in channels
    mean, std = ((*IMAGENET[key] * has_rgb, value) for key, value in (("mean", 0.3), ("std", 0.2)))
    paths = import_model(source_path, mean=mean, std=std, tir_input=tir_input, **options)
    assert_masks_match(
        paths, run_source_model(source_path, **inputs)[0, 0] > 0, rgb if has_rgb else None, tir
    )

    with Segmenter(paths[0], backend="cpu") as segmenter:
        with pytest.raises(WildfireError, match="trained on thermal of kind"):
            segmenter(rgb, celsius if tir_input == "agc" else agc_image)
        segmenter(rgb, tir)
        result = segmenter(rgb, None)
    assert result.state == "blind"
    assert Flag.MODEL_NEEDS_CAMERA in result.flags


@pytest.mark.parametrize("stride", [1, 4])
@pytest.mark.parametrize(
    ("class_count", "tail", "options", "compute_expected_mask"),
    [
        (1, "y = Identity(s)", {}, lambda scores: scores[0] > 0),
        (1, "y = Sigmoid(s)", {}, lambda scores: scores[0] > 0.5),
        (
            1,
            "z = Sigmoid(s) y = Mul(z, z)",
            {"output_type": "probabilities"},
            lambda scores: scores[0] > 0.5,
        ),
        (2, "y = Softmax<axis=1>(s)", {"fire_classes": 1}, lambda scores: scores[1] > 0.5),
        (
            3,
            "y = LogSoftmax<axis=1>(s)",
            {"fire_classes": "0"},
            lambda scores: scores.argmax(0) == 0,
        ),
        (4, "y = Identity(s)", {"fire_classes": [0, 2]}, lambda scores: scores.argmax(0) % 2 == 0),
        (2, "y = Sigmoid(s)", {"fire_classes": "0,1"}, lambda scores: scores.max(0) > 0.5),
        (
            2,
            "y = Identity(s)",
            {"fire_classes": 0, "output_type": "multilabel-logits"},
            lambda scores: scores[0] > 0,
        ),
    ],
)
def test_output_gives_source_mask(
    source_path, class_count, tail, options, compute_expected_mask, stride
):
    rgb, _ = render_pair()
    filters = np.float32([[4, 0, -4], [-1, 0, 0], [0, 2, -3], [0, -2, 1]])[:class_count]
    write_onnx(
        source_path,
        "(float[N,3,H,W] x) => (float[N,C,A,B] y)",
        f"s = Conv<strides=[{stride},{stride}]>(x, w) {tail}",
        weights={"w": filters[..., None, None]},
    )
    paths = import_model(source_path, size=SIZE, **RGB_OPTIONS, **options)
    scores = np.stack(
        [
            cv2.resize(plane, SIZE)
            for plane in run_source_model(source_path, x=normalize_rgb(rgb))[0]
        ]
    )
    assert_masks_match(paths, compute_expected_mask(scores), rgb)


def test_channels_last_uint8_model_with_argmax_and_old_opset(source_path):
    rgb, _ = render_pair((90, 50))
    write_onnx(
        source_path,
        "(uint8[1,50,90,3] x) => (int64[1,50,90] y)",
        "t = Transpose<perm=[0,3,1,2]>(x) f = Cast<to=1>(t) s = Conv(f, w) "
        "u = Transpose<perm=[0,2,3,1]>(s) y = ArgMax<axis=3, keepdims=0>(u)",
        weights={"w": np.float32([[0, 0.01, 0.0063], [0.0123, 0, 0]])[..., None, None]},
        opset=11,
    )
    paths = import_model(source_path, cameras="rgb", fire_classes=1)
    assert_masks_match(paths, run_source_model(source_path, x=rgb[None])[0] == 1, rgb)


def test_argmax_after_sigmoid_keeps_classes_exclusive(source_path):
    write_onnx(
        source_path, f"{RGB_INPUT} => (int64[1,1,64,96] y)", "p = Sigmoid(x) y = ArgMax<axis=1>(p)"
    )
    rgb, _ = render_pair()
    paths = import_model(source_path, **RGB_OPTIONS, fire_classes=0)
    assert_masks_match(
        paths[:1], run_source_model(source_path, x=normalize_rgb(rgb))[0, 0] == 0, rgb
    )


def test_fp16_variant_converts_casts_to_float(source_path):
    write_onnx(
        source_path,
        f"{RGB_INPUT} => (float[1,1,64,96] y)",
        "b = Less(x, limit) f = Cast<to=1>(b) m = Mul(x, f) y = Conv(m, w)",
        weights={"w": np.float32([4, 0, -4]).reshape(1, 3, 1, 1), "limit": np.float32(9)},
    )
    rgb, _ = render_pair()
    expected = run_source_model(source_path, x=normalize_rgb(rgb))[0, 0] > 0
    assert_masks_match(import_model(source_path, **RGB_OPTIONS), expected, rgb)


@pytest.mark.parametrize(
    ("metadata", "options", "expected"),
    [
        (
            {"cameras": "rgb", "channels": "3", "mean": "[0.1, 0.2, 0.3]", "std": "0.5"},
            {},
            ("rgb", "0.1,0.2,0.3", "0.5,0.5,0.5"),
        ),
        (
            {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "Normalized_1_1"},
            {},
            ("bgr", "0.5,0.5,0.5", "0.5,0.5,0.5"),
        ),
        (
            {"channels": "bgr", "mean": "124", "std": "1"},
            {"mean": "1/4"},
            ("bgr", "0.25,0.25,0.25", "1,1,1"),
        ),
    ],
)
def test_metadata_supplies_options_that_are_not_given(source_path, metadata, options, expected):
    write_red_detector(source_path, metadata=metadata)
    settings = read_onnx_manifest(import_model(source_path, size=SIZE, **options)[0]).options
    assert (settings["channels"], settings["mean"], settings["std"]) == expected


@pytest.mark.parametrize(
    "names", ['["sky", "smoke", "Fire"]', '{"2": "flame", "0": "a", "1": "b"}', "sky, smoke, fire"]
)
def test_class_names_in_metadata_select_fire(source_path, names):
    signature = f"{RGB_INPUT} => (float[1,3,64,96] y)"
    write_onnx(source_path, signature, "y = Neg(x)", metadata={"class_names": names})
    assert (
        read_onnx_manifest(import_model(source_path, **RGB_OPTIONS)[0]).options["fire_classes"]
        == "2"
    )


@pytest.mark.parametrize(
    ("metadata", "options", "message"),
    [
        ({}, {}, "pass `cameras` .* and `mean` and `std`"),
        ({}, {"cameras": "rgb", "mean": 0}, "pass `mean` and `std`"),
        ({}, {"cameras": "tir", "mean": 0, "std": 1}, "pass `tir_input`"),
        ({}, {**RGB_OPTIONS, "cameras": "both", "tir_input": "agc"}, "'x' with 3 channels"),
        ({}, {**RGB_OPTIONS, "channels": "ttt", "tir_input": "agc"}, "contradicts"),
        ({}, {**RGB_OPTIONS, "channels": "rbg"}, "Invalid `channels` 'rbg'"),
        ({}, {**RGB_OPTIONS, "mean": "123.7,116.3,103.5"}, "divide 8-bit levels by 255"),
        ({}, {**RGB_OPTIONS, "mean": "0,485,0,456,0,406"}, "Invalid `mean`"),
        ({}, {**RGB_OPTIONS, "mean": "nan"}, "Invalid `mean`"),
        ({}, {**RGB_OPTIONS, "std": 0}, "above 0"),
        ({}, {**RGB_OPTIONS, "std": (1, 1)}, "`std` needs the values R,G,B"),
        ({}, {**RGB_OPTIONS, "tir_input": "counts"}, "raw counts"),
        ({}, {**RGB_OPTIONS, "tir_input": "agc"}, "needs a thermal channel"),
        ({}, {**RGB_OPTIONS, "fire_classes": 1}, "among 0 to 0; got 1"),
        ({}, {**RGB_OPTIONS, "output_type": "probabilities"}, "does not fit outputs from -"),
        ({}, {**RGB_OPTIONS, "output_name": "z"}, r"outputs \(y\), got z"),
        ({}, {**RGB_OPTIONS, "size": (4096, 64)}, "from 32 to 2048"),
        ({"labels": "smoke"}, RGB_OPTIONS, r"classes 0 \(smoke\)"),
        ({"mean": "124,116,104"}, {}, "`mean` .* in the file's metadata"),
        ({"channels": "bgr", "mean": "0.4,0.45,0.5", "std": "1"}, {}, "`mean` in R,G,B order"),
    ],
)
def test_incomplete_or_invalid_options_are_rejected(source_path, store, metadata, options, message):
    with pytest.raises(WildfireError, match=message):
        export_model(
            write_red_detector(source_path, metadata=metadata), **{"size": SIZE, **options}
        )
    assert not list(store.iterdir())


@pytest.mark.parametrize(
    ("signature", "body", "options", "message"),
    [
        ("(float[8,3,64,96] x)", "y = Neg(x)", {}, "batch size of 1"),
        ("(float16[1,3,64,96] x)", "y = Neg(x)", {}, "got FLOAT16"),
        ("(float[1] a, float[1] b, float[1] x)", "y = Neg(x)", {}, "one or two image inputs"),
        (RGB_INPUT, "y = Neg(x)", {"size": (64, 64)}, "fixed at 96x64"),
        (RGB_INPUT, "y = Neg(x)", {}, "classes 0 to 2. Pass .* `fire_classes`"),
        (RGB_INPUT, "y = Neg(x)", {"fire_classes": "0,1,2"}, "every pixel would be fire"),
        (RGB_INPUT, "y = Relu(x)", {"fire_classes": 0}, "may be logits or probabilities"),
        (RGB_INPUT, "y = Sigmoid(x)", {"output_type": "logits"}, "ends in Sigmoid"),
        (RGB_INPUT, "y = Log(x)", {}, "NaN"),
        (RGB_INPUT, "y = GlobalAveragePool(x)", {}, "not classifiers"),
        (RGB_INPUT, "y = MaxPool<kernel_shape=[9,9]>(x)", {}, "crop their output"),
        (RGB_INPUT, "y = acme.Deform(x)", {}, "outside the ONNX standard: acme.Deform"),
        (RGB_INPUT, "y, s, z = DynamicQuantizeLinear(x)", {}, "already quantized"),
        (RGB_INPUT, "y = MatMul(x, x)", {}, r"does not run on .* \(1, 3, 64, 96\)"),
        (RGB_INPUT, "y = Greater(x, x)", {}, "float32 class scores, got bool"),
        (
            RGB_INPUT,
            "m = ReduceMax<keepdims=0>(x) c = Cast<to=9>(m) y = If(c) <then_branch = a () => "
            "(float[1,3,64,96] p) {p = Neg(x)}, else_branch = b () => (float[1,3,64,96] q) "
            "{q = Abs(x)}>",
            {},
            r"control flow \(If\)",
        ),
    ],
)
def test_unsupported_model_is_rejected_with_reason(source_path, signature, body, options, message):
    write_onnx(source_path, f"{signature} => (float[N,C,H,W] y)", body)
    with pytest.raises(WildfireError, match=message):
        export_model(source_path, **RGB_OPTIONS, **options)


def test_import_with_other_options_is_another_model(source_path):
    write_red_detector(source_path)
    directories = [
        export_model(source_path, size=SIZE, **{**RGB_OPTIONS, **changes})[0].parent
        for changes in ({}, {}, {"mean": 0.5}, {"channels": "bgr"})
    ]
    assert directories[0] == directories[1]
    assert len(set(directories)) == 3


def test_commands_name_the_import_options(source_path):
    write_red_detector(source_path)
    assert "--mean and --std" in run_cli("export", source_path, exit_code=1)
    assert f"wf-export {source_path}" in run_cli(
        "run", "--demo", "--model", source_path, exit_code=1
    )
    assert "--mean applies only" in run_cli("export", BUNDLED_ONNX, "--mean", 0, exit_code=1)


@pytest.mark.parametrize(
    ("mean", "warning", "expected"),
    [("1,0,0", "detects none", False), ("0,0,1", "marks 100%", True)],
)
def test_implausible_masks_log_warning(source_path, mean, warning, expected):
    """The output directory also holds the source file, which Segmenter must ignore."""
    options = f"--cameras rgb --mean {mean} --std 1 --size 96x64 --out"
    assert warning in run_cli(
        "export", write_red_detector(source_path), *options.split(), source_path.parent
    )
    assert (compute_mask(source_path.parent, render_pair()[0]) == expected).all()


def test_pickle_is_rejected_without_loading(tmp_path):
    (source_path := tmp_path / "unet.pth").write_bytes(b"")
    assert "never loaded" in run_cli("export", source_path, "--cameras", "rgb", exit_code=1)
