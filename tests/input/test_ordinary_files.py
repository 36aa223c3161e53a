"""Files as people save them give the result of clean ones, or a message with the file, the line and the cause."""

import json
import re

import pytest

from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config
from ratchet.envs.aime import read_problems
from ratchet.envs.searchqa.questions import load_questions
from ratchet.judges.labelled import read_labelled
from ratchet.skills.formats import read_bank
from ratchet.training.demonstrations import read_demonstrations

STAGES = "stages: [{env: alfworld}]\n"
ADVICE = {"title": "Café", "principle": "Read the note.", "when_to_apply": "First."}


def indented(document):
    return json.dumps(document, indent=1, ensure_ascii=False) + "\n"


def with_params(profile):
    (profile.parent / "params.yaml").write_text(STAGES)
    return load_config(profile.parent, str(profile))


def skill0(file):
    (file.parent / "skill_mapping.json").write_text('{"skill_files": {"heat": "heat.md"}}')
    return skills(file.parent)


def skills(path):
    return [skill.text for skill in read_bank(path, "alfworld").skills]


READERS = {
    "params.yaml": lambda path: load_config(path.parent),
    "profile.yml": with_params,
    "demonstrations.jsonl": read_demonstrations,
    "labels.jsonl": read_labelled,
    "test.jsonl": lambda path: load_questions(path.parent),
    "aime24.jsonl": lambda path: read_problems(path.parent, "aime24"),
    "skills.json": skills,
    "published.json": skills,
    "SKILL.md": skills,
    "heat.md": skill0,
}
CLEAN = {
    "params.yaml": "seed: 3\nstages:\n  - env: alfworld\n    name: Café\n",
    "profile.yml": "stages:\n  - env: webshop\n    name: Café\n",
    "demonstrations.jsonl": '{"task": 1, "actions": ["go to Café"]}\n{"task": "b", "actions": ["look"]}\n',
    "labels.jsonl": '{"env": "alfworld", "task": "a", "turns": [["go to Café", "regression"]]}\n',
    "test.jsonl": '{"id": 1, "question": "Which Café?", "golden_answers": [1984]}\n',
    "aime24.jsonl": '{"problem": "Count the Café.", "answer": "025"}\n',
    "skills.json": indented({"version": 1, "skills": [{"id": "a", "type": "heat"} | ADVICE]}),
    "published.json": indented({"general_skills": [{"skill_id": "a"} | ADVICE]}),
    "SKILL.md": "---\nname: Café\ndescription: First.\n---\nRead the note.\nThen act.\n",
    "heat.md": "### Heat\n1. Café: Read the note. Apply this first.\n2. Act: Open it.\n",
}
SAVED = {
    "with a BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "with blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "with trailing spaces": lambda text: text.replace("\n", "  \n"),
    "with no last newline": str.rstrip,
}


def read(folder, name, content):
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return READERS[name](folder / name)


@pytest.mark.parametrize("name", CLEAN)
def test_a_file_as_people_save_it_is_read_as_a_clean_one(tmp_path, name):
    clean = read(tmp_path / "clean", name, CLEAN[name])
    assert "Café" in repr(clean)
    for how, saved in SAVED.items():
        assert read(tmp_path / f"naïve [1] {how}", name, saved(CLEAN[name])) == clean, how


@pytest.mark.parametrize("name", CLEAN)
def test_another_encoding_is_refused_at_its_line(tmp_path, name):
    line = CLEAN[name].partition("é")[0].count("\n") + 1
    with pytest.raises(RatchetError, match=rf"{name}, line {line}: not UTF-8"):
        read(tmp_path, name, CLEAN[name].encode("cp1252"))


@pytest.mark.parametrize("written", ["1e-6", "1.0e-6", "1E-06", "0.000001", "'1e-6'"])
def test_a_number_may_be_spelled_in_any_way(tmp_path, written):
    config = read(tmp_path, "params.yaml", f"{STAGES}train: {{learning_rate: {written}}}")
    assert config.stages[0].train.learning_rate == 1e-6


@pytest.mark.parametrize("written", ["1.0", '"1"'])
def test_a_version_may_be_spelled_as_any_number(tmp_path, written):
    assert read(tmp_path, "params.yaml", f"version: {written}\n{CLEAN['params.yaml']}").seed == 3
    bank = CLEAN["skills.json"].replace('"version": 1', f'"version": {written}')
    assert read(tmp_path, "skills.json", bank) == ["Café: Read the note. When: First."]


def test_a_merged_mapping_may_be_overridden(tmp_path):
    text = "train: &all {steps: 5, tasks: 3}\nstages: [{env: alfworld, train: {<<: *all, steps: 7}}]"
    train = read(tmp_path, "params.yaml", text).stages[0].train
    assert (train.steps, train.tasks) == (7, 3)


def test_spaces_around_a_demonstrated_action_do_not_count(tmp_path):
    assert read(tmp_path, "demonstrations.jsonl", '{"task": "a", "actions": [" look "]}')[0].actions == ("look",)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("params.yaml", f"{STAGES}train:\n  steps: 1\n  steps: 2", "line 4: duplicate key 'steps', first on line 3"),
        ("params.yaml", "a: &a {x: 1}\ntrain:\n  <<: *a\n  steps: 1\n  steps: 2", "line 5: duplicate key 'steps'"),
        ("params.yaml", f"{STAGES}train:\n  stpes: 1", "line 3: There is no setting train.stpes. Did you mean steps?"),
        ("params.yaml", f"{STAGES}train: {{}}\nlearning_rate: 1", "line 3: … Did you mean train.learning_rate?"),
        ("params.yaml", "seed: 1\nstagse: [{env: alfworld}]", "line 2: … Did you mean stages?"),
        ("params.yaml", f"{STAGES}Seed: 1", "line 2: … Did you mean seed?"),
        ("params.yaml", f"{STAGES}method:\n  credit:\n    kind: triag", "line 4: … Did you mean triage?"),
        ("params.yaml", f"{STAGES}method:\n  supervision:\n    detla: 1", "line 4: … Did you mean delta?"),
        ("params.yaml", "stages:\n- env: alfworld\n- env: webshp", "line 3: … Did you mean webshop?"),
        (
            "params.yaml",
            "stages:\n- env: alfworld\n  train:\n    steps: -1",
            "line 4: Bad setting stages.0.train.steps",
        ),
        ("params.yaml", "stages:\n- env: alfworld\n  name: 2024-05-01", "line 3: … Put it in quotes."),
        ("params.yaml", f"{STAGES}envs:\n  alfworld:\n    max_turn: 3", "line 4: … Did you mean max_turns?"),
        ("params.yaml", f"{STAGES}train:\n  # steps: 3", "line 2: … it is empty. Write {} or leave it out"),
        ("params.yaml", f"train:\n  steps:\xa03\n  tasks: 2\n{STAGES}", "line 3: … line 2 has a no-break space"),
        ("params.yaml", f"{STAGES}seed: \x00", "line 2: not valid YAML"),
        ("params.yaml", f"{STAGES}seed: !!python/name:os.getcwd", "line 2: not valid YAML"),
        ("params.yaml", f"{STAGES}[a]: 1", "line 2: a key must be a name"),
        ("profile.yml", "seed: 1\ntrain: {steps: many}", "line 2: Bad setting train.steps"),
        ("demonstrations.jsonl", '\n{"task": "a", "task": "b"}', "line 2: duplicate key 'task'"),
        ("demonstrations.jsonl", '{"task": "a", "action": ["x"]}', "line 1: … (did you mean actions?)"),
        ("demonstrations.jsonl", '[{"task": "a", "action": ["x"]}]', "item 1: … (did you mean actions?)"),
        ("demonstrations.jsonl", '\n\n{"task": "a",\n', "line 3: not valid JSON"),
        ("demonstrations.jsonl", '{"task": "a", "actions": ["\\ud800"]}', "line 1: actions.0"),
        ("test.jsonl", '{"id": 1, "question": "Q", "golden_answer": ["a"]}', "line 1: … (is golden_answer meant"),
        ("skills.json", CLEAN["skills.json"].replace("principle", "principal"), "line 5, … did you mean principle?"),
        ("params.yaml", f"{STAGES}method:\n  skills:\n    rule: paper", "line 4: … another kind than none."),
        ("SKILL.md", "\n---\nname: a\nname: b\n---\nAct.", "line 4: duplicate key 'name'"),
        ("SKILL.md", "---\nname: a\ndescription: When: cold\n---\nAct.", "line 3: not valid YAML"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(tmp_path, name, content, message):
    with pytest.raises(RatchetError, match=".*".join(map(re.escape, f"{name}, {message}".split("… ")))):
        read(tmp_path, name, content)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("published.json", '{"general_skills": [], "task_specific_skill": {}}', "Did you mean task_specific_skills"),
        ("published.json", CLEAN["published.json"].replace("when_to_apply", "when_to_aply"), "mean when_to_apply"),
        ("SKILL.md", "---\nname: a\ndescripton: b\n---\nAct.", "Is `descripton:` meant"),
        ("params.yaml", "", "The setting stages is missing"),
        ("profile.yml", "\n", "is empty"),
        ("skills.json", '{"version": "one", "skills": []}', "needs a format version"),
        ("skills.json", '{"version": 1, "skills": [\n{"title": "t", "id": "a",\n"id": "b"}]}', "duplicate key 'id'"),
        ("params.yaml", "seed: !!bool maybe", "not valid YAML"),
    ],
)
def test_a_mistake_of_a_whole_file_is_named_with_it(tmp_path, name, content, message):
    with pytest.raises(RatchetError, match=f"{name}.*{message}"):
        read(tmp_path, name, content)


def test_the_layer_that_wins_is_blamed(tmp_path):
    read(tmp_path, "params.yaml", f"{STAGES}train: {{steps: 3}}")
    with pytest.raises(RatchetError, match=r"^--set train: Bad setting train\.steps"):
        load_config(tmp_path, "smoke", ["train={steps: -1}"])
