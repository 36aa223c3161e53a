"""The simulator, driven directly: the stock Python step also lists every valid action, which is most of its cost."""

import importlib.util
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway
from py4j.protocol import Py4JError

from ratchet.common.errors import EnvironmentFaultError, RatchetError

# The simulator orders objects by their identity hash. A constant hash makes its text repeatable.
_JAVA_OPTIONS = ("-XX:+UseSerialGC", "-XX:+UnlockExperimentalVMOptions", "-XX:hashCode=2")
INSTALL_JAVA = "`sudo apt-get install default-jre-headless` (macOS: `brew install --cask temurin`)"


def package_folder() -> Path:
    spec = importlib.util.find_spec("scienceworld")
    if spec is None or spec.origin is None:
        raise RatchetError("ScienceWorld is not installed: `pip install scienceworld`.")
    return Path(spec.origin).parent


def find_java() -> str:
    if java := shutil.which("java"):
        return java
    raise RatchetError(f"ScienceWorld needs Java, and there is no `java` on the PATH. Install it: {INSTALL_JAVA}.")


def _scala_object(package: Any, name: str) -> Any:
    return getattr(getattr(package, f"{name}$"), "MODULE$")


def _setter(owner: Any, name: str) -> Any:
    return getattr(owner, f"{name}_$eq")


@dataclass(slots=True)
class Globals:
    """What the simulator keeps of a loaded variation outside the variation's own objects.

    Its random generator is global too, but is seeded before each use.
    """

    interface: Any
    player: Any
    simplifications: Any
    """Even `easy` differs between tasks, since only the electrical ones keep the electrical actions."""
    objects_made: int = 0
    """The counter from which new objects, such as fruit or a mixed paint, take their identity."""


class Simulator:
    """One JVM. It holds many variations, but runs only the one whose globals are in place, for one thread at a time."""

    def __init__(self, heap_megabytes: int, call_seconds: float = 120) -> None:
        java = find_java()
        # The simulator writes a file wherever it is started.
        self._scratch = tempfile.TemporaryDirectory(prefix="ratchet-scienceworld-")
        try:
            # It ends when its standard input closes, so not even SIGKILL of this process leaves it behind.
            port, token, self.process = launch_gateway(
                classpath=str(package_folder() / "scienceworld.jar"),
                java_path=java,
                cwd=self._scratch.name,
                javaopts=[f"-Xmx{heap_megabytes}m", *_JAVA_OPTIONS],
                die_on_exit=True,
                # Otherwise Ctrl-C would kill the JVM, and that would pass for a fault.
                create_new_process_group=True,
                enable_auth=True,
                return_proc=True,
            )
        except (OSError, ValueError) as error:
            raise RatchetError(
                f"ScienceWorld needs Java, and {java} did not start. Install it: {INSTALL_JAVA}."
            ) from error
        parameters = GatewayParameters(port=port, auth_token=token.decode(), read_timeout=call_seconds)
        self._gateway = JavaGateway(gateway_parameters=parameters)
        self.detach = self._gateway.detach
        with self.guarded():
            jvm = self._gateway.jvm
            # It prints a page at every step, which a thread here would have to read.
            jvm.System.setOut(jvm.java.io.PrintStream(os.devnull))
            self.api: Any = jvm.scienceworld.runtime.pythonapi.PythonInterface()
            # Each name that is looked up in the JVM is a round trip.
            self._join = jvm.String.join
            self.set_seed = _scala_object(jvm.scala.util, "Random").setSeed
            self.empty_question = jvm.scala.Some(self._gateway.new_array(jvm.scienceworld.input.InputMatch, 0))
            self._identities = _scala_object(jvm.util, "UniqueIdentifier")
            simplifier = _scala_object(jvm.main.scala.scienceworld.runtime, "SimplifierProcessor")
            self._simplifications = simplifier.simplifications()
        self._in_place: Globals | None = None

    def load(self, task: str, number: int, simplification: str) -> Globals:
        self._put_aside()
        self.api.load(task, number, simplification, False)
        self._in_place = Globals(self.api.agentInterface(), self.api.agent(), self._simplifications.toList())
        return self._in_place

    def switch_to(self, wanted: Globals) -> None:
        if wanted is self._in_place:
            return
        self._put_aside()
        _setter(self.api, "agentInterface")(wanted.interface)
        _setter(self.api, "agent")(wanted.player)
        _setter(self._identities, "count")(wanted.objects_made)
        self._simplifications.clear()
        self._simplifications.appendAll(wanted.simplifications)
        self._in_place = wanted

    def _put_aside(self) -> None:
        if self._in_place:
            self._in_place.objects_made = self._identities.count()
        self._in_place = None

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Py4JError as error:
            self.close()
            raise EnvironmentFaultError(f"The ScienceWorld simulator failed: {error.args[0]}") from error

    def strings(self, java_list: Any) -> list[str]:
        """Fetch a Java list of strings in one call. Iterating over it would make one call for each item."""
        return str(self._join("\n", java_list)).splitlines()

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._scratch.cleanup()
        with suppress(Py4JError):
            self._gateway.close()
