"""No setting gives way to another. A conflict is refused with the options that resolve it."""

import re

import pytest

from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config

DEFAULT, PLAIN = ("dapo", "triage"), ("grpo", "outcome")
LUFFY = "method.supervision.kind=luffy"
FIRST_VERSION = """version: 1
method:
  backbone: {kind: dapo, otherwise: grpo}
  credit: {kind: triage, otherwise: outcome}
stages: [{env: alfworld, method: {skills: {kind: none, otherwise: none}}}]
"""


def kinds(config):
    return [(stage.method.backbone.kind, stage.method.credit.kind) for stage in config.stages]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ([LUFFY], [PLAIN] * 3),
        (["method.supervision.kind=sft"], [("none", "outcome")] * 3),
        (["train.group_size=1"], [("grpo", "triage")] * 3),
        (["stages.1.train.group_size=1"], [DEFAULT, ("grpo", "triage"), DEFAULT]),
        ([f"stages.1.{LUFFY}"], [DEFAULT, PLAIN, DEFAULT]),
    ],
)
def test_a_conflict_is_refused_with_the_options_that_resolve_it(root, changes, expected):
    with pytest.raises(RatchetError, match="It can run with") as refusal:
        load_config(root, "laptop", changes)
    advice = re.findall(r"--set (\S+=\S+)", str(refusal.value).partition("It can run with")[2])
    assert kinds(load_config(root, "laptop", [*changes, *advice])) == expected


def test_a_value_on_the_command_line_outlives_a_change_of_kind(root):
    (root / "params.yaml").write_text(FIRST_VERSION)
    changes = ["train.group_size=1", "method.backbone.clip_high=1.5", "method.backbone.kind=grpo"]
    assert load_config(root, "laptop", changes).stages[0].method.backbone.clip_high == 1.5
    with pytest.raises(RatchetError, match=r"rounds\. It belongs to another kind than grpo"):
        load_config(root, "laptop", ["method.backbone.rounds=3", *changes])


def test_a_stored_file_with_otherwise_opens_and_no_kind_gives_way(root):
    (root / "params.yaml").write_text(FIRST_VERSION)
    assert kinds(load_config(root)) == [DEFAULT]
    with pytest.raises(RatchetError, match=r"--set stages\.0\.method\.backbone\.kind=grpo"):
        load_config(root, "laptop", ["train.group_size=1", "method.backbone.clip_high=1.5"])
    (root / "params.yaml").write_text(FIRST_VERSION.replace("version: 1", "version: 2"))
    with pytest.raises(RatchetError, match=r"There is no setting method\.backbone\.otherwise"):
        load_config(root)


@pytest.mark.parametrize("name", ["doors.YAML", "doors.Yml"])
def test_a_profile_is_found_whatever_the_case_of_its_suffix(root, name):
    (root / "profiles").mkdir()
    (root / "profiles" / name).write_text("seed: 7")
    assert load_config(root, "doors").seed == load_config(root, str(root / "profiles" / name)).seed == 7


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        ("tsrl-7b", PLAIN),
        ("tsrl-deepsearch-32b", PLAIN),
        ("slim-4b", PLAIN),
        ("reward-only", PLAIN),
        ("triage-7b", ("grpo", "triage")),
    ],
)
def test_a_profile_for_a_method_names_its_own_kinds(root, profile, expected):
    assert set(kinds(load_config(root, profile))) == {expected}
