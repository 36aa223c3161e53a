import pytest

from ratchet.config.loading import load_config
from ratchet.errors import RatchetError

DEFAULT, PLAIN = ("dapo", "triage"), ("grpo", "outcome")
LUFFY = "method.supervision.kind=luffy"
SFT = ["method.supervision.kind=sft", "method.backbone.kind=none"]


def kinds(config):
    return [(stage.method.backbone.kind, stage.method.credit.kind) for stage in config.stages]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ([], [DEFAULT] * 3),
        (["method.supervision.kind=joint"], [DEFAULT] * 3),
        ([LUFFY], [PLAIN] * 3),
        (SFT, [("none", "outcome")] * 3),
        (["train.group_size=1"], [("grpo", "triage")] * 3),
        ([f"stages.1.{LUFFY}"], [DEFAULT, PLAIN, DEFAULT]),
        ([LUFFY, "stages.1.method.supervision.kind=tsrl"], [PLAIN, DEFAULT, PLAIN]),
    ],
)
def test_a_kind_gives_way_only_in_the_stages_where_it_cannot_hold(root, changes, expected):
    assert kinds(load_config(root, "laptop", changes)) == expected


def test_the_other_kind_keeps_the_keys_that_it_takes(root):
    changes = ["method.backbone={kl: 0.5, rounds: 3}", "method.credit.weight=1", LUFFY]
    backbone = load_config(root, "laptop", changes).stages[0].method.backbone
    assert (backbone.kind, backbone.kl, backbone.clip_high) == ("grpo", 0.5, 1.2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["method.backbone.kind=dapo", LUFFY], "takes grpo, not dapo"),
        ([LUFFY, "method={backbone: {kind: dapo}}"], "takes grpo, not dapo"),
        ([LUFFY, "stages.0.method.credit.kind=triage"], "triage does not judge"),
        (["method.credit.kind=triage", *SFT], "there is no backbone"),
        (["method.supervision.kind=sft"], "needs backbone.kind=none"),
        (["method.backbone.otherwise=null", LUFFY], "takes grpo, not dapo"),
    ],
)
def test_a_kind_that_was_asked_for_never_gives_way(root, changes, message):
    with pytest.raises(RatchetError, match=message):
        load_config(root, "laptop", changes)


def test_kinds_that_are_edited_in_place_hold(root):
    params = root / "params.yaml"
    params.write_text(params.read_text().replace("kind: dapo", "kind: none"))
    with pytest.raises(RatchetError, match="with no backbone, supervision must be sft"):
        load_config(root)
    params.write_text(params.read_text().replace("kind: tsrl, delta: 0.5, anneal_steps: 50", "kind: sft"))
    assert kinds(load_config(root)) == [("none", "outcome")] * 3


def test_an_axis_that_is_not_in_the_way_keeps_its_kind(root):
    config = load_config(root, "laptop", ["method.skills={kind: slim, otherwise: none}", LUFFY])
    assert config.stages[0].method.skills.kind == "slim"


@pytest.mark.parametrize("place", ["", "stages.1."])
@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ("method.backbone.entrpy=0.1", "Did you mean entropy"),
        ("method.credit.weight=-3", "greater than or equal to 0"),
        ("method.backbone.otherwise=gpro", "Did you mean grpo"),
    ],
)
def test_a_slip_does_not_vanish_with_the_kind_that_gives_way(root, place, slip, message):
    with pytest.raises(RatchetError, match=f"^--set {place}method.*{message}"):
        load_config(root, "laptop", [place + slip, LUFFY])


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("method:\n  backbone: {kind: dapo, otherwise: gpro}", r"line 3: .*backbone\.otherwise.*Did you mean grpo\?"),
        ("method:\n  credit: {kind: triag, otherwise: outcome}", r"line 3: .*Did you mean triage\?"),
        ("method:\n  credit: triage\n  backbone: {otherwise: grpo}", "line 3: .*should hold `key: value`"),
    ],
)
def test_a_slip_is_refused_even_where_no_kind_gives_way(root, method, message):
    (root / "params.yaml").write_text(f"stages: [{{env: alfworld}}]\n{method}")
    with pytest.raises(RatchetError, match=message):
        load_config(root)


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
