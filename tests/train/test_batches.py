import torch

from tests.train.small_settings import SMALL_SETTINGS
from wildfire_edge.train.batches import BatchDataset, BatchSource
from wildfire_edge.train.cache import (
    fill_cache,
)
from wildfire_edge.train.plan import build_plan
from wildfire_edge.train.settings import TrainingSettings


def test_batch_is_sharded_across_ranks(dataset, tmp_path):
    settings = TrainingSettings(data=dataset, **SMALL_SETTINGS)
    plan = build_plan(settings, tmp_path)
    fill_cache(tmp_path, plan.labelled, slice(None), plan.manifest, None)
    batch, *shards = (
        BatchDataset(tmp_path, (BatchSource(4, 4),), plan.manifest, settings, *rank_and_world_size)[
            5
        ]
        for rank_and_world_size in ((0, 1), (0, 2), (1, 2))
    )
    for rank, shard in enumerate(shards):
        assert all(
            torch.equal(expected[rank::2], actual)
            for expected, actual in zip(batch, shard, strict=True)
        )
