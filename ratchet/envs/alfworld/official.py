"""The official engine, in worker processes: it is not thread-safe, and it can hang."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from ratchet.common.errors import EnvironmentFaultError, RatchetError
from ratchet.common.process_group import ProcessGroup
from ratchet.envs.base import Observation, Session
from ratchet.envs.pool import Pool
from ratchet.storage.files import read_json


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


class OfficialSession(Session):
    def __init__(self, pool: Pool[OfficialEngine], game_file: Path) -> None:
        game = read_json(game_file)
        self._pool = pool
        self._engine: OfficialEngine | None = pool.acquire()
        try:
            self.observation = self._engine.ask(game=game)
        except BaseException:
            self.close()
            raise
        self.goal = self.observation.text.rpartition("Your task is to: ")[2]

    def step(self, action: str) -> Observation:
        assert self._engine
        self.observation = self._engine.ask(action=action)
        return self.observation

    def close(self) -> None:
        if self._engine:
            self._pool.release(self._engine)
            self._engine = None
