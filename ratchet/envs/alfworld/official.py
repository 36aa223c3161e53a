"""The official engine, in worker processes: it is not thread-safe, and it can hang."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import PriorityQueue

from ratchet.common.errors import EnvironmentFaultError, RatchetError
from ratchet.common.process_group import ProcessGroup
from ratchet.envs.base import Observation, Session
from ratchet.envs.shared_process import SharedProcess
from ratchet.storage.files import read_json

EPISODES_PER_PROCESS = 16
"""Each takes its own 34 MB copy of the planner, and more than these would only wait for the process's one core."""


def require_official_engine() -> None:
    if importlib.util.find_spec("alfworld") is None:
        raise RatchetError("The official ALFWorld engine is not installed: `pip install 'alfworld>=0.4.2'`.")


class OfficialEngine:
    def __init__(self, call_seconds: float) -> None:
        require_official_engine()
        self._call_seconds = call_seconds
        self._scratch = tempfile.TemporaryDirectory(prefix="ratchet-alfworld-")
        self._log = Path(self._scratch.name, "log")
        with self._log.open("w") as log:
            self._group = ProcessGroup(
                [sys.executable, "-P", str(Path(__file__).with_name("official_worker.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                cwd=self._scratch.name,
                # Importing alfworld creates this folder.
                env=os.environ | {"ALFWORLD_DATA": self._scratch.name},
            )
        self.process = self._group.process

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def ask(self, **request: object) -> Observation:
        assert self.process.stdin and self.process.stdout
        watchdog = threading.Timer(self._call_seconds, self.process.kill)
        watchdog.start()
        try:
            print(json.dumps(request), file=self.process.stdin, flush=True)
            text, actions, won = json.loads(self.process.stdout.readline())
        except (OSError, ValueError) as error:
            last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            self.close()
            raise EnvironmentFaultError(f"The official ALFWorld engine stopped or hung. {last_words}") from error
        finally:
            watchdog.cancel()
        return Observation(text, tuple(actions), score=float(won), done=won, success=won)

    def close(self) -> None:
        self._group.kill()
        with suppress(OSError), self.process:
            pass
        self._scratch.cleanup()


class OfficialEngines:
    """Each episode has a seat, which stands for one instance of the engine in one of the processes."""

    def __init__(self, count: int, call_seconds: float) -> None:
        self.seat_count = count * EPISODES_PER_PROCESS
        self.processes = [SharedProcess(partial(OfficialEngine, call_seconds)) for _ in range(count)]
        # The lowest seat goes first, so that no process or instance is started while an earlier one is free.
        self.free_seats: PriorityQueue[int] = PriorityQueue()
        for seat in range(self.seat_count):
            self.free_seats.put(seat)

    def close(self) -> None:
        for process in self.processes:
            process.close()


class OfficialSession(Session):
    """If another episode takes its process down, it replays its actions in the next one."""

    def __init__(self, engines: OfficialEngines, game_file: Path) -> None:
        self._game, self._engines = read_json(game_file), engines
        self._seat, self._is_closed = engines.free_seats.get(), False
        self._process = engines.processes[self._seat % len(engines.processes)]
        self._actions: list[str] = []
        try:
            with self._process.held() as engine:
                self.observation = self._begin_in(engine)
        except BaseException:
            self.close()
            raise
        self.goal = self.observation.text.rpartition("Your task is to: ")[2]

    def _begin_in(self, engine: OfficialEngine) -> Observation:
        observation = engine.ask(seat=self._seat, game=self._game)
        for action in self._actions:
            observation = engine.ask(seat=self._seat, action=action)
        self._engine = engine
        return observation

    def step(self, action: str) -> Observation:
        with self._process.held() as engine:
            if engine is not self._engine:
                self._begin_in(engine)
            self.observation = engine.ask(seat=self._seat, action=action)
        self._actions.append(action)
        return self.observation

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._engines.free_seats.put(self._seat)
