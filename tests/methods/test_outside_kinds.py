"""Kinds that live in a user's workspace or package."""

import json
import shutil
import sys
from itertools import count

import pytest

from ratchet.common.errors import RatchetError
from ratchet.config.layers import read_layer
from ratchet.config.loading import load_config
from ratchet.config.study import named_method
from ratchet.envs import own_code
from ratchet.methods import outside
from ratchet.methods.settings import AXES
from ratchet.results.history import read_history
from ratchet.storage.store import identity
from ratchet.tasks.agents.exporting import export_agent
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.agents.stored_agent import StoredAgent
from ratchet.tasks.checks.preflight import preflight
from ratchet.tasks.graph.dvc_yaml import write_pipeline
from tests.helpers import DOORS, REPOSITORY, opened_graph, run_plainly, trained_stage

COUNTING = """
from pathlib import Path
from ratchet import RatchetError
from ratchet.methods import Kind, KindSettings, LlmSettings, Needs
from {name}_helper import AMOUNT

class Counter(Kind):
    def __init__(self, amount):
        self.amount, self.total = amount, 0

    def after_step(self, stage, step):
        self.total += self.amount
        step.metrics |= {{"total": self.total, "demonstrations": len(stage.demonstrations)}}

    def state(self):
        return {{"total": self.total}}

    def restore(self, state):
        self.total = state["total"]

class Counting(KindSettings):
    weight: float = 1.0
    kl: float = 0.5
    tables: list[Path] = []
    helper: LlmSettings | None = None
    code: str = ""
    names: frozenset[int] = frozenset()
    wants: dict = {{}}

    def build(self):
        return Counter(AMOUNT * self.weight)

    def needs(self):
        return Needs(**self.wants)

class Fussy(Counting):
    def check_environment(self, name, env):
        raise RatchetError(f"{{name}} is too easy.")

class Alone(Counting):
    trains_alone, plays_episodes = True, False

class Unfinished(KindSettings): ...
"""
RETIRING = """
from ratchet.methods import BankSettings, StagePosition, StaticSkills

class Retire(StaticSkills):
    def after_stage(self, stage):
        skills = self.library.bank.active(self.library.env)
        self.library.record(skills, StagePosition(stage.seed, stage.name, 4), "retire", "It is over.")

class Retiring(BankSettings):
    def build_with(self, library):
        return Retire(library)
"""
_numbers = count()


def as_a_new_process(*modules):
    for module in modules:
        sys.modules.pop(module, None)
    for cached in (outside.outside_kind, outside.installed_kinds, own_code.source_digest, own_code.imported_by):
        cached.cache_clear()


@pytest.fixture
def module(workspace):
    name = f"counting{next(_numbers)}"
    (workspace.root / f"{name}.py").write_text(COUNTING.format(name=name))
    (workspace.root / f"{name}_helper.py").write_text("AMOUNT = 1")
    sys.path_importer_cache.clear()
    return name


def stage_key(workspace, *settings):
    with opened_graph(workspace, *settings) as (graph, results):
        return graph.stages[0].key(results)


@pytest.mark.parametrize("axis", AXES)
def test_a_kind_trains_on_any_axis_and_resumes_with_its_state(workspace, module, axis):
    def stop(history):
        if len(history) == 3:
            raise KeyboardInterrupt

    settings = [f"method.{axis}={{kind: '{module}:Counting', weight: 2}}", "train.checkpoint_every=2"]
    settings += ["method.supervision.kind=none"] * (axis == "backbone")
    with pytest.raises(KeyboardInterrupt):
        trained_stage(workspace, *settings, on_step=stop)
    assert [step["total"] for step in read_history(trained_stage(workspace, *settings))] == [2, 4, 6, 8]


@pytest.mark.parametrize("edited", ["{}.py", "{}_helper.py", "table.txt"])
def test_an_edit_to_its_code_or_its_files_trains_again_and_dvc_follows_them(workspace, module, edited):
    (workspace.root / "table.txt").write_text("1")
    params = workspace.root / "params.yaml"
    params.write_text(f"{params.read_text()}method: {{retention: {{kind: '{module}:Counting', tables: [table.txt]}}}}")
    before = stage_key(workspace)
    as_a_new_process(module, f"{module}_helper")
    assert stage_key(workspace) == before
    with (workspace.root / edited.format(module)).open("a") as file:
        file.write("\n# An edit.\n")
    as_a_new_process(module, f"{module}_helper")
    assert stage_key(workspace) != before
    write_pipeline(workspace, "laptop")
    assert edited.format(module) in read_layer(workspace.root / "dvc.yaml")["stages"]["train-ColourDoors"]["deps"]


def test_a_run_is_not_resumed_with_other_code_and_its_agent_needs_no_code(workspace, module):
    settings = (f"method.credit.kind={module}:Counting", "registry.enabled=false")
    run = run_plainly(workspace, *settings, name="n")
    (workspace.root / f"{module}_helper.py").write_text("AMOUNT = 22")
    as_a_new_process(module, f"{module}_helper")
    with pytest.raises(RatchetError, match=r"stages.0.method.credit.source code: was"):
        run_plainly(workspace, *settings, name="n")
    (workspace.root / f"{module}.py").unlink()
    as_a_new_process(module)
    export_agent(StoredAgent.of_run(run.folder.path), workspace.root / "exported", workspace.root)
    assert StoredAgent.of(workspace.root / "exported").config(workspace.root).columns == [DOORS]


def test_it_gets_demonstrations_only_if_it_needs_them(workspace, module):
    def seen(wants):
        kind = f"method.supervision={{kind: '{module}:Counting', wants: {wants}}}"
        return read_history(trained_stage(workspace, kind, "train.steps=1"))[0]["demonstrations"]

    assert (seen("{}"), seen("{demonstrations: true}")) == (0, 200)


def test_its_identity_has_all_its_settings_and_a_set_in_one_order(workspace, module):
    def identity_with(settings):
        return identity(
            load_config(workspace.root, "laptop", [f"method.credit={{kind: '{module}:Counting', {settings}}}"])
        )

    assert identity_with("code: x") != identity_with("code: y")
    # These two collide in a small set, which therefore keeps them in the order in which they came.
    assert identity_with("names: [0, 8]") == identity_with("names: [8, 0]")


def test_a_kind_that_needs_episodes_is_refused_beside_one_that_plays_none(workspace, module):
    method = f"{{backbone: {{kind: none}}, supervision: {{kind: '{module}:Alone'}}, skills: {{kind: accumulate}}}}"
    with pytest.raises(RatchetError, match=r"accumulate learns from episodes, and \S+ plays no episodes"):
        load_config(workspace.root, "laptop", [f"method={method}"])


def test_a_kind_with_a_bank_changes_what_the_agent_keeps(workspace, module):
    (workspace.root / f"{module}_bank.py").write_text(RETIRING)
    skill = {"skill_id": "a", "title": "Read", "principle": "Read the note.", "when_to_apply": "First."}
    (workspace.root / "bank.json").write_text(json.dumps({"general_skills": [skill]}))
    result = trained_stage(workspace, f"method.skills={{kind: '{module}_bank:Retiring', bank: bank.json}}")
    [kept] = Snapshot.of(result).read_bank().skills
    assert (kept.active, [decision.reason for decision in kept.history]) == (False, ["It is over."])


def test_a_fixed_length_is_declared(workspace, module):
    kind = f"method.credit={{kind: '{module}:Counting', wants: {{fixed_length: its curriculum}}}}"
    [stage] = load_config(workspace.root, "laptop", [kind, "train.schedule=constant"]).stages
    assert (stage.method.why_length_matters(stage.train), stage.method.lasting_steps(stage.train)) == (
        "its curriculum",
        0,
    )


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("{kind: 'M:Fussy'}", "is too easy"),
        ("{kind: 'M:Counting', helper: {url: 'http://localhost', model: m, api_key_variable: NO_KEY}}", "NO_KEY"),
    ],
)
def test_what_it_lacks_is_found_before_training(workspace, module, kind, message):
    with (
        opened_graph(workspace, f"method.credit={kind.replace('M:', f'{module}:')}") as (_, results),
        pytest.raises(RatchetError, match=message),
    ):
        preflight(results.runtime)


def test_a_models_defaults_reach_only_the_settings_that_it_inherits(workspace, module):
    heir = (
        "from ratchet.methods import ClippedSettings, Grpo\nclass Heir(ClippedSettings):\n def build(s): return Grpo(s)"
    )
    (workspace.root / f"{module}_heir.py").write_text(heir)
    kinds = (f"{module}:Counting", f"{module}_heir:Heir")
    configs = [load_config(workspace.root, "laptop", [f"method.backbone.kind={kind}"]) for kind in kinds]
    assert [config.stages[0].method.backbone.kl for config in configs] == [0.5, 0]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("credit.kind=nowhere:Credit", "cannot import nowhere:Credit: ModuleNotFoundError"),
        ("credit.kind=M:Absent", "has no attribute 'Absent'"),
        ("credit.kind=M:Counter", "no subclass of ratchet.methods.KindSettings"),
        ("credit.kind=M:Unfinished", "does not define build"),
        ("credit.kind=M_broken:Credit", "ZeroDivisionError"),
        ("credit.kind=triag", r"'value', or module:Class, not 'triag'. Did you mean triage"),
        ("credit={kind: 'M:Counting', wieght: 2}", "no setting method.credit.wieght"),
        ("credit={kind: 'M:Counting', weight: heavy}", "method.credit.weight: it should be a valid number"),
        ("retention.kind=examples.brevity:BrevitySettings", "is a kind of credit, and not of retention"),
    ],
)
def test_a_slip_is_named(workspace, module, setting, message):
    (workspace.root / f"{module}_broken.py").write_text("1 / 0")
    with pytest.raises(RatchetError, match=message):
        load_config(workspace.root, "laptop", [f"method.{setting}".replace("M", module)])


def test_an_entry_point_gives_the_released_example_a_short_name(workspace, request):
    shutil.copy(REPOSITORY / "tests/compatibility/released/brevity.py", workspace.root / "released_brevity.py")
    (package := workspace.root / "kit-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: kit\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[ratchet.methods]\nbrief = released_brevity:BrevitySettings\n")
    as_a_new_process()
    request.addfinalizer(as_a_new_process)
    request.addfinalizer(lambda: shutil.rmtree(package))
    assert named_method("tsrl+brief")["method"]["credit"] == {"kind": "brief"}
    run = run_plainly(workspace, "method.credit.kind=brief", "registry.enabled=false")
    assert run.config.model_dump(mode="json", warnings="error")["stages"][0]["method"]["credit"]["kind"] == "brief"
    assert any(step["credit/mean"] > 0 for step in read_history(run.stage_result(0)))


def test_a_study_needs_to_know_the_axis(workspace, module):
    with pytest.raises(RatchetError, match="does not say which `axis`"):
        named_method(f"{module}:Counting")
