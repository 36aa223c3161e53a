"""Runs a task of lm-evaluation-harness on a model that is already loaded."""

import io
from collections.abc import Iterator, Mapping
from contextlib import chdir, redirect_stderr
from numbers import Real
from pathlib import Path
from typing import Any

from lm_eval import simple_evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from ratchet.common.errors import RatchetError, suggestion
from ratchet.models.policy import Policy
from ratchet.training.ports import ScoredDocument

_BATCH_SIZE = 8


def run_lm_eval(
    policy: Policy, task: str, folder: Path | None, limit: int | None, shots: int | None
) -> list[ScoredDocument]:
    # Reading the thousands of task files that come with lm-eval takes seconds, which a user's own task can spare.
    manager = TaskManager(include_path=folder, include_defaults=False)
    if task not in manager.all_tasks:
        manager = TaskManager(include_path=folder)
    if task not in manager.all_tasks:
        raise RatchetError(f"lm-eval has no task {task!r}.{suggestion(task, manager.all_tasks)}")
    # In a padded batch, the longest text would choose the rotary frequencies of all.
    batch_size = 1 if policy.bands.are_several else _BATCH_SIZE
    # A task file names its data relative to its folder. lm-eval draws progress bars that it has no switch for.
    with chdir(folder or Path()), redirect_stderr(io.StringIO()), policy.autocast():
        model = HFLM(policy.model, tokenizer=policy.tokenizer, backend="causal", batch_size=batch_size)
        try:
            results = simple_evaluate(
                model, tasks=[task], num_fewshot=shots, limit=limit, task_manager=manager, bootstrap_iters=0
            )
        except (OSError, ValueError, KeyError, ImportError) as error:
            raise RatchetError(f"lm-eval could not run the task {task}: {error}") from error
    return list(_documents(results))


def _documents(results: Mapping[str, Any]) -> Iterator[ScoredDocument]:
    for task, records in results["samples"].items():
        is_gain = results["higher_is_better"][task]
        shares = [
            metric
            for metric in records[0]["metrics"]
            if is_gain.get(metric) and all(isinstance(one[metric], Real) and 0 <= one[metric] <= 1 for one in records)
        ]
        # A task lists each document once for each of its ways to extract an answer.
        for record in (one for one in records if one["filter"] == records[0]["filter"]):
            texts = [value for value in record["doc"].values() if isinstance(value, str)]
            scores = {metric: float(record[metric]) for metric in shares}
            yield ScoredDocument(f"{task}/{record['doc_hash'][:16]}", max(texts, key=len, default=""), scores)
