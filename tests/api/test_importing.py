"""Importing Ratchet leaves the process as it was."""

import json
import os
import sys

from tests.helpers import ratchet

SCRIPT = """
import gc, importlib, json, logging, os, pkgutil, random, signal, sys, threading, warnings

def state():
    return {
        "variables": dict(os.environ),
        "record factory": logging.getLogRecordFactory(),
        "logging": (logging.root.level, [*logging.root.handlers], logging.raiseExceptions),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "collector": gc.get_threshold(),
        "path": [*sys.path],
        "threads": threading.active_count(),
        "random": random.random,
    }

before = state()
import ratchet
heavy = sorted({"torch", "numpy", "pydantic", "prefect", "mlflow"} & sys.modules.keys())
import ratchet.agent, ratchet.envs, ratchet.methods
changed = [part for part, now in state().items() if now != before[part]]

import ratchet.flows.continual, ratchet.flows.sweep, huggingface_hub.constants as hub, mlflow.telemetry
print(json.dumps({
    "heavy": heavy,
    "changed": changed,
    "by the flows": [state()["record factory"] is before["record factory"], "DO_NOT_TRACK" in os.environ],
    "telemetry": [bool(mlflow.telemetry.get_telemetry_client()), not hub.HF_HUB_DISABLE_TELEMETRY],
}))
"""


def test_it_changes_nothing_and_still_no_library_loads_with_its_telemetry_on(tmp_path):
    kept = [f"{name}={os.environ[name]}" for name in ("PATH", "PYTHONPATH") if name in os.environ]
    shown = ratchet("-i", *kept, f"HOME={tmp_path}", sys.executable, "-c", SCRIPT, program="env", cwd=tmp_path)
    assert json.loads(shown.stdout) == {
        "heavy": [],
        "changed": [],
        "by the flows": [True, False],
        "telemetry": [False, False],
    }
