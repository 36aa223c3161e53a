"""One course of updates. As a program, this is a DeepSpeed rank that takes it in every variant.

python -m tests.models.zero_scenario FOLDER                        one of the ranks that the environment describes
python -m tests.models.zero_scenario FOLDER --alone --device cuda  the only rank, compared with the torch learner
"""

import argparse
import json
import os
import socket
import sys
import traceback
from pathlib import Path
from unittest.mock import patch

import torch
from safetensors.torch import load_file

from ratchet.config.engines import EngineSettings
from ratchet.config.model import ModelSettings
from ratchet.models import distribution, policy
from ratchet.models.factory import open_learner
from ratchet.models.learning import predictor
from ratchet.models.learning.trial import TrialResult
from ratchet.models.policy import Policy
from ratchet.models.slow_paths import announcing_to
from ratchet.training.samples import CrossEntropy, Distillation, Sample, Term
from ratchet.training.settings import TrainSettings
from tests.models.rows import BRANCHING, row_of, sample_of, taught_row
from tests.models.tiny_models import save_model

LORA = {"lora": {"rank": 2}}
VARIANTS = {
    "zero2-full": ({"zero": 2}, {}),
    "zero3-full": ({"zero": 3}, {"gradient_checkpointing": True}),
    "zero3-frozen-embeddings": ({"zero": 3}, {"freeze_embeddings": True}),
    "zero2-lora-offload": ({"zero": 2, "offload": True}, LORA),
    "zero3-lora": ({"zero": 3}, LORA | {"gradient_checkpointing": True}),
    "zero3-lora-bfloat16-offload": ({"zero": 3, "offload": True}, LORA | {"precision": "bfloat16"}),
    "zero3-bfloat16-untied-prefetching": ({"zero": 3}, {"precision": "bfloat16", "gradient_checkpointing": True}),
    "zero3-softcapped": ({"zero": 3}, {"gradient_checkpointing": True}),
    "zero3-merged-adapter": ({"zero": 3}, {}),
}
# Heads of 16 dimensions suit the fused kernels of a GPU.
SIZES = {"hidden_size": 64, "num_attention_heads": 4, "head_dim": 16, "initializer_range": 0.05}
BASES = {
    "tied": ("llama", {"tie_word_embeddings": True}),
    "untied": ("qwen2", {"tie_word_embeddings": False, "num_hidden_layers": 3}),
    # It refuses packed rows in the middle of a pass, and its capped logits need its own head.
    "softcapped": ("gemma2", {"final_logit_softcapping": 0.5}),
}
# One rank gets a long row while the other gets a short one, or none.
UNEQUAL, LONE = [sample_of(row_of(150)), sample_of(row_of(4))], [sample_of(row_of(12))]
TAUGHT = [Sample(taught_row(40), (Term("anchor", Distillation(), [1.0] * 40, 40),))]
NOT_A_NUMBER = [Sample(row_of(5), (Term("imitation", CrossEntropy(), [float("nan")] * 2, 1),)), *LONE]


def save_bases(root):
    for name, (architecture, options) in BASES.items():
        save_model(root / name, architecture, **SIZES | options)
    adapted = Policy.load(root / "tied", ModelSettings(device="cpu", **LORA))
    for weight in adapted.trainable().values():
        torch.nn.init.normal_(weight, std=0.05)
    adapted.save(root / "adapter")


def opened(root, variant, sharded, device="cpu"):
    zero, model = VARIANTS[variant]
    engines = {"learner": {"kind": "deepspeed", **zero}} if sharded else {}
    model = ModelSettings(device=device, threads=1, microbatch_tokens=45, **{"precision": "float32"} | model)
    base = next((name for name in (*BASES, "adapter") if name in variant.split("-")), "tied")
    return open_learner(root / base, model, EngineSettings(ray={}, **engines), TrainSettings(), seed=0)


def first_half(learner):
    # The weights move before anything asks for the KL reference.
    learner.update([TAUGHT], 2e-3)
    learner.mark_weights()
    metrics = [learner.update([BRANCHING, UNEQUAL], 1e-3), learner.update([NOT_A_NUMBER, LONE], 1e-3)]
    learner.start_afresh()
    return [*metrics, learner.update([UNEQUAL + TAUGHT + BRANCHING], 2e-3)]


def second_half(learner):
    learner.blend_with_marked(0.75)
    metrics = learner.update([LONE, BRANCHING], 1e-3)
    rows = [sample.row for sample in BRANCHING]
    return {"metrics": metrics, "scores": learner.score(rows), "features": learner.features(rows[:1])}


def weights_in(folder):
    files = sorted(folder.glob("*.safetensors"))
    return {name: weight for file in files for name, weight in load_file(file).items()}


def take_course(root, variant, device):
    folder, slow_paths = root / variant, []
    with announcing_to(slow_paths.append):
        learner = opened(root, variant, True, device)
    predictor.MOST_LOGITS, distribution.LARGE_VOCABULARY = 1000, 1
    results = {"slow_paths": len(slow_paths), "first": first_half(learner)}
    learner.save_state(folder / "state")
    results["second"] = second_half(learner)
    learner.wait_until_saved()
    learner.save_model(folder / "model")
    torch.distributed.barrier()
    resumed = opened(root, variant, True, device)
    resumed.load_state(folder / "state")
    results["resumed"] = second_half(resumed)
    resumed.save_model(folder / "resumed")
    (folder / f"{torch.distributed.get_rank()}.json").write_text(json.dumps(results))


def gaps_to_the_torch_learner(root, variant, scratch, device="cpu"):
    """Return how far the first rank's results are from the torch learner's, as multiples of what is tolerated."""
    learner, results = opened(root, variant, False, device), json.loads((root / variant / "0.json").read_text())
    learner.save_model(scratch / "start")
    first, second = first_half(learner), second_half(learner)
    learner.save_model(scratch / "end")

    start, end = weights_in(scratch / "start"), weights_in(scratch / "end")
    gaps, tolerance = {}, 0.05 if "bfloat16" in variant else 1e-4
    for name in ("model", "resumed"):
        sharded = weights_in(root / variant / name)
        assert sharded.keys() == end.keys()
        gap, change = (sum((end[key] - other[key]).norm() ** 2 for key in end) ** 0.5 for other in (sharded, start))
        gaps[name] = float(gap / change) / 4
    pairs = list(zip([*results["first"], results["second"]["metrics"]], [*first, second["metrics"]], strict=True))
    assert all(theirs.keys() == ours.keys() for theirs, ours in pairs)
    differences = [abs(theirs[key] - ours[key]) / max(abs(ours[key]), 1) for theirs, ours in pairs for key in ours]
    gaps["metrics"] = float(torch.tensor(differences).max())
    for part in ("scores", "features"):
        theirs, ours = (torch.cat(list(map(torch.tensor, one[part]))) for one in (results["second"], second))
        gaps[part] = float((theirs - ours).norm() / ours.norm())
    assert results["first"][1]["skipped_steps"] == 1
    assert results["slow_paths"] == (2 if "softcapped" in variant else 0)
    return {name: gap / tolerance for name, gap in gaps.items()}


def shard_as_if_large(variant, usual):
    """ZeRO-3 would keep all of so small a model gathered. It still does in the variant that offloads."""

    def configuration(settings, *others):
        config = usual(settings, *others)
        sizes = {"stage3_param_persistence_threshold": 0, "stage3_max_reuse_distance": 0}
        sizes["stage3_prefetch_bucket_size"] = 10_000 if "prefetching" in variant else 0
        config["zero_optimization"] |= {} if settings.offload else sizes
        return config

    return configuration


def note_the_opening(root):
    """Note what this rank reads of the weights, and which layout it takes when only the last rank's trial fails."""
    rank, usual = torch.distributed.get_rank(), TrialResult.agrees_with
    with patch.object(policy, "load_weights", wraps=policy.load_weights) as load_weights:
        sharded = []

        def agrees_with(*arguments):
            sharded.append(all(hasattr(weight, "ds_tensor") for weight in predictors[-1].parameters()))
            return usual(*arguments) and rank == 0

        def choose_paths(self, *arguments):
            predictors.append(self)
            usual_choice(self, *arguments)

        predictors, usual_choice = [], predictor.Predictor.choose_paths
        with (
            patch.object(TrialResult, "agrees_with", agrees_with),
            patch.object(predictor.Predictor, "choose_paths", choose_paths),
        ):
            opened(root, "zero3-full", True)
    noted = {"loads": load_weights.call_count, "sharded": sharded, "layout": type(predictors[-1].layout).__name__}
    (root / f"opening-{rank}.json").write_text(json.dumps(noted))


def become_the_only_rank(device):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
    os.environ.update(DS_ACCELERATOR=device, GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")


def main(root, alone, device, variants):
    if alone:
        become_the_only_rank(device)
        save_bases(root)
    from ratchet.models.learning import zero

    usual, failed = zero._configuration, []
    for variant in variants:
        zero._configuration = shard_as_if_large(variant, usual)
        if not alone:
            take_course(root, variant, device)
            continue
        try:
            take_course(root, variant, device)
            gaps = gaps_to_the_torch_learner(root, variant, root / variant / "torch", device)
        except Exception:
            traceback.print_exc()
            gaps = {"error": float("inf")}
        failed += [] if all(gap < 1 for gap in gaps.values()) else [variant]
        print(json.dumps({"variant": variant, "passed": variant not in failed, "share_of_tolerance": gaps}))
    if not alone:
        note_the_opening(root)
    torch.distributed.destroy_process_group()
    return bool(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("root", type=Path)
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    sys.exit(main(**vars(parser.parse_args())))
