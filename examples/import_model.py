"""Import a segmentation_models.pytorch U-Net, and compare Segmenter's mask with PyTorch's.

pip install ".[train]" segmentation-models-pytorch
python examples/import_model.py     # writes unet/, for wf-run --model unet

A small U-Net, trained here for a few seconds on simulated frames, represents your model.
"""

import numpy as np
import segmentation_models_pytorch as smp
import torch

from wildfire_edge import Segmenter
from wildfire_edge.export import export_model
from wildfire_edge.simulation import Flight, SimulatedCamera

SIZE = (128, 96)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def render_frame(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a simulated RGB frame and its fire mask."""
    camera = SimulatedCamera(SIZE, 50)
    flight = Flight(seed, camera, camera, light="day")
    return flight.shoot_rgb(3).pixels, flight.shoot_tir(3).fire


def normalize_frames(frames: np.ndarray) -> torch.Tensor:
    """Convert (count, height, width, 3) RGB frames to the U-Net's input."""
    return torch.from_numpy((frames / 255 - MEAN) / STD).float().permute(0, 3, 1, 2)


def train_unet() -> torch.nn.Module:
    """Return a U-Net with one fire logit."""
    torch.manual_seed(0)
    unet = smp.Unet("resnet18", 2, encoder_weights=None, decoder_channels=(16, 16))
    torch.nn.init.constant_(unet.segmentation_head[0].bias, -4)  # Fire pixels are rare.
    frames, masks = map(np.stack, zip(*map(render_frame, (2, 9)), strict=True))
    images, targets = normalize_frames(frames), torch.from_numpy(masks).float()
    optimizer = torch.optim.Adam(unet.parameters(), 0.02)
    compute_loss = torch.nn.BCEWithLogitsLoss(pos_weight=torch.tensor(20.0))
    for _ in range(25):
        optimizer.zero_grad()
        compute_loss(unet(images)[:, 0], targets).backward()
        optimizer.step()
    # After so few steps, the batch normalization statistics have not converged.
    torch.optim.swa_utils.update_bn([images], unet)
    return unet.eval()


def main() -> None:
    """Run the example."""
    unet = train_unet()
    export_model(unet, "unet", cameras="rgb", mean=MEAN, std=STD, size=SIZE)

    rgb, _ = render_frame(9)
    with Segmenter("unet") as segmenter:
        result = segmenter(rgb)
    with torch.no_grad():
        expected = unet(normalize_frames(rgb[None]))[0, 0].numpy() > 0
    print(f"{result.state}: {result.summary()}")
    print(
        f"IoU with PyTorch: {(result.mask & expected).sum() / (result.mask | expected).sum():.4f}"
    )


if __name__ == "__main__":
    main()
