"""No stored result outlives an edit to anything that a user's environment runs or reads."""

import json
import sys

import pytest

from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config
from ratchet.results.comparison import compare
from ratchet.results.measured import Arm, MeasuredRun
from ratchet.storage.files import read_json
from ratchet.tasks.graph import dvc_yaml as dvc_plan
from tests.helpers import DOORS_PARAMS, make_workspace, ratchet, run_plainly

DOORS = "from colour_doors import *\nimport importlib, subprocess, sqlite3, sys\nfrom pathlib import Path\n"
PLAIN = "class Env(ColourDoors): ...\n"


def on_start(statement):
    return f"""{DOORS}
class Env(ColourDoors):
    def start(self, task):
        {statement}
        return super().start(task)
"""


GAME = """
import gymnasium
class Game(gymnasium.Env):
    def reset(self, seed=None, options=None):
        return f"Round {seed}", {"admissible_actions": ["go"]}
    def step(self, action):
        return "Done", 1.0, True, False, {}
"""
WRAPPER = """
import gymnasium, game
class Env(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(game.Game())
"""
# Each environment's source, and the file whose edit must outdate it.
CASES = {
    "wrapper": (WRAPPER, "wrapper.py"),
    "alias": (f"{DOORS}Env = ColourDoors\n", "alias.py"),
    "dynamic": (f"{DOORS}importlib.import_module('dyn' + 'amic_rules')\n{PLAIN}", "dynamic_rules.py"),
    "namespace": (f"{DOORS}import folder.rules\n{PLAIN}", "folder/rules.py"),
    "far": (f"{DOORS}import far_rules\n{PLAIN}", "../elsewhere/far_rules.py"),
    "linked": (f"{DOORS}import link.rules\n{PLAIN}", "../elsewhere/package/rules.py"),
    "installed": (f"{DOORS}import library\n{PLAIN}", "../site-packages/library/rules.py"),
    "sharing": (f"{DOORS}import dynamic_rules\n{PLAIN}", "dynamic_rules.py"),
    "late": (on_start("importlib.import_module('late_rules')"), "late_rules.py"),
    "data": (on_start("Path('levels.txt').read_text()"), "levels.txt"),
    "listing": (on_start("list(Path('levels').iterdir())"), "levels/new.txt"),
    "script": (on_start("task.id == '0' and subprocess.run(['sh', 'engine.sh'])"), "engine.sh"),
    "working": (on_start("Path('in_worker.txt').read_text()"), "in_worker.txt"),
    "hidden": (on_start("Path('..', '.cache', 'tasks').read_text()"), "../.cache/tasks"),
    "output": (on_start("Path('outputs', 'tasks').read_text()"), "outputs/tasks"),
    "packaged": (on_start("import kit; Path(kit.__path__[0], 'tasks').read_text()"), "../site-packages/kit/tasks"),
    "compiled": (on_start("import pyarrow; pyarrow.OSFile('table.parquet').close()"), "table.parquet"),
    "untouched": (on_start("print(task, file=open('log.txt', 'a')); Path('.token').read_text()"), None),
}
PACKAGES = [f"../site-packages/{name}/__init__.py" for name in ("library", "kit")]
ASK = """
import json, sys
from pathlib import Path
from ratchet.config.loading import load_config
from ratchet.tasks.graph.data_nodes import Demonstrate
from ratchet.tasks.graph.results import Results
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.runtime.runtime import Runtime
from ratchet.config.workspace import Workspace

workspace, names = Workspace(Path.cwd()), [f"{name}:Env" for name in sys.argv[1:]]
changes = [f"probes={json.dumps(names)}", "envs.working:Env.workers=1"]
with Runtime(workspace, load_config(workspace.root, "laptop", changes)) as pipeline:
    results = Results(pipeline, Runner(workspace))
    print(json.dumps({name: results.folder(Demonstrate(f"{name}:Env")).name for name in sys.argv[1:]}))
"""


@pytest.mark.slow
def test_an_edit_outdates_the_environments_that_loaded_the_file_and_no_other(workspace):
    root = workspace.root
    for file in (*(edited for _, edited in CASES.values() if edited), ".token", *PACKAGES):
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).write_text("# As it was.\n")
    (root / "levels" / "new.txt").rename(root / "levels" / "old.txt")
    (root / "link").symlink_to(root.parent / "elsewhere" / "package")
    (root / "game.py").write_text(GAME)
    for name, (source, _) in CASES.items():
        (root / f"{name}.py").write_text(source)
    paths = {"PYTHONPATH": f"{root.parent / 'elsewhere'}:{root.parent / 'site-packages'}"}

    def results():
        return json.loads(ratchet("-c", ASK, *CASES, cwd=root, program=sys.executable, env=paths).stdout)

    before = results()
    for file in (*(edited for _, edited in CASES.values() if edited), ".token"):
        with (root / file).open("a") as edited:
            edited.write("# An edit.\n")
    after = results()
    assert [name for name in CASES if before[name] == after[name]] == ["untouched"]


LOCKED = f"""{DOORS}
class Door(Hallway):
    def step(self, action):
        Path(__file__).with_name("sandbox.py").write_text(f"# {{random.random()}}")
        Path(__file__).with_name("sandbox.py").read_text()
        is_locked = Path(__file__).with_name("lock" + ".txt").read_text() == "locked"
        self.observation = Observation("It is over.", (), done=True, success=not is_locked)
        return self.observation

class Env(ColourDoors):
    def start(self, task):
        return Door(task)
"""


def test_a_run_follows_a_file_that_is_read_only_while_playing(tmp_path):
    workspace = make_workspace(tmp_path / "locks")
    (workspace.root / "locks.py").write_text(LOCKED)
    (workspace.root / "params.yaml").write_text(
        DOORS_PARAMS.replace('env: "colour_doors:ColourDoors"', "env: 'locks:Env'")
    )

    def run(lock, *changes, **options):
        (workspace.root / "lock.txt").write_text(lock)
        folder = run_plainly(
            workspace, "train.steps=1", "registry.enabled=false", "checks.min_coverage=0", *changes, **options
        ).folder
        return folder.path, read_json(folder.metrics)["success"][-1]

    (first, won), (second, lost) = run("open"), run("locked")
    assert (won, lost, read_json(first / "metrics.json")["success"][-1]) == ([1], [0], [1])
    with pytest.raises(RatchetError, match=r"another version of lock\.txt"):
        run("locked", name=first.name)
    onward = ("stages=[{env: 'locks:Env', name: next}]",)
    assert len({run("locked", *onward, origin=first.name)[0] for _ in range(2)}) == 1
    notes = compare([Arm(at.name, [MeasuredRun.read(at)]) for at in (first, second)]).notes
    assert any("different versions of lock.txt" in note for note in notes)

    dvc_plan.write_pipeline(workspace, "laptop")
    second.rename(workspace.root / "outputs")
    config = load_config(workspace.root)
    assert [dvc_plan.follow_loaded_files(workspace, config, "laptop") for _ in range(2)] == [["lock.txt"], []]
