"""Prepare the bundled model and one input for Triton, trtexec and Polygraphy, and run it alone.

pip install ".[export]"
python examples/other_tools.py     # writes deploy/

docs/other-tools.md has the commands that use these files.
"""

from pathlib import Path

import onnxruntime

from wildfire_edge import Segmenter
from wildfire_edge.export import export_model, preprocess_pair
from wildfire_edge.simulation import Flight


def main() -> None:
    """Run the example."""
    directory = Path("deploy")
    fp32_path, fp16_path, *_ = export_model(
        None, directory, clm="standard", triton=directory / "triton"
    )
    flight = Flight(seed=11, light="day")
    rgb, tir = flight.shoot_rgb(2.0).pixels, flight.shoot_tir(2.0).celsius

    # trtexec reads raw bytes in the model's own dtype.
    fp16_inputs = preprocess_pair(rgb, tir, model=fp16_path, rig=flight.rig)
    for name, tensor in fp16_inputs.tensors.items():
        tensor.tofile(directory / f"{name}.bin")

    # Run the file that Triton serves, with no code of this package between tensors and logits.
    inputs = preprocess_pair(rgb, tir, model=fp32_path, rig=flight.rig)
    session = onnxruntime.InferenceSession(directory / "triton/wildfire/1/model.onnx")
    (logits,) = session.run(["logits"], inputs.tensors)
    mask = (logits[0, 0] > 0) & inputs.seen
    print(f"ONNX Runtime: {mask.sum()} fire pixels; {inputs.seen.mean():.0%} of the grid seen")

    with Segmenter(fp32_path, backend="cpu", rig=flight.rig) as segmenter:
        differences = segmenter(rgb, tir).mask != mask
    print(f"Segmenter's mask differs in {differences.sum()} pixels")


if __name__ == "__main__":
    main()
