"""Compute the loss terms of one step: supervised, distillation, consistency and replay."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from wildfire_edge.models.layers import Prediction
from wildfire_edge.train.cache import FIRE, FIRE_FREE, HAS_TEACHER, IN_VIEW, LABELLED
from wildfire_edge.train.losses import compute_false_region_loss, compute_total_loss
from wildfire_edge.train.pcc import PccViews, compute_pcc_terms
from wildfire_edge.train.plan import TrainingPlan
from wildfire_edge.train.replay import compute_replay_loss
from wildfire_edge.train.settings import TrainingSettings
from wildfire_edge.train.weak_to_strong import compute_pseudo_label_loss, perturb_colors


@dataclass(frozen=True)
class TrainingObjective:
    """The loss function of a run."""

    settings: TrainingSettings
    plan: TrainingPlan
    labelled_count: int
    """The number of labelled crops, which come first in each batch."""
    initial_network: Callable[..., Prediction] | None
    """Provides the targets of the replay crops, which come last in each batch."""

    def __call__(
        self, network: Callable[..., Prediction], batch: list[Tensor], progress: float
    ) -> dict[str, Tensor]:
        """Return the weighted loss terms by name.

        `progress` is the completed fraction of the run.
        """
        settings, plan, count = self.settings, self.plan, self.labelled_count
        replay_start = len(batch[0]) - (settings.replay.batch_size if plan.replay else 0)
        unlabelled = slice(count, replay_start)
        if plan.uses_pcc or plan.uses_weak_to_strong:
            views = PccViews.sample(batch[0][unlabelled])
            target = views.compute_target(network, batch[0][unlabelled], batch[1][unlabelled])
            if plan.uses_weak_to_strong:
                batch[0][unlabelled] = perturb_colors(batch[0][unlabelled])
            for tensor in batch:
                tensor[unlabelled] = views.cutmix(tensor[unlabelled])
        rgb, tir, marks, teacher = batch
        fire, labelled, has_teacher, in_view = (
            (marks & bit > 0).float() for bit in (FIRE, LABELLED, HAS_TEACHER, IN_VIEW)
        )
        prediction = network(
            *(image.contiguous(memory_format=torch.channels_last) for image in (rgb, tir))
        )

        terms = {}
        if count:
            supervised = prediction.slice_batch(slice(count))
            terms["labels"] = compute_total_loss(
                supervised, fire[:count], labelled[:count], settings.loss
            )
            if weight := settings.loss.false_regions:
                false_region_loss = compute_false_region_loss(
                    supervised.fire.float(), marks[:count] & FIRE_FREE > 0
                )
                terms["false_regions"] = weight * false_region_loss
        if settings.teacher:
            distillation_loss = compute_total_loss(
                prediction.slice_batch(slice(replay_start)),
                teacher[:replay_start] / 255,
                has_teacher[:replay_start],
                settings.loss,
            )
            terms["teacher"] = settings.loss.teacher * distillation_loss
        pcc = settings.pcc
        ramp_weight = min(progress / pcc.ramp, 1) ** 2 if pcc.ramp else 1
        if plan.uses_weak_to_strong:
            options = settings.weak_to_strong
            pseudo_label_loss = compute_pseudo_label_loss(
                prediction.fire[unlabelled], target.fire, in_view[unlabelled], options.confidence
            )
            terms["pseudo_labels"] = ramp_weight * options.weight * pseudo_label_loss
        if plan.uses_pcc:
            unweighted = compute_pcc_terms(
                prediction.slice_batch(unlabelled), target, in_view[unlabelled], pcc
            )
            terms |= {
                name: ramp_weight * getattr(pcc, name) * term for name, term in unweighted.items()
            }
        if plan.replay and self.initial_network:
            with torch.no_grad():
                initial = self.initial_network(rgb[replay_start:], tir[replay_start:])
            replay_loss = compute_replay_loss(prediction.fire[replay_start:].float(), initial.fire)
            terms["replay"] = settings.replay.get_weight(plan.manifest.architecture) * replay_loss
        return terms
