"""`ratchet.train`. The tutorial calls it too, from an installed wheel."""

import json
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import ratchet
from ratchet.api.training import _as_written
from ratchet.config.loading import PARAMS_TEMPLATE
from tests import helpers

SCRIPT = """
import asyncio, contextlib, io, json, logging, os, signal, sys
import ratchet
from ratchet.methods import Kind, KindSettings

class Marker(Kind):
    def after_step(self, stage, step):
        step.metrics["marked"] = 1

class Marking(KindSettings):
    def build(self):
        return Marker()

class Cell(io.StringIO):
    '''As a notebook's output, whose reader presses the stop button once.'''
    def write(self, text):
        super().write(text)
        if text.startswith("Evaluating base") and self.getvalue().count("Stopped") == 0:
            os.kill(os.getpid(), signal.SIGINT)

async def main():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    settings = {"train": {"steps": 20}, "method": {"credit": {"kind": Marking}}, "registry": {"enabled": False}}
    before, cell = (dict(os.environ), logging.getLogRecordFactory()), Cell()
    with contextlib.redirect_stdout(cell):
        try:
            ratchet.train(settings, name="first")
        except KeyboardInterrupt:
            print("It was interrupted.")
        run = ratchet.train(settings, name="first")
    is_same = before == (dict(os.environ), logging.getLogRecordFactory()) and "torch" not in sys.modules
    print(json.dumps([str(run.folder), run.metrics["success"], cell.getvalue(), is_same]))

if __name__ == "__main__":
    asyncio.run(main())
"""


@pytest.mark.slow
def test_a_script_with_an_event_loop_trains_its_own_kind_and_resumes_after_ctrl_c(workspace):
    (workspace.root / "mine.py").write_text(SCRIPT)
    # As Jupyter sets it.
    shown = helpers.ratchet("mine.py", program=sys.executable, cwd=workspace.root, env={"FORCE_COLOR": "1"})
    folder, success, output, is_same = json.loads(shown.stdout)
    assert (Path(folder), len(success), is_same) == (workspace.root / "runs" / "first", 2, True)
    assert output.index("Stopped.") < output.index("It was interrupted.") < output.index("Report: ")
    assert ("tsrl + mine:Marking" in output, "\x1b" in output) == (True, False)
    assert (Path(folder) / "ColourDoors" / "history.jsonl").read_text().count('"marked"') == 20


@pytest.mark.parametrize(
    ("file", "advice"), [("test.py", 'under `if __name__ == "__main__":`'), ("my-run.py", "rename")]
)
def test_a_script_that_the_run_could_not_import_is_told_why(workspace, file, advice):
    unguarded = SCRIPT.partition("class Cell")[0] + 'ratchet.train({"method": {"credit": {"kind": Marking}}})'
    (workspace.root / file).write_text(unguarded)
    finished = subprocess.run([sys.executable, file], cwd=workspace.root, capture_output=True, text=True)
    assert advice in finished.stderr.splitlines()[-1]


def test_a_new_folder_becomes_a_workspace_and_bad_settings_raise(tmp_path):
    with pytest.raises(ratchet.RatchetError, match=r"no setting train.stpes. Did you mean steps"):
        ratchet.train({"train": {"stpes": 20}}, workspace=tmp_path / "new")
    assert [path.read_text() for path in (tmp_path / "new").iterdir()] == [PARAMS_TEMPLATE.read_text()]


def test_pythons_values_become_those_of_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = {"seeds": range(2), "rate": np.float32(0.5), "file": Path("a.txt"), helpers.ColourDoors: (None, True)}
    assert _as_written(given) == {
        "seeds": [0, 1],
        "rate": 0.5,
        "file": str(tmp_path / "a.txt"),
        "examples.colour_doors:ColourDoors": [None, True],
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("small", "must be a mapping"),
        ({"seed": object()}, "take text, numbers"),
        ({"stages": [{"env": "__main__:Mine"}]}, "Mine is in no file"),
    ],
)
def test_what_no_run_could_record_is_refused(settings, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", ModuleType("__main__"))
    with pytest.raises(ratchet.RatchetError, match=message):
        ratchet.train(settings)
