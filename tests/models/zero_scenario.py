"""One course of updates. As a program, this is a DeepSpeed rank that takes it in every variant."""

import json
import sys
from pathlib import Path

import torch

from ratchet.config.engines import EngineSettings
from ratchet.config.model import ModelSettings
from ratchet.models import distribution
from ratchet.models.factory import open_learner
from ratchet.models.learning import predictor
from ratchet.training.samples import CrossEntropy, Distillation, Sample, Term
from ratchet.training.settings import TrainSettings
from tests.models.rows import BRANCHING, row_of, sample_of, taught_row

LORA = {"lora": {"rank": 2}}
VARIANTS = {
    "zero2-full": ({"zero": 2}, {}),
    "zero3-full": ({"zero": 3}, {"gradient_checkpointing": True}),
    "zero3-frozen-embeddings": ({"zero": 3}, {"freeze_embeddings": True}),
    "zero2-lora-offload": ({"zero": 2, "offload": True}, LORA),
    "zero3-lora": ({"zero": 3}, LORA | {"gradient_checkpointing": True}),
    "zero3-lora-bfloat16-offload": ({"zero": 3, "offload": True}, LORA | {"precision": "bfloat16"}),
}
# One rank gets a long row while the other gets a short one, or none.
UNEQUAL, LONE = [sample_of(row_of(150)), sample_of(row_of(4))], [sample_of(row_of(12))]
TAUGHT = [Sample(taught_row(40), (Term("anchor", Distillation(), [1.0] * 40, 40),))]
NOT_A_NUMBER = [Sample(row_of(5), (Term("imitation", CrossEntropy(), [float("nan")] * 2, 1),)), *LONE]


def opened(root, variant, sharded):
    zero, model = VARIANTS[variant]
    engines = {"learner": {"kind": "deepspeed", **zero}} if sharded else {}
    model = ModelSettings(device="cpu", threads=1, microbatch_tokens=45, **model)
    return open_learner(root / "base", model, EngineSettings(ray={}, **engines), TrainSettings(), seed=0)


def first_half(learner):
    metrics = [learner.update([BRANCHING, UNEQUAL], 1e-3), learner.update([NOT_A_NUMBER, LONE], 1e-3)]
    learner.start_afresh()
    return [*metrics, learner.update([UNEQUAL + TAUGHT + BRANCHING], 2e-3)]


def second_half(learner):
    metrics = learner.update([LONE, BRANCHING], 1e-3)
    rows = [sample.row for sample in BRANCHING]
    return {"metrics": metrics, "scores": learner.score(rows), "features": learner.features(rows[:1])}


def main(root):
    from ratchet.models.learning import zero

    def as_if_large(settings, *others):
        """ZeRO-3 would keep all of so small a model gathered. It still does in the variant that offloads."""
        config = usual(settings, *others)
        keys = ("stage3_param_persistence_threshold", "stage3_max_reuse_distance", "stage3_prefetch_bucket_size")
        config["zero_optimization"] |= {} if settings.offload else dict.fromkeys(keys, 0)
        return config

    usual, zero._configuration = zero._configuration, as_if_large
    for variant in VARIANTS:
        learner, folder = opened(root, variant, sharded=True), root / variant
        predictor.MOST_LOGITS, distribution.LARGE_VOCABULARY = 1000, 1
        results = {"first": first_half(learner)}
        learner.save_state(folder / "state")
        results["second"] = second_half(learner)
        learner.save_model(folder / "model")
        torch.distributed.barrier()
        resumed = opened(root, variant, sharded=True)
        resumed.load_state(folder / "state")
        results["resumed"] = second_half(resumed)
        resumed.save_model(folder / "resumed")
        (folder / f"{torch.distributed.get_rank()}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
