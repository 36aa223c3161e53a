"""With the real embedder."""

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from ratchet.envs.alfworld.expert import read_errand
from ratchet.envs.base import Task
from ratchet.envs.scienceworld.env import task_names
from ratchet.models.embedder import TextEmbedder
from ratchet.skills.bank import Bank, RetrievalSettings
from ratchet.skills.embeddings import cached
from ratchet.skills.formats import read_bank
from ratchet.skills.library import Library
from ratchet.skills.seeding import shipped_skills
from ratchet.skills.task_types import TaskTypes


@pytest.fixture(scope="module")
def embed(tmp_path_factory):
    return cached(TextEmbedder(RetrievalSettings().embedder, torch.device("cpu")), tmp_path_factory.mktemp("vectors"))


@pytest.fixture
def env(open_env):
    return open_env("alfworld", evaluation_tasks=60)


def library_of(skills, env, embed, **retrieval):
    bank = Bank(retrieval={"alfworld": RetrievalSettings(**retrieval)}, skills=skills)
    return Library(bank, "alfworld", {"alfworld": env}, lambda name: embed, brief=False)


@pytest.mark.parametrize("bank", [None, "slim/alfworld", "skillrl/alfworld", "skill0/alfworld"])
def test_a_heating_task_is_shown_a_heating_skill_and_no_other_types(env, embed, official, bank):
    skills = read_bank(official("skills") / bank, "alfworld").skills if bank else shipped_skills("alfworld")
    library, general = library_of(skills, env, embed), sum(skill.type == "general" for skill in skills)
    heating = [task for task in env.tasks("validation") if "heat" in task.type]
    assert heating
    for task in heating:
        types = [skill.type for skill in library.shown(task, "alfworld")]
        assert types[: general + 1] == ["general"] * general + ["heat"]
        assert (set(types) <= {"general", "heat", "any"}, len(types) <= general + 3) == (True, True)


def test_an_untyped_skill_goes_to_the_tasks_that_it_names(env, embed):
    skills, found = shipped_skills("alfworld"), []
    library = library_of(skills, env, embed)
    for task in env.tasks("validation"):
        with env.start(task) as session:
            thing = read_errand(session.goal).thing
        naming = [one for one in skills if one.type == "any" and f" {thing}" in one.when_to_apply]
        found += [any(one in library.shown(task, "alfworld") for one in naming)] * bool(naming)
    assert np.mean(found) > 0.7


def test_scienceworlds_skills_go_to_the_tasks_of_their_topic_alone(open_env):
    env, shown_to = open_env("scienceworld"), {}
    types = TaskTypes(env)
    for name in task_names():
        for skill in types.skills_for(Task(f"{name}:0", name), shipped_skills("scienceworld")):
            shown_to.setdefault(skill.id, []).append(name)
    assert "any" not in {skill.type for skill in shipped_skills("scienceworld")}
    assert {name.split("-")[0] for name in shown_to["scienceworld-close-the-circuit"]} == {"power", "test"}
    assert len(shown_to["scienceworld-changes-of-state-take-time"]) == 4


def test_the_threshold_and_retirement_take_skills_away(env, embed):
    task = env.tasks("validation")[0]
    strict = library_of(shipped_skills("alfworld"), env, embed, min_cosine=0.99, min_cosine_untyped=0.99)
    assert {skill.type for skill in strict.shown(task, "alfworld")} == {"general"}
    library = library_of(shipped_skills("alfworld"), env, embed)
    for skill in library.shown(task, "alfworld"):
        skill.active = False
    assert library.lines_for(task) == ()


def test_an_embedding_is_computed_once_for_all_processes(embed, tmp_path):
    first = cached(embed, tmp_path)("heat an egg")
    assert np.array_equal(cached(pytest.fail, tmp_path)("heat an egg"), first)
    assert np.linalg.norm(first) == pytest.approx(1)


def test_an_embedder_in_qwen3s_layout_is_pooled_at_its_last_token(policy, tmp_path):
    policy.save(tmp_path)
    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "1_Pooling" / "config.json").write_text('{"pooling_mode_lasttoken": true}')
    inputs = AutoTokenizer.from_pretrained(tmp_path)("open red", return_tensors="pt")
    last = AutoModel.from_pretrained(tmp_path)(**inputs).last_hidden_state[0, -1].detach()
    assert TextEmbedder(str(tmp_path), torch.device("cpu"))("open red") == pytest.approx((last / last.norm()).numpy())


@pytest.mark.parametrize(("tested", "trained"), [("popqa", "nq"), ("musique", "hotpotqa")])
def test_a_skill_for_one_question_set_serves_those_with_as_many_hops(open_env, tested, trained):
    assert set(open_env("searchqa").skill_types(Task(f"{tested}/0", tested))) & {"nq", "hotpotqa"} == {trained}
