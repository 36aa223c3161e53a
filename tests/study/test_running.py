import shutil

import pytest

from ratchet.common.errors import RatchetError
from ratchet.config.study import named_method
from study import plan
from study.records import Results
from study.running import Laboratory
from tests.helpers import DOORS


def test_without_the_official_data_nothing_is_run(workspace, tmp_path):
    with pytest.raises(RatchetError, match=r"official alfworld data.*--alfworld"):
        Laboratory(workspace.root, Results(tmp_path), 1).set_up({"alfworld": None})


@pytest.mark.slow
@pytest.mark.usefixtures("migrated_prefect")
def test_only_the_runs_that_the_results_lack_are_made_even_in_a_new_workspace(workspace, tmp_path):
    arms = {name: named_method(name) | {"train": {"learning_rate": 1e-3}} for name in ("grpo", "tsrl")}
    batch = plan.Batch("doors", "test", arms, (3,), {"envs": {DOORS: {"evaluation_tasks": 10}}})
    results = Results(tmp_path / "results")
    laboratory = Laboratory(workspace.root, results, 1)
    laboratory.run(batch)
    first = results.get(batch, "tsrl", 3)
    assert (first.identity["seed"], first.cost.episodes, len(first.success[-1][DOORS])) == (3, 4 * 4 * 4, 10)
    assert results.get(batch, "grpo", 3).cost.expert_tokens == 0 < first.cost.expert_tokens

    for folder in (workspace.root / "runs", workspace.store.root):
        shutil.rmtree(folder)
    laboratory.run(batch)
    assert not (workspace.root / "runs").exists()

    results.file(batch, "tsrl", 3).unlink()
    laboratory.run(batch)
    assert len(list(workspace.store.root.glob("stage-*"))) == 1
    again = results.get(batch, "tsrl", 3)
    assert (again.success, again.turns_to_win, again.identity) == (first.success, first.turns_to_win, first.identity)
