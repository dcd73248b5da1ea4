"""The teacher: a small decoder on frozen DINOv2 features, which labels the wildfire photos."""

import cv2
import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from scripts.bundled.canvas import dilate_mask, encode_label
from scripts.bundled.source_images import find_flame_colors
from wildfire_edge.models.layers import FIRE_PRIOR_LOGIT, build_conv_bn_relu, upsample

_ENCODER = "vit_small_patch14_dinov2.lvd142m"
_BLOCK_INDICES = [5, 8, 11]
_LONG_SIDE = 352
_MIN_FRONT_PIXELS = 50  # A smaller bright spot may be a lamp.
_MIN_FIRE_PROBABILITY, _MAX_BACKGROUND_PROBABILITY = 0.5, 0.12


class Teacher(nn.Module):
    """DINOv2 tokens classify regions, and a shallow convolutional stem refines their outline."""

    def __init__(self) -> None:
        super().__init__()
        self.vit = timm.create_model(_ENCODER, pretrained=True, dynamic_img_size=True)
        self.vit.requires_grad_(False)
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(self.vit.pretrained_cfg[name]).view(3, 1, 1))
        self.projection = nn.Sequential(
            nn.Dropout2d(0.2),
            build_conv_bn_relu(len(_BLOCK_INDICES) * self.vit.embed_dim, 48, 1),
            build_conv_bn_relu(48, 16),
        )
        self.stem = nn.Sequential(build_conv_bn_relu(3, 16, stride=2), nn.Conv2d(16, 16, 1))
        self.head = nn.Sequential(build_conv_bn_relu(16, 16), nn.Conv2d(16, 1, 1))
        self.head.get_parameter("1.bias").data.fill_(FIRE_PRIOR_LOGIT)

    @torch.no_grad()
    def compute_features(self, rgb: Tensor) -> Tensor:
        """Map (batch, 3, height, width) RGB from 0 to 1 to DINOv2 tokens at stride 16."""
        size = [side // 16 * 14 for side in rgb.shape[2:]]  # Its patches are 14 pixels wide.
        rgb = (functional.interpolate(rgb, size, mode="bilinear") - self.mean) / self.std
        tokens = self.vit.forward_intermediates(
            rgb, _BLOCK_INDICES, norm=True, intermediates_only=True
        )
        return torch.cat(tokens, 1)

    def forward(self, rgb: Tensor, features: Tensor) -> Tensor:
        """Return (batch, 1, height, width) fire logits for `rgb` and its `compute_features`."""
        semantics = functional.interpolate(self.projection(features), None, 8.0, "bilinear")
        return upsample(self.head(semantics + 0.5 * self.stem(rgb - 0.5)))

    @torch.no_grad()
    def predict_probabilities(self, rgb: np.ndarray) -> np.ndarray:
        """Return the (height, width) fire probability of a uint8 image."""
        image = torch.tensor(rgb, device=self.mean.device).permute(2, 0, 1)[None] / 255
        size = [max(1, round(_LONG_SIDE * side / max(rgb.shape) / 16)) * 16 for side in rgb.shape]
        image = functional.interpolate(image, size[:2], mode="bilinear", antialias=True)
        probabilities = self(image, self.compute_features(image)).sigmoid()
        return cv2.resize(probabilities[0, 0].cpu().numpy(), rgb.shape[1::-1])

    def label_wildfire(self, rgb: np.ndarray) -> np.ndarray:
        """Label a photo that is known to show fire.

        Uncertain pixels are ignored, and so are bright flame colors that the teacher rejects,
        since a missed flame would be learned as background.
        """
        probabilities = self.predict_probabilities(rgb)
        is_bright = find_flame_colors(rgb) & (rgb[..., 0] > 215)
        is_uncertain = cv2.blur(probabilities, (3, 3)) > _MAX_BACKGROUND_PROBABILITY
        ignore = is_uncertain | dilate_mask(is_bright, 1)
        return refine_label(rgb, probabilities > _MIN_FIRE_PROBABILITY, ignore)

    def detect_flames(self, rgb: np.ndarray) -> bool:
        """Return whether the teacher confidently finds fire in a photo that should have none."""
        return bool((self.predict_probabilities(rgb) > 0.9).sum() >= 30)


def refine_label(rgb: np.ndarray, fire: np.ndarray, ignore: np.ndarray) -> np.ndarray:
    """Correct the teacher's two systematic errors on a photo that is known to show fire.

    It marks smooth, glowing smoke, which is then ignored. It misses distant fronts and flames
    between trees, which are flame-colored and much brighter than their surroundings.
    """
    red, green = rgb[..., 0], rgb[..., 1].astype(np.float32)
    texture = cv2.GaussianBlur(abs(green - cv2.GaussianBlur(green, (0, 0), 2)), (0, 0), 3)
    is_flame_like = (red > 150) & ((texture > 3.5) | (green > 190))
    is_warm = find_flame_colors(rgb)
    is_core = (red > 225) & (green - cv2.GaussianBlur(green, (0, 0), 8) > 25)
    is_core &= is_warm | (dilate_mask(is_warm, 2) & (rgb[..., 2] < red))
    is_core &= cv2.blur((is_warm & is_core).astype(np.float32), (9, 9)) > 0.08
    bright = is_core | (dilate_mask(is_core, 1) & is_warm)
    _, components, stats, _ = cv2.connectedComponentsWithStats(bright.view(np.uint8))
    is_front = bright & (stats[components, cv2.CC_STAT_AREA] >= _MIN_FRONT_PIXELS)
    return encode_label((fire & is_flame_like) | is_front, ignore | fire | dilate_mask(bright, 2))
