"""Save and load the state needed to resume a run exactly. Uses safetensors, never pickle."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import nn
from torch.optim import Optimizer

from wildfire_edge.core.atomic_write import write_files_atomically
from wildfire_edge.core.errors import WildfireError


def save_state(
    path: Path, network: nn.Module, optimizer: Optimizer, progress: dict[str, Any]
) -> None:
    """Atomically write the weights, the optimizer state and the JSON-serializable `progress`."""
    state = optimizer.state_dict()
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    for index, moments in state["state"].items():
        tensors |= {f"{index}/{name}": value for name, value in moments.items()}
    metadata = {"notes": json.dumps(progress), "groups": json.dumps(state["param_groups"])}
    cpu_tensors = {name: value.cpu().contiguous() for name, value in tensors.items()}
    write_files_atomically({path: safetensors.torch.save(cpu_tensors, metadata)})


def load_state(path: Path, network: nn.Module, optimizer: Optimizer) -> dict[str, Any]:
    """Restore the network and the optimizer in place, and return the saved `progress`."""
    tensors_by_prefix: dict[str, dict] = defaultdict(dict)
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata()
        for key, value in safetensors.torch.load_file(path).items():
            prefix, name = key.split("/", 1)
            tensors_by_prefix[prefix][name] = value
        network.load_state_dict(tensors_by_prefix.pop("network"))
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise WildfireError(
            f"Cannot resume from {path}: {str(error)[:200]}. Choose another `output_directory`, "
            "and set `init` to this run's checkpoint."
        ) from error
    parameters, moments = list(network.parameters()), {}
    for prefix, values in tensors_by_prefix.items():
        parameter = parameters[int(prefix)]
        # Fused optimizers need each moment in the same memory format as its parameter.
        moments[int(prefix)] = {
            name: parameter.detach().clone().copy_(value)
            if value.shape == parameter.shape
            else value
            for name, value in values.items()
        }
    optimizer.load_state_dict({"state": moments, "param_groups": json.loads(metadata["groups"])})
    return json.loads(metadata["notes"])
