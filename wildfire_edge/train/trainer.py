"""The resumable training loop for supervised, semi-supervised and distillation runs."""

import logging
import math
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from lightning_fabric import Fabric
from torch import nn

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Manifest
from wildfire_edge.core.progress import ProgressCallback, ignore_progress
from wildfire_edge.core.threads import count_usable_cores
from wildfire_edge.evaluation.predictors import NetworkPredictor
from wildfire_edge.models.checkpoint import (
    build_network,
    load_checkpoint,
    save_checkpoint,
    wrap_numpy_inference,
)
from wildfire_edge.models.tiny import BFCNetTiny
from wildfire_edge.runtime.model_store import CHECKPOINT_SUFFIX
from wildfire_edge.train.batches import BatchDataset, BatchSource
from wildfire_edge.train.cache import fill_cache
from wildfire_edge.train.crop_sampling import create_network_mask_predictor, predict_baseline_mask
from wildfire_edge.train.distillation import Teacher
from wildfire_edge.train.distributed import launch_fabric, run_on_rank_zero
from wildfire_edge.train.metrics_logger import MetricsLogger
from wildfire_edge.train.objective import TrainingObjective
from wildfire_edge.train.optimizers import compute_learning_rate, create_optimizer
from wildfire_edge.train.plan import TrainingPlan, build_plan
from wildfire_edge.train.replay import (
    decay_toward_initial,
    freeze_batch_norms,
    freeze_context_encoder,
)
from wildfire_edge.train.run_directory import RunDirectory
from wildfire_edge.train.settings import AugmentationSettings, TrainingSettings
from wildfire_edge.train.training_state import load_state, save_state

log = logging.getLogger(__name__)

_VALIDATIONS_PER_RUN = 10
_MIN_VALIDATION_INTERVAL = 50
_MAX_LOG_INTERVAL = 100
_REPLAY_AUGMENTATION = AugmentationSettings(colour=0.5, degrade=0.2, drop_tir=0.4)


def train_model(
    settings: TrainingSettings,
    output_directory: Path,
    track_progress: ProgressCallback = ignore_progress,
    *,
    require_held_out: bool = False,
) -> Path:
    """Train a model in `output_directory`, or resume the run there, and return the checkpoint path.

    Raise WildfireError for unusable data or settings, or if the loss diverges.
    """
    fabric, run_directory = launch_fabric(settings), RunDirectory(output_directory)
    track_progress = track_progress if fabric.is_global_zero else ignore_progress
    initial = load_checkpoint(settings.init) if settings.init else None
    if initial:
        settings = settings.adopt_architecture(initial[1])
    teacher = None
    if settings.teacher:
        network, teacher_manifest = load_checkpoint(settings.teacher)
        teacher = Teacher(wrap_numpy_inference(network.to(fabric.device)), teacher_manifest)

    def prepare_run() -> TrainingPlan:
        with run_directory.claim(settings):
            plan = build_plan(
                settings, output_directory, initial[1] if initial else None, track_progress
            )
            if teacher:
                teacher.validate_cameras(plan.unlabelled or plan.labelled)
            if require_held_out and not plan.held_out:
                raise WildfireError(
                    "No labelled frame is held out. Add labels, or set `validation`."
                )
            run_directory.write_split(plan)
            return plan

    plan = run_on_rank_zero(fabric, prepare_run)
    torch.manual_seed(settings.seed)
    with fabric.rank_zero_first(local=True):  # one download for each machine
        pretrained = settings.pretrained and not run_directory.state_path.exists()
        network = build_network(plan.manifest, pretrained=pretrained and not initial).eval()
    if initial:
        network.load_state_dict(initial[0].state_dict())

    shard = slice(fabric.global_rank, None, fabric.world_size)
    predict_mask = None
    if settings.augment.crops_on_mistakes:
        predict_mask = (
            create_network_mask_predictor(network.to(fabric.device), plan.manifest)
            if initial
            else predict_baseline_mask
        )
    examples = plan.labelled + plan.unlabelled + plan.replay
    fill_cache(
        run_directory.scratch_directory,
        examples,
        shard,
        plan.manifest,
        teacher,
        track_progress,
        predict_mask,
    )
    teacher = None  # free the teacher's GPU memory
    fabric.barrier()
    trainer = Trainer(fabric, settings, plan, run_directory, network, initial)
    try:
        trainer.run_steps(track_progress)
    except torch.OutOfMemoryError as error:
        raise WildfireError(
            "The GPU ran out of memory. Lower `batch_size`, unlabelled_batch_size or `crop`."
        ) from error
    run_on_rank_zero(fabric, lambda: trainer.finish(track_progress))
    # Gloo can abort a process that exits while its threads still hold a broadcast's tensors.
    fabric.barrier()
    return trainer.checkpoint


class Trainer:
    """The network, optimizer and step count of a run in one process."""

    def __init__(
        self,
        fabric: Fabric,
        settings: TrainingSettings,
        plan: TrainingPlan,
        run_directory: RunDirectory,
        network: nn.Module,
        initial: tuple[nn.Module, Manifest] | None,
    ) -> None:
        """`initial` is the model that is being fine-tuned, as `load_checkpoint` returns it."""
        self._fabric, self._settings, self._plan = fabric, settings, plan
        self._run_directory = run_directory
        self.checkpoint = run_directory.path / f"{plan.manifest.architecture}{CHECKPOINT_SUFFIX}"
        if fabric.world_size > 1 and fabric.device.type == "cuda":
            # torch's convert_sync_batchnorm drops the activations of timm's norm layers.
            from timm.layers import convert_sync_batchnorm

            network = convert_sync_batchnorm(network)
        self._network = network.to(fabric.device).to(memory_format=torch.channels_last)
        self._initial_network = initial[0].to(fabric.device) if initial else None
        self._set_train_mode()
        if plan.replay:
            freeze_context_encoder(self._network)
        self._initial_manifest = initial[1] if initial else None
        self._optimizer = create_optimizer(
            self._network,
            settings.optimiser,
            scales_loss=fabric.strategy.precision.precision == "16-mixed",
        )
        self._step, self._seconds = 0, 0.0
        if run_directory.state_path.exists():
            metadata = load_state(run_directory.state_path, self._network, self._optimizer)
            self._step, self._seconds = metadata["step"], metadata["seconds"]
            fabric.strategy.precision.load_state_dict(metadata["loss_scaler"])
            log.info("Resuming from step %d.", self._step)
        self._metrics_logger = (
            MetricsLogger(run_directory.path, self._step) if fabric.is_global_zero else None
        )

    def run_steps(self, track_progress: ProgressCallback) -> None:
        """Run the remaining steps, with periodic logging, validation and saving."""
        fabric, settings, plan = self._fabric, self._settings, self._plan
        network, optimizer = fabric.setup(self._network, self._optimizer)
        labelled_count = settings.batch_size // fabric.world_size if plan.labelled else 0
        objective = TrainingObjective(settings, plan, labelled_count, self._initial_network)
        self._log_configuration()

        validation_interval = max(
            math.ceil(plan.steps / _VALIDATIONS_PER_RUN), _MIN_VALIDATION_INTERVAL
        )
        totals: Counter[str] = Counter()
        saved_at = step_start = time.monotonic()
        for batch in track_progress(self._iterate_batches(), "Training", plan.steps - self._step):
            totals["waiting"] += time.monotonic() - step_start  # type: ignore[assignment]
            torch.manual_seed(hash((settings.seed, self._step, fabric.global_rank)))
            learning_rate = compute_learning_rate(self._step, settings, plan)
            for group in optimizer.param_groups:
                group["lr"] = learning_rate
            on_device = [tensor.to(fabric.device, non_blocking=True) for tensor in batch]
            terms = objective(network, on_device, self._step / plan.steps)
            optimizer.zero_grad()
            fabric.backward(torch.stack(list(terms.values())).sum())
            if settings.optimiser.clip_norm:
                fabric.clip_gradients(
                    network,
                    optimizer,
                    max_norm=settings.optimiser.clip_norm,
                    error_if_nonfinite=False,
                )
            optimizer.step()
            if plan.replay and self._initial_network:
                fraction = min(learning_rate * settings.replay.weight_decay, 1)
                decay_toward_initial(self._network, self._initial_network, fraction)
            self._step += 1
            # Accumulate on the device: reading a value would synchronize with the GPU.
            totals.update({name: term.detach() for name, term in terms.items()})
            totals.update(steps=1, seconds=time.monotonic() - step_start)  # type: ignore[call-overload]

            is_last = self._step == plan.steps
            should_validate = is_last or self._step % validation_interval == 0
            if should_validate or self._step % _MAX_LOG_INTERVAL == 0:
                self._log_metrics(totals, learning_rate, should_validate=should_validate)
                totals.clear()
            if is_last or time.monotonic() - saved_at >= settings.save_every_s:
                self._save_progress()
                saved_at = time.monotonic()
            step_start = time.monotonic()

    def _log_configuration(self) -> None:
        plan, fabric = self._plan, self._fabric
        conditions = {
            "PCC": plan.uses_pcc,
            "weak-to-strong consistency": plan.uses_weak_to_strong,
            "a teacher": self._settings.teacher,
            "replay": plan.replay,
        }
        methods = [name for name, is_used in conditions.items() if is_used]
        log.info(
            "Training %s%s for %d steps, on %d labelled and %d unlabelled frames; %d held out.",
            plan.manifest.architecture,
            f" with {' and '.join(methods)}" if methods else "",
            *(plan.steps, len(plan.labelled), len(plan.unlabelled), len(plan.held_out)),
        )
        precision = fabric.strategy.precision.precision
        log.info(
            "Processes: %d, on the %s, precision %s.",
            fabric.world_size,
            fabric.device.type,
            precision,
        )

    def _iterate_batches(self) -> Iterator[list[torch.Tensor]]:
        fabric, settings, plan = self._fabric, self._settings, self._plan
        sources = [BatchSource(len(plan.labelled), settings.batch_size if plan.labelled else 0)]
        frame_count = len(plan.labelled) + len(plan.unlabelled)
        if plan.uses_pcc or plan.uses_weak_to_strong or plan.unlabelled:
            sources.append(BatchSource(frame_count, settings.unlabelled_batch_size))
        if plan.replay:
            batch_size = settings.replay.batch_size * fabric.world_size
            sources.append(
                BatchSource(len(plan.replay), batch_size, frame_count, _REPLAY_AUGMENTATION)
            )
        batches = BatchDataset(
            self._run_directory.scratch_directory,
            tuple(sources),
            plan.manifest,
            settings,
            fabric.global_rank,
            fabric.world_size,
        )
        on_gpu, worker_count = fabric.device.type == "cuda", settings.workers
        if worker_count is None:
            worker_count = (
                min(8, count_usable_cores() // torch.cuda.device_count()) if on_gpu else 0
            )
        return iter(
            batches.create_loader(range(self._step, plan.steps), worker_count, pinned=on_gpu)
        )

    def _log_metrics(
        self, totals: Counter[str], learning_rate: float, *, should_validate: bool
    ) -> None:
        steps, seconds, waiting = (totals.pop(name) for name in ("steps", "seconds", "waiting"))
        terms = {f"loss/{name}": float(total) / steps for name, total in totals.items()}
        self._require_finite(math.isfinite(sum(terms.values())))
        self._seconds += seconds
        if not self._metrics_logger:
            return
        values: dict[str, float | None] = {
            "loss": sum(terms.values()),
            **terms,
            "learning_rate": learning_rate,
        }
        values["epoch"] = self._step / self._plan.epoch_steps
        values |= {"seconds": self._seconds, "waiting_for_data": waiting / seconds}
        if should_validate:
            with self._use_eval_predictor(self._plan.manifest) as predictor:
                values |= self._metrics_logger.run_validation(
                    self._step, predictor, self._plan.held_out, self._plan.labelled
                )
        self._metrics_logger.log_metrics(self._step, values)

    def _require_finite(self, is_finite: bool) -> None:
        if not is_finite:
            raise WildfireError(
                f"The loss diverged by step {self._step}. Lower `learning_rate` and choose "
                "another `output_directory`."
            )

    def _save_progress(self) -> None:
        if not self._fabric.is_global_zero:
            return
        self._require_finite(
            all(tensor.isfinite().all() for tensor in self._network.state_dict().values())
        )
        scaler = self._fabric.strategy.precision.state_dict()
        metadata = {"step": self._step, "seconds": self._seconds, "loss_scaler": scaler}
        save_state(self._run_directory.state_path, self._network, self._optimizer, metadata)
        save_checkpoint(self.checkpoint, self._network, self._plan.manifest)

    @contextmanager
    def _use_eval_predictor(self, manifest: Manifest) -> Iterator[NetworkPredictor]:
        self._network.eval()
        yield NetworkPredictor(wrap_numpy_inference(self._network), manifest)
        self._set_train_mode()

    def _set_train_mode(self) -> None:
        self._network.train()
        if self._plan.replay:
            freeze_batch_norms(self._network)
        elif self._initial_network is not None and isinstance(self._network, BFCNetTiny):
            # With the variances of a few scenes, its activations explode on any other scene.
            freeze_batch_norms(self._network.encoder)

    def finish(self, track_progress: ProgressCallback) -> None:
        """Save the final checkpoint, evaluate it, and delete the temporary files."""
        assert self._metrics_logger
        manifest = save_checkpoint(self.checkpoint, self._network, self._plan.manifest)
        if self._plan.held_out:
            with self._use_eval_predictor(manifest) as predictor:
                self._metrics_logger.write_evaluation(
                    predictor, self._plan.held_out, track_progress
                )
        if self._initial_network and self._initial_manifest:
            initial = NetworkPredictor(
                wrap_numpy_inference(self._initial_network),
                self._initial_manifest.replace(input_size=manifest.input_size),
            )
            examples = {"held_out": self._plan.held_out, "simulated": self._plan.replay_held_out}
            with self._use_eval_predictor(manifest) as predictor:
                self._metrics_logger.write_comparison(initial, predictor, examples)
        self._metrics_logger.close()
        self._run_directory.state_path.unlink()
        shutil.rmtree(self._run_directory.scratch_directory)
