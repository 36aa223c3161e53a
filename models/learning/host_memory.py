"""How much more of the host's memory this process may take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil


def free_host_bytes(memberships: Path = Path("/proc/self/cgroup"), groups: Path = Path("/sys/fs/cgroup")) -> int:
    """Slurm and containers set limits through control groups, which the machine's own figure does not show."""
    return min([int(psutil.virtual_memory().available), *_room_in_control_groups(memberships, groups)])


def _room_in_control_groups(memberships: Path, groups: Path) -> Iterator[int]:
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        # Version 1 of control groups names its controller, and has other names for the same figures.
        limit, held = ("memory.limit_in_bytes", "total_rss") if controllers else ("memory.max", "anon")
        own = Path(name.lstrip("/"))
        for folder in (groups / controllers / level for level in (own, *own.parents)):
            # A level may be hidden from a container, or have the limit "max".
            with suppress(OSError, ValueError):
                used = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                # Cached files do not count, since the kernel gives them up.
                taken = sum(int(used.get(key, 0)) for key in (held, "total_shmem" if controllers else "shmem"))
                yield int((folder / limit).read_text()) - taken
