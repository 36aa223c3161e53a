import pytest

from ratchet.common.errors import RatchetError
from ratchet.config import loading
from ratchet.config.loading import PARAMS_TEMPLATE, load_config, resolve
from ratchet.config.study import Study
from tests.helpers import DOORS, REPOSITORY


def test_the_template_is_the_repositorys_own_file():
    assert PARAMS_TEMPLATE.resolve() == (REPOSITORY / "params.yaml").resolve()


@pytest.mark.parametrize("profile", sorted(path.stem for path in (loading._HERE / "profiles").glob("*.yaml")))
def test_a_resolved_profile_resolves_to_itself(root, profile):
    config = load_config(root, profile)
    assert resolve(config.model_dump(mode="json"), root) == config


def test_set_lies_over_the_profile_and_a_stage_over_both(root):
    config = load_config(
        root, "smoke", ["train.steps=7", "stages.1.train.steps=9", "stages.2.method.supervision.delta=0.25"]
    )
    assert [stage.train.steps for stage in config.stages] == [7, 9, 7]
    assert [stage.method.supervision.delta for stage in config.stages] == [0.5, 0.5, 0.25]
    assert config.stages[0].train.tasks == 2


@pytest.mark.parametrize("change", ["train.steps=7", 'train={"steps": 7}'])
def test_set_reaches_the_stages_of_a_built_in_profile_but_not_those_that_the_user_wrote(root, change):
    stages = load_config(root, "small", ["stages.1.train.steps=9", change]).stages
    assert [(stage.train.steps, stage.train.tasks) for stage in stages] == [(7, 16), (9, 16), (7, 8)]
    (own := root / "own.yaml").write_text("stages: [{env: alfworld, train: {steps: 3}}]")
    assert load_config(root, str(own), [change]).stages[0].train.steps == 3


@pytest.mark.parametrize("change", ["method.supervision.kind=none", "method={supervision: {kind: none}}"])
def test_another_kind_leaves_the_old_kinds_keys_behind(root, change):
    assert load_config(root, "laptop", [change]).stages[0].method.supervision.model_dump() == {"kind": "none"}


def test_another_kind_leaves_behind_the_keys_that_were_written_for_the_default_one(root):
    params = "model: {name: org/model}\nstages: [{env: alfworld}]\nmethod: {retention: {anchor: {samples: 96}}}"
    (root / "params.yaml").write_text(params)

    def retention(kind):
        return load_config(root, "laptop", [f"method.retention.kind={kind}"]).stages[0].method.retention

    assert retention("none").model_dump() == {"kind": "none"}
    assert retention("guard").anchor.samples == 96
    study = Study(root, loading.load_layer(root, "laptop", []), ["tsrl", "tsrl+live"])
    assert study.configs["tsrl"].stages[0].method.retention.kind == "none"
    assert study.configs["tsrl+live"].stages[0].method.retention.anchor.samples == 96
    (root / "params.yaml").write_text(params.replace("anchor", "ankor"))
    with pytest.raises(RatchetError, match="ankor"):
        retention("none")


def test_commands_that_train_nothing_accept_a_method_with_no_kind(root):
    (root / "params.yaml").write_text("method: {supervision: {delta: 0.25}}\nenvs: {alfworld: {max_turns: 7}}")
    assert loading.env_settings(root, "alfworld").max_turns == 7


def test_a_stage_can_switch_supervision_on(root):
    changes = ["method.supervision.kind=none", "stages.1.method.supervision={kind: tsrl, delta: 0.25}"]
    assert [stage.method.needs.demonstrations for stage in load_config(root, "laptop", changes).stages] == [
        False,
        True,
        False,
    ]


def test_a_pretrained_model_gets_the_papers_recipe_and_not_the_pocket_models(root):
    config = load_config(root, "laptop", ["model.name=Qwen/Qwen3-4B"])
    train = config.stages[0].train
    assert (train.learning_rate, train.steps, train.tasks, train.group_size) == (1e-6, 150, 16, 8)
    assert (config.prompt.context, config.prompt.actions, config.base_envs) == ("window", "free", [])


def test_a_pocket_models_folder_keeps_the_pocket_defaults(root, policy):
    policy.save(root / "saved")
    config = load_config(root, "laptop", ["model.name=saved"])
    assert (config.model.name, config.prompt.wording, config.base_envs) == (str(root / "saved"), "brief", [])


def test_the_settings_of_an_environment_with_dots_in_its_name(root):
    name = f"examples.{DOORS}"
    config = load_config(root, "laptop", [f"stages=[{{env: '{name}'}}]", f"envs.{name}.max_turns=5"])
    assert (config.stages[0].name, config.envs[name].max_turns) == ("ColourDoors", 5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("train.step=3", r"no setting train\.step\. Did you mean steps\?"),
        ("method.supervision.detla=1", r"no setting method\.supervision\.detla\. Did you mean delta\?"),
        ("method.supervision.delta=2", r"method\.supervision\.delta: it should be less than or equal to 1, not 2"),
        ("method.supervision.kind=magic", r"supervision\.kind: it should be one of 'none', 'tsrl', .*, not 'magic'"),
        ("stages.1.train.learning_rate=.nan", r"stages\.1\.train\.learning_rate: it should be a finite number"),
        ("train.steps=true", r"train: steps cannot be true"),
        ("stages.7.env=webshop", "not a place in that list"),
        ("stages.0.env=alfword", r"Did you mean alfworld\?"),
        ("stages.0.env=nowhere:Env", "Cannot import the environment nowhere:Env"),
        ("stages.0.env=json:loads", "neither a subclass"),
        ("stages.0.env=webshop", "two stages are called 'webshop'"),
        ("stages.0.name=../up", "cannot name a folder"),
        ("stages.0.name=base", "taken by the run itself"),
        ("stages=[]", "Bad setting stages"),
        ("envs.webshp.max_turns=3", r"Did you mean webshop\?"),
        ("envs.scienceworld.tasks=[fly]", "no task 'fly'"),
        ("envs.alfworld.demonstrations=gone.jsonl", r"gone\.jsonl, which does not exist"),
        ("model=pocket", "should hold `key: value` settings"),
        ("seed", "key=value"),
        ("seed=[", "not valid YAML"),
    ],
)
def test_a_bad_setting_is_named(root, change, message):
    with pytest.raises(RatchetError, match=message):
        load_config(root, "laptop", [change])


def test_a_method_that_could_learn_nothing_is_refused(root):
    with pytest.raises(RatchetError, match="would learn nothing"):
        load_config(root, "laptop", ["train.group_size=1", "method.supervision.kind=none"])


def test_a_file_as_windows_saves_it_is_read_as_a_clean_one(root):
    text = PARAMS_TEMPLATE.read_text().replace("train: {}", "# naïve\ntrain: {learning_rate: 1e-6}")
    (root / "params.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_config(root).stages[0].train.learning_rate == 1e-6


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed: 1\nseed: 2\n", "line 2.*duplicate key"),
        (b"seed: 1\ntrain:\n\tsteps: 2\n", "line 3"),
        ("seed: 1".encode("utf-16"), "not UTF-8"),
        (b"- a\n", "must hold"),
        (b"", "stages is missing"),
    ],
)
def test_a_broken_file_is_explained(root, content, message):
    (root / "params.yaml").write_bytes(content)
    with pytest.raises(RatchetError, match=message):
        load_config(root)
