"""An environment that goes wrong on request. Workers import this file, so it imports little."""

import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

from examples.colour_doors import ColourDoors, Hallway, NoteReader
from ratchet.envs import EnvSettings, Observation


class UnreliableSettings(EnvSettings):
    resource_keys = ("folder",)

    folder: str
    """A file named CALL-TASK-HOW-N in it makes that call go wrong once."""


class Unreliable(ColourDoors):
    Settings = UnreliableSettings

    def misbehave(self, call, task):
        for order in Path(self.settings.folder).glob(f"{call}-{task.id}-*"):
            order.unlink()
            how = order.name.split("-")[2]
            if how == "differ":
                return Observation("The hall has changed.", ())
            if how == "unpicklable":
                return Observation("A lock.", (), view=threading.Lock())
            if how == "abandon" and os.fork() == 0:
                time.sleep(600)
            if how in ("exit", "abandon"):
                os._exit(7)
            if how == "hang":
                child = subprocess.Popen(["sleep", "600"])
                print(os.getpid(), child.pid, file=sys.stderr, flush=True)
                # Holds the interpreter's lock, so no thread of the worker could end it.
                re.fullmatch("(a+)+", "a" * 99 + "b")
            raise ConnectionError("the simulator died")
        return None

    def start(env, task):
        class Session(Hallway):
            def step(self, action):
                self.observation = env.misbehave("step", task) or super().step(action)
                return self.observation

            def close(self):
                env.misbehave("close", task)

        env.misbehave("start", task)
        return Session(task)

    def expert(env, task):
        class Expert(NoteReader):
            def advise(self, *seen):
                env.misbehave("advise", task)
                return super().advise(*seen)

        env.misbehave("expert", task)
        return Expert()


def unreliable(folder, **settings):
    return Unreliable(UnreliableSettings(folder=str(folder), **{"max_turns": 3} | settings), None)
