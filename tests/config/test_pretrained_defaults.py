import pytest

from ratchet.common.errors import RatchetError
from ratchet.config.loading import as_layer, load_config, resolve
from ratchet.config.migrations import upgraded
from ratchet.results.branching import plan_run
from ratchet.results.run_folder import default_name, open_run
from ratchet.storage.store import fingerprint, identity
from ratchet.tasks.observers.announcing import method_lines

PRETRAINED = "model.name=Qwen/Qwen2.5-1.5B-Instruct"


def config_of(root, *settings, profile="laptop"):
    return load_config(root, profile, settings)


def kinds(config):
    return [axis.kind for _, axis in config.stages[0].method]


def test_each_model_has_its_own_method_and_only_a_pretrained_one_is_anchored_and_probed(root):
    pocket, pretrained = config_of(root), config_of(root, PRETRAINED)
    assert kinds(pocket) == ["dapo", "tsrl", "triage", "none", "live"]
    assert kinds(pretrained) == ["grpo", "tsrl", "outcome", "none", "live"]
    assert (pocket.stages[0].method.needs.anchor, pocket.ability_probes) == (None, [])
    assert all(stage.method.needs.anchor for stage in pretrained.stages)
    assert [probe.title for probe in pretrained.ability_probes] == ["own_text"]
    assert pretrained.stages[0].method.supervision.delta == 0


@pytest.mark.parametrize(
    ("settings", "rate"),
    [((), 1e-6), (("model.lora={}",), 1e-4), (("model.lora={}", "train.learning_rate=3e-5"), 3e-5)],
)
def test_lora_has_its_own_rate(root, settings, rate):
    assert config_of(root, PRETRAINED, *settings).stages[0].train.learning_rate == rate


def test_the_method_and_rate_in_force_are_announced(root):
    config = config_of(root, PRETRAINED, "model.lora={rank: 8}", "stages.2.method.retention.anchor=null")
    method = "grpo + tsrl + live, training LoRA of rank 8 at a learning rate of 0.0001 (adamw, constant)."
    assert list(method_lines(config)) == [
        f"Method for alfworld, webshop: {method} The base is protected.",
        f"Method for scienceworld: {method} The base is not protected.",
    ]


def test_a_probe_of_the_users_does_not_displace_the_default_one(root):
    (root / "facts.csv").write_text("question,answer\nWhich?,this\n")
    config = config_of(root, PRETRAINED, "probes=[aime24, {kind: questions, file: facts.csv}]")
    assert [probe.title for probe in config.ability_probes] == ["own_text", "facts"]
    assert (config.ability_probes[1].file, config.columns[-1]) == (root / "facts.csv", "aime24")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("probes=[{kind: own_text}, {kind: own_text}]", "two probes are called 'own_text'"),
        ("probes=[{kind: text, file: missing.txt}]", "missing.txt"),
        ("probes=[{kind: question, file: params.yaml}]", "questions"),
        ("probes=[{kind: questions, file: params.yaml, tolerance: 5}]", "5 points are written 0.05"),
        ("method.retention.anchor.samples=0", "protects nothing"),
    ],
)
def test_a_bad_probe_or_anchor_is_refused(root, setting, message):
    with pytest.raises(RatchetError, match=message):
        config_of(root, PRETRAINED, setting)


def test_a_run_says_so_if_the_default_probe_is_turned_off(root):
    config = config_of(root, PRETRAINED, "probes=[{kind: own_text, samples: 0}]")
    assert config.ability_probes == []
    assert list(method_lines(config))[-1].startswith("No probe measures")


def test_a_run_from_before_the_recap_and_the_anchor_is_neither_changed_nor_begun_again_unasked(workspace):
    def without_new_keys(value):
        if isinstance(value, dict):
            return {key: without_new_keys(part) for key, part in value.items() if key not in ("recap", "anchor")}
        return list(map(without_new_keys, value)) if isinstance(value, list) else value

    def name_with(*settings):
        return default_name(workspace, "laptop", identity(config_of(workspace.root, *chosen, *settings)))

    chosen = (PRETRAINED, "method.retention.kind=guard", "stages=[{env: alfworld}]")
    config = config_of(workspace.root, *chosen)
    recorded = without_new_keys([identity(config), as_layer(config, workspace.root)])
    with open_run(workspace, "laptop-0123abcd", *recorded) as folder:
        (folder.path / "alfworld/model").mkdir(parents=True)
    with pytest.raises(RatchetError, match=r"prompt\.recap: was False, now True"):
        name_with()
    with pytest.raises(RatchetError, match=r"anchor\.weight: was None"):
        name_with("prompt.recap=false")
    assert name_with("prompt.recap=false", "method.retention.anchor=null") == folder.name
    assert name_with("seed=1") != folder.name
    with pytest.raises(RatchetError, match=r"retention\.kind: was 'guard', now 'live'"):
        name_with("prompt.recap=false", "method.retention.kind=live")
    plan = plan_run(workspace.root, "laptop", [*chosen[1:], "stages=[{env: webshop}]"], folder.name)
    assert [bool(stage.method.needs.anchor) for stage in plan.config.stages] == [False, True]


@pytest.mark.parametrize("profile", ["small", "searchqa", "cluster"])
def test_recorded_settings_give_the_same_keys_in_the_store(root, profile):
    config = config_of(root, profile=profile)
    assert fingerprint(identity(resolve(as_layer(config, root), root))) == fingerprint(identity(config))


def test_an_agent_that_was_recorded_before_the_recap_plays_without_one():
    assert upgraded({"prompt": (free := {"actions": "free"})})["prompt"] == free | {
        "recap": False,
        "require_reasoning": True,
    }
    assert upgraded({"prompt": {"recap": True}})["prompt"]["recap"]
