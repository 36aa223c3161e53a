"""Banks as people bring them: in nested folders, with stray capitals, too long for a prompt, or very large."""

import json
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from ratchet.cli.run import run
from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config
from ratchet.config.workspace import Workspace
from ratchet.envs import Task
from ratchet.skills.bank import ANY, Bank, RetrievalSettings
from ratchet.skills.formats import read_bank
from ratchet.skills.retrieval import Retriever
from ratchet.skills.task_types import TaskTypes
from ratchet.storage.files import write_json
from ratchet.tasks.checks.preflight import preflight
from ratchet.tasks.runtime.runtime import Runtime
from tests.helpers import doors
from tests.skills.planted_world import planted_skill


def write_skill(folder, advice="Read the note."):
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(f"---\nname: {folder.name}\ndescription: At a door.\n---\n{advice}\n")


def entry(name, task_type="general", words=3, **more):
    wording = {"title": name, "principle": "Read.", "when_to_apply": "First.", "brief": "read " * words}
    return {"id": name, "type": task_type} | wording | more


def write_bank(file, *entries, **more):
    file.write_text(json.dumps({"version": 1, "skills": entries} | more))
    return file


def test_skills_are_read_at_any_depth_and_each_once(tmp_path):
    places = ["top", "top/within", "a/b/c/deep", ".agent/skills/hidden", "hall/tips", "yard/tips"]
    for place in [*places, "node_modules/package/foreign"]:
        write_skill(tmp_path / "bank" / place)
    write_skill(tmp_path / "elsewhere" / "linked")
    for link, target in {"again": "bank/a", "a/circle": "bank", "outside": "elsewhere"}.items():
        (tmp_path / "bank" / link).symlink_to(tmp_path / target)
    ids = sorted(skill.id for skill in read_bank(tmp_path / "bank").skills)
    assert ids == ["deep", "hall/tips", "hidden", "linked", "top", "within", "yard/tips"]


def test_a_folder_with_two_banks_is_refused_with_both(tmp_path):
    write_bank(tmp_path / "skills.json", entry("one"))
    write_skill(tmp_path / "exported" / "two")
    with pytest.raises(RatchetError, match=r"skills\.json and .*two/SKILL\.md"):
        read_bank(tmp_path)


@pytest.mark.parametrize("asked_for", ["alfworld", "unknown"])
@pytest.mark.parametrize(("env", "task_type"), [("ALFWORLD", "General"), ("\uff41lfWorld ", "GENERAL.")])
def test_capitals_in_a_skills_environment_and_type_make_no_difference(tmp_path, asked_for, env, task_type):
    clean = read_bank(write_bank(tmp_path / "bank.json", entry("a", env="alfworld")), asked_for)
    assert read_bank(write_bank(tmp_path / "bank.json", entry("a", task_type, env=env)), asked_for) == clean


def test_a_runs_own_name_for_an_environment_stays(tmp_path):
    file = write_bank(tmp_path / "bank.json", entry("a", env="WebShop"), retrieval={"WebShop": {}})
    assert read_bank(file).skills[0].env == "WebShop"


@pytest.mark.parametrize(("other_type", "found"), [("cool", ["heat", "Heat"]), ("Heat", ["heat"])])
def test_a_type_in_capitals_is_the_tasks_unless_other_tasks_have_it(other_type, found):
    env, tasks = doors(), [Task("0", "heat"), Task("1", other_type)]
    env.all_tasks = lambda split: tasks
    skills = [planted_skill(name, name) for name in ("heat", "Heat", "cool")]
    assert [skill.type for skill in TaskTypes(env).skills_for(tasks[0], skills)] == found


def with_bank(workspace, *entries):
    write_bank(workspace.root / "bank.json", *entries)
    return ["method.skills={kind: static, bank: bank.json}", "prompt.max_prompt_tokens=200"]


OWN_TYPE = doors().tasks("train")[0].type


@pytest.mark.parametrize(
    ("entries", "named"),
    [
        ([entry("short"), entry("saga", ANY, 300)], r"saga \(300 tokens\), short"),
        ([entry("general-saga", words=190)], "general-saga"),
        ([entry(name, OWN_TYPE, 70) for name in "abc"], r"a \(70 tokens\), b .*, c "),
    ],
)
def test_skills_that_cannot_fit_are_named_by_a_run_and_by_a_dry_run(workspace, monkeypatch, entries, named):
    monkeypatch.chdir(workspace.root)
    settings = with_bank(workspace, *entries)
    with pytest.raises(RatchetError, match=named):
        run("laptop", None, settings, None, True, None)
    config = load_config(workspace.root, "laptop", settings)
    with Runtime(workspace, config) as runtime, pytest.raises(RatchetError, match=named):
        preflight(runtime)


def test_skills_that_are_never_shown_together_need_not_fit_together(workspace, monkeypatch, capsys):
    monkeypatch.chdir(workspace.root)
    never_shown = [entry("retired", words=300, active=False), entry("foreign", "no such type", 300)]
    settings = with_bank(workspace, *never_shown, *(entry(name, ANY, 100) for name in "abc"))
    run("laptop", None, settings, None, True, None)
    assert "max_prompt_tokens: 200" in capsys.readouterr().out


@pytest.mark.parametrize(("size", "counts"), [(30, []), (250, ["100/250", "200/250", "250/250"])])
def test_a_large_bank_says_how_far_its_embedding_has_come_and_does_so_once(monkeypatch, size, counts):
    ticks, said, env = count(), [], doors()
    monkeypatch.setattr("ratchet.skills.retrieval.time", SimpleNamespace(monotonic=lambda: next(ticks) / 10))
    retriever = Retriever(env, RetrievalSettings(), lambda text: np.ones(1, np.float32), said.append)
    skills = [planted_skill(f"skill-{number}", ANY) for number in range(size)]
    for task in env.tasks("train")[:2]:
        assert retriever.retrieve(task, skills, {skill.id for skill in skills}) == skills[:1]
    assert [line.rpartition(" ")[2] for line in said[1:]] == counts


@pytest.mark.parametrize("envs", [("a_b", "a-b"), ("数学", "物理")])
def test_environments_whose_names_give_one_file_name_keep_their_own_imported_banks(tmp_path, envs):
    workspace = Workspace(tmp_path)
    for env in envs:
        write_json(workspace.imported_bank(env), Bank(skills=[planted_skill("tip", "general", env)]))
    assert tuple(read_bank(workspace.imported_bank(env)).skills[0].env for env in envs) == envs
