"""From the name in a configuration to an environment. Nothing is imported until it is asked for."""

from dataclasses import dataclass
from importlib.metadata import entry_points
from pkgutil import resolve_name

from ratchet.envs.base import Environment
from ratchet.errors import RatchetError, suggestion

ENTRY_POINT_GROUP = "ratchet.environments"


@dataclass(frozen=True)
class Benchmark:
    """Each part as `module:name` within `ratchet.envs`."""

    environment: str
    sample: str | None = None
    importer: str | None = None


BENCHMARKS = {
    "alfworld": Benchmark("alfworld.env:Alfworld", "alfworld.sample:write_sample", "alfworld.importing:import_games"),
    "webshop": Benchmark("webshop.env:Webshop", "webshop.sample:write_sample", "webshop.importing:import_shop"),
    "scienceworld": Benchmark("scienceworld.env:Scienceworld"),
}


def environment_class(name: str) -> type[Environment]:
    installed = {} if name in BENCHMARKS else {e.name: e.value for e in entry_points(group=ENTRY_POINT_GROUP)}
    if name in BENCHMARKS:
        target = f"ratchet.envs.{BENCHMARKS[name].environment}"
    elif name in installed or ":" in name:
        target = installed.get(name, name)
    else:
        known = [*BENCHMARKS, *installed]
        raise RatchetError(
            f"There is no environment {name!r}.{suggestion(name, known)} "
            f"Use one of {', '.join(known)}, or your own as package.module:Class."
        )
    try:
        found = resolve_name(target)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise RatchetError(f"Cannot import the environment {target}: {error}.") from error
    if not (isinstance(found, type) and issubclass(found, Environment)):
        raise RatchetError(f"{target} is not a subclass of ratchet.envs.Environment.")
    return found
