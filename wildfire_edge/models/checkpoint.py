"""Build networks, and save and load them as safetensors files with a manifest."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from wildfire_edge.core.architectures import (
    DEFAULT_INPUT_SIZES,
    Architecture,
    BFCNetOptions,
    LimNetOptions,
)
from wildfire_edge.core.atomic_write import write_files_atomically
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import MANIFEST_KEY, Manifest
from wildfire_edge.models.nano import BFCNetNano
from wildfire_edge.models.tiny import BFCNetTiny
from wildfire_edge.runtime.backends.base import NetworkFunction


def build_network(manifest: Manifest, *, pretrained: bool = False) -> nn.Module:
    """Build the manifest's architecture. `pretrained` downloads the encoder's weights."""
    if manifest.architecture == "bfcnet-nano":
        return BFCNetNano(takes_tir=manifest.cameras != ("rgb",))
    if manifest.architecture == "bfcnet-tiny":
        return BFCNetTiny(manifest.cameras, pretrained=pretrained)
    from wildfire_edge.models.bfcnet import BFCNet  # timm takes seconds to import
    from wildfire_edge.models.limnet import LimNet

    if manifest.architecture == "limnet":
        return LimNet(LimNetOptions.model_validate(manifest.options), pretrained=pretrained)
    return BFCNet(BFCNetOptions.model_validate(manifest.options), pretrained=pretrained)


def count_parameters_and_macs(manifest: Manifest) -> tuple[int, float]:
    """Return the parameter count and the multiply-accumulate count for one frame."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = build_network(manifest).eval()
        image = torch.zeros(1, 3, *manifest.input_size[::-1])
        network(image, image)
    return sum(
        parameter.numel() for parameter in network.parameters()
    ), counter.get_total_flops() / 2


def wrap_numpy_inference(network: nn.Module) -> NetworkFunction:
    """Wrap a network as a function from NumPy inputs to (height, width) logits."""
    device = next(network.parameters()).device

    @torch.no_grad()
    def infer(rgb: np.ndarray, tir: np.ndarray) -> np.ndarray:
        inputs = (torch.from_numpy(array).to(device) for array in (rgb, tir))
        return network(*inputs).fire[0, 0].float().cpu().numpy()

    return infer


def build_untrained_network(architecture: Architecture) -> tuple[nn.Module, Manifest]:
    """Build a network with seeded random weights, for benchmarks and export checks."""
    size = DEFAULT_INPUT_SIZES[architecture]
    manifest = Manifest(architecture=architecture, input_size=size, trained=False)
    if architecture == "limnet":
        manifest = manifest.replace(cameras=("rgb",), thermal_kinds=())
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = build_network(manifest).eval()
        # PyTorch's default initialization attenuates each layer until the output is constant,
        # which would pass any export parity check.
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, a=0.4)
    return network, manifest.replace(source_sha256=_hash_weights(network))


def _get_cpu_state_dict(network: nn.Module) -> dict[str, torch.Tensor]:
    return {name: value.cpu().contiguous() for name, value in network.state_dict().items()}


def _hash_weights(network: nn.Module) -> str:
    return hashlib.sha256(safetensors.torch.save(_get_cpu_state_dict(network))).hexdigest()


def save_checkpoint(path: Path, network: nn.Module, manifest: Manifest) -> Manifest:
    """Write a checkpoint atomically, and return the manifest with the weights' SHA-256."""
    hashed_manifest = manifest.replace(source_sha256=_hash_weights(network))
    metadata = {MANIFEST_KEY: hashed_manifest.model_dump_json()}
    write_files_atomically({path: safetensors.torch.save(_get_cpu_state_dict(network), metadata)})
    return hashed_manifest


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, ValueError, safetensors.SafetensorError) as error:
        raise WildfireError(
            f"Expected a checkpoint from wf-train; cannot load {path}: {str(error)[:300]}"
        ) from error


def read_checkpoint_manifest(path: Path) -> Manifest:
    """Read a checkpoint's manifest without loading its weights."""
    with _translate_read_errors(path), safetensors.safe_open(path, "pt") as file:
        return Manifest.parse((file.metadata() or {}).get(MANIFEST_KEY), path)


def load_checkpoint(path: Path) -> tuple[nn.Module, Manifest]:
    """Return the network in eval mode and its manifest. Raise WildfireError if invalid."""
    manifest = read_checkpoint_manifest(path)
    with _translate_read_errors(path):
        network, weights = build_network(manifest), safetensors.torch.load_file(path)
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise WildfireError(
            f"The weights in {path} do not match this release's {manifest.architecture}. Use the "
            "ONNX files that were exported from it, or train it again."
        ) from error
    return network.eval(), manifest.replace(source_sha256=_hash_weights(network))
