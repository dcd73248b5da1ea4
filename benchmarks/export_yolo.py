"""Export YOLO26n-sem with random weights, as the ONNX files that benchmarks/speed.py times.

    python3 -m venv yolo-env && yolo-env/bin/pip install ultralytics onnxscript
    yolo-env/bin/python benchmarks/export_yolo.py OUTPUT_DIRECTORY

`ultralytics` is AGPL and therefore never a dependency: install it in a separate environment.
"""

import sys
from pathlib import Path

import torch
from ultralytics.nn.tasks import SemanticSegmentationModel

WIDTH, HEIGHT = 640, 512

if __name__ == "__main__":
    (output_directory,) = map(Path, sys.argv[1:])
    output_directory.mkdir(parents=True, exist_ok=True)
    # Four channels (RGB and thermal) and one class. The logits stay at stride 8, which is cheapest.
    network = SemanticSegmentationModel("yolo26n-sem.yaml", ch=4, nc=1, verbose=False).eval().fuse()
    for precision, dtype in (("fp32", torch.float32), ("fp16", torch.float16)):
        torch.onnx.export(
            network.to(dtype),
            (torch.zeros(1, 4, HEIGHT, WIDTH, dtype=dtype),),
            output_directory / f"yolo26n-sem.{precision}.onnx",
            external_data=False,
            verbose=False,
        )
