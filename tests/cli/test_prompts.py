import re

import pytest
from typer.testing import CliRunner

from ratchet.cli.main import application
from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config
from ratchet.storage.files import write_jsonl
from ratchet.training.demonstrations import Demonstration, record
from ratchet.training.imitation import demonstration_rows
from tests.helpers import DOORS, doors

VARIANTS = """
from colour_doors import ColourDoors
from ratchet.envs import Advice, Expert

class Untaught(ColourDoors):
    def expert(self, task):
        return None

class Silent(Expert):
    def advise(self, goal, history, observation):
        return None

class Stumped(ColourDoors):
    def expert(self, task):
        return Silent()

class Garish(ColourDoors):
    rules = "\\x1b[2JLook."

class Unlisted(ColourDoors):
    def start(self, task):
        session = super().start(task)
        session.observation = type(session.observation)("A hall.", ("wait",))
        return session
"""
FULL = ("--set", "prompt={context: window, actions: free, wording: full}")


@pytest.fixture
def prompts(workspace, monkeypatch):
    (workspace.root / "door_variants.py").write_text(VARIANTS)
    monkeypatch.chdir(workspace.root)
    return lambda *arguments: (
        CliRunner().invoke(application(["prompts"]), ["prompts", *arguments], catch_exceptions=False).output
    )


def test_it_shows_the_tokens_that_training_gets_and_loads_no_weights(prompts, workspace, policy):
    policy.save(workspace.root / "tiny")
    (workspace.root / "tiny" / "model.safetensors").unlink()
    shown = prompts(DOORS, "--set", "model.name=tiny", *FULL, "--task", "7")
    env, settings = doors(), load_config(workspace.root, assignments=["model.name=tiny", FULL[1]]).prompt
    task = env.find_task("7")
    rows = demonstration_rows(policy.codec, settings, env, task, record(env, task))
    assert len(rows) == 2
    for row in rows:
        start = row.positions[0]
        assert f"prompt, {start} tokens ===\n{policy.codec.decode(row.tokens[:start])}\n" in shown
        assert f"⟦{policy.codec.decode(row.tokens[start:])}⟧" in shown


def test_for_the_pocket_model_it_shows_the_text_the_choices_and_what_is_forced(prompts):
    shown = prompts(DOORS, "--task", "7")
    assert "has no tokenizer" in shown
    assert "choices ===\nread note\nopen red\n" in shown
    assert "⟦ read⟧ note<|end|>" in shown
    assert re.search(r"continued from the last target ===\n The note says \w+<\|reply\|>", shown)


def test_the_thought_is_left_unmarked_where_only_actions_are_imitated(prompts):
    shown = prompts(DOORS, *FULL, "--set", "prompt.imitate=action", "--turns", "1")
    assert "</think>⟦<action>read note</action><|end|>⟧" in shown
    assert ("Turn 1 of 2" in shown, "Turn 2" in shown) == (True, False)


@pytest.mark.parametrize(
    ("env", "why"),
    [("Untaught", "There is no expert."), ("Stumped", "does not win"), ("Unlisted", "does not offer")],
)
def test_with_nothing_to_train_on_it_shows_the_first_prompt_and_says_why(prompts, env, why):
    shown = prompts(f"door_variants:{env}")
    assert all(part in shown for part in (why, "Only the first prompt is shown.", "Leave by the right door."))
    assert "target" not in shown


def test_it_shows_your_own_demonstration_and_refuses_one_that_loses(prompts, workspace):
    winning = record(doors(), doors().find_task("7")).actions[-1:]
    own = [Demonstration(task="7", actions=winning, reasons=["A hunch."]), Demonstration(task="8", actions=["wait"])]
    write_jsonl(workspace.root / "own.jsonl", own[:1])
    arguments = (DOORS, *FULL, "--set", f"envs.{DOORS}.demonstrations=own.jsonl")
    assert "<think>A hunch.</think>" in prompts(*arguments)
    assert "has no demonstration of this task" in prompts(*arguments, "--task", "8")
    write_jsonl(workspace.root / "own.jsonl", own)
    with pytest.raises(RatchetError, match="cannot be used: it does not win"):
        prompts(*arguments, "--task", "8")


def test_it_shows_the_skills_that_the_stage_starts_with(prompts, workspace):
    skill = '{"skill_id": "one", "title": "Read", "principle": "Notes never lie.", "when_to_apply": "Always."}'
    (workspace.root / "bank.json").write_text(f'{{"general_skills": [{skill}]}}')
    assert "Notes never lie." in prompts(DOORS, *FULL, "--set", "method.skills={kind: static, bank: bank.json}")


def test_an_environments_text_cannot_command_the_terminal(prompts):
    assert "\\u001b[2JLook." in prompts("door_variants:Garish", *FULL)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["alfwrld"], "Did you mean alfworld"),
        ([DOORS, "--task", "none"], "There is no task 'none'"),
        ([DOORS, "--profile", "none"], "There is no profile"),
        ([DOORS, "--set", "prompt.imitate=thought"], "prompt.imitate"),
        ([DOORS, *FULL, "--set", "prompt.max_prompt_tokens=32"], "max_prompt_tokens"),
    ],
)
def test_bad_input_is_named(prompts, arguments, message):
    with pytest.raises(RatchetError, match=message):
        prompts(*arguments)
