import json
import subprocess

import pytest

from ratchet.common.errors import RatchetError
from ratchet.skills.agent_skills import write_folders
from ratchet.skills.formats import read_bank
from ratchet.skills.seeding import corrupted, shipped_skills
from tests.helpers import RATCHET
from tests.skills.planted_world import planted_skill

PUBLISHED = [
    "slim/alfworld/skills.json",
    "slim/search_qa/skills.json",
    "skillrl/alfworld/claude_style_skills.json",
    "skillrl/webshop/claude_style_skills.json",
    "skillrl/search/claude_style_skills_search.json",
]
ENTRY = {"skill_id": "a", "title": "Read", "principle": "Read the note.", "when_to_apply": "First."}


def wording(skills):
    return sorted((one.id, one.env, one.type, one.title, one.principle, one.when_to_apply, one.brief) for one in skills)


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_bank_is_read_whole(official, name):
    path = official("skills") / name
    assert len(read_bank(path).skills) == path.read_text().count('"skill_id"') > 0


def test_slims_alfworld_bank_has_the_papers_counts(official):
    types = [skill.type for skill in read_bank(official("skills") / "slim" / "alfworld").skills]
    assert (types.count("general"), len(types)) == (12, 38)


@pytest.mark.parametrize(("name", "task_type"), [("alfworld", "heat"), ("search", "compare")])
def test_skill0s_markdown_is_read(official, name, task_type):
    skills = read_bank(official("skills") / "skill0" / name).skills
    assert {"general", task_type} < {skill.type for skill in skills}
    assert all(len(skill.title) < 80 < len(skill.text) for skill in skills)


def test_folders_pass_the_formats_own_validator_and_read_back_the_same(tmp_path):
    awkward = [planted_skill(name, "one") for name in ('Ünï: "x" --- y', "ünï x y", "2024", "日本語", "a" * 1100)]
    awkward[0].principle = "First line.\n---\nname: other"
    skills = [*shipped_skills("alfworld")[:2], *awkward]
    write_folders(skills, tmp_path)
    for folder in tmp_path.iterdir():
        checked = subprocess.run([RATCHET.with_name("agentskills"), "validate", folder], capture_output=True, text=True)
        assert checked.returncode == 0, checked.stderr
    assert wording(read_bank(tmp_path).skills) == wording(skills)


def test_a_foreign_skill_folder_saved_on_windows(tmp_path):
    text = "---\r\nname: warm-up\r\ndescription: When it is cold.\r\n---\r\nUse the stove.\r\n"
    (tmp_path / "SKILL.md").write_bytes(text.encode("utf-8-sig"))
    [skill] = read_bank(tmp_path, "alfworld").skills
    assert (skill.type, skill.text) == ("any", "warm-up: Use the stove. When: When it is cold.")


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"general_skills": [ENTRY, ENTRY]}, "'a' is used twice"),
        ({"general_skills": [ENTRY | {"principle": None}]}, r"skill 1 \(a\): principle"),
        ({"task_specific_skills": [ENTRY]}, "should map each task type"),
        ({"version": 99, "skills": []}, "99"),
        ([ENTRY], "is not a skill bank"),
    ],
)
def test_a_bad_bank_is_refused_with_the_cause(tmp_path, document, message):
    (tmp_path / "bank.json").write_text(json.dumps(document))
    with pytest.raises(RatchetError, match=message):
        read_bank(tmp_path / "bank.json")


@pytest.mark.parametrize("env", ["alfworld", "webshop", "scienceworld", "searchqa"])
def test_a_seed_bank_is_called_model_written_and_can_be_corrupted(env):
    true = shipped_skills(env)
    assert all("model-written" in skill.provenance.source for skill in true)
    pairs = list(zip(true, corrupted(true, 0.6, seed=0), strict=True))
    assert sum(old.principle != new.principle for old, new in pairs) == round(0.6 * len(true))
    assert all((old.principle != new.principle) == bool(new.provenance.corrupted_from) for old, new in pairs)
    assert all((old.id, old.when_to_apply) == (new.id, new.when_to_apply) for old, new in pairs)


def test_a_bank_that_was_exported_for_no_environment_imports_for_any(tmp_path):
    (tmp_path / "bank.json").write_text(json.dumps({"general_skills": [ENTRY]}))
    write_folders(read_bank(tmp_path / "bank.json").skills, tmp_path / "folders")
    assert [skill.env for skill in read_bank(tmp_path / "folders", "webshop").skills] == ["webshop"]
