"""Set up the devices and processes for single-process or torchrun training."""

import logging
import os
from collections.abc import Callable
from datetime import timedelta
from typing import TypeVar

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning_fabric.strategies import DDPStrategy

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.train.settings import TrainingSettings

ResultT = TypeVar("ResultT")

_PRECISIONS = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}
_COLLECTIVE_TIMEOUT = timedelta(hours=4)  # other ranks wait while rank 0 audits the dataset


def launch_fabric(settings: TrainingSettings) -> Fabric:
    """Launch Fabric on the GPU if there is one, else the CPU.

    Raise WildfireError if the precision or a batch size is not possible with these devices.
    """
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
    world_size, local_world_size = (
        int(os.environ.get(name, 1)) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE")
    )
    has_gpu, precision = torch.cuda.is_available(), settings.precision
    if precision == "auto":
        has_bf16 = has_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        precision = "bf16" if has_bf16 else "fp16" if has_gpu else "fp32"
    if precision == "fp16" and not has_gpu:
        raise WildfireError("FP16 training needs a GPU. Use precision=auto or bf16.")
    for batch_size in (settings.batch_size, settings.unlabelled_batch_size):
        if batch_size % world_size or batch_size < 2 * world_size:
            raise WildfireError(
                f"A batch size of {batch_size} cannot be split across {world_size} processes: "
                "each needs the same number of frames, and at least 2. Change batch_size or "
                "unlabelled_batch_size."
            )
    torch.backends.cudnn.benchmark = True  # every step has the same shapes
    fabric = Fabric(
        accelerator="cuda" if has_gpu else "cpu",
        strategy=DDPStrategy(timeout=_COLLECTIVE_TIMEOUT) if world_size > 1 else "auto",
        devices=local_world_size,
        num_nodes=world_size // local_world_size,
        precision=_PRECISIONS[precision],  # type: ignore[arg-type]
        plugins=TorchElasticEnvironment() if world_size > 1 else LightningEnvironment(),
    )
    fabric.launch()
    return fabric


def run_on_rank_zero(fabric: Fabric, function: Callable[[], ResultT]) -> ResultT:
    """Call `function` on rank 0, and broadcast its result or WildfireError to all ranks."""
    result_or_error: ResultT | WildfireError | None = None
    if fabric.is_global_zero:
        try:
            result_or_error = function()
        except WildfireError as error:
            result_or_error = WildfireError(str(error))
    result_or_error = fabric.broadcast(result_or_error)
    if isinstance(result_or_error, WildfireError):
        raise result_or_error
    return result_or_error  # type: ignore[return-value]
