"""Finds each node's result for one run: in the run's own folder, else among those it was given, else by the runner."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ratchet.results.own_files import edits_to, read_own_files
from ratchet.storage.disk import link_folder
from ratchet.tasks.agents.snapshot import Snapshot
from ratchet.tasks.graph.node import Node
from ratchet.tasks.graph.runner import Runner
from ratchet.tasks.graph.side_process import SideProcess
from ratchet.tasks.runtime.own_files import key_after
from ratchet.tasks.runtime.runtime import Runtime


class Results:
    def __init__(
        self,
        runtime: Runtime,
        runner: Runner,
        given: Mapping[Node, Path] | None = None,
        side: SideProcess | None = None,
    ) -> None:
        """`given` has results that were made elsewhere, as by the run that this one goes on from."""
        self.runtime, self.runner, self._given = runtime, runner, {**runner.ready, **(given or {})}
        self._side = side
        self._found: dict[Node, Path] = {}
        self._kept_agents: Mapping[Node, Path] = {}
        self._kept_results: Path | None = None
        self._used_keys: Path | None = None

    def keep_in(self, folder: Path, agents: Mapping[Node, Path]) -> None:
        """Take these agents whatever their keys, and link other results into `folder`, so the store may be deleted."""
        self._kept_results, self._kept_agents = folder, agents
        self._used_keys = folder / ".used"
        self._found.clear()

    def folder(self, node: Node) -> Path:
        if node not in self._found:
            if node in self._kept_agents and node not in self._given:
                self.runner.share(lambda: node.key(self))
            self._found[node] = self._kept_agents.get(node) or self._given.get(node) or self._get(node, node.key(self))
        return self._found[node]

    def expect(self, nodes: Iterable[Node]) -> None:
        """Say that these nodes will probably be asked for, so that a side process can begin on those that it may."""
        if side := self._side:
            jobs = ((node, node.side_job(self)) for node in nodes)
            side.take([job for node, job in jobs if job and side.can_take(job) and not self._is_at_hand(node)])

    def gather(self, nodes: Sequence[Node]) -> None:
        """Get independent nodes. Those of the side process come last, and from the end that it reaches last."""
        self.expect(nodes)
        theirs = [node for node in nodes if self._side and self._side.was_given(node)]
        for node in (*(node for node in nodes if node not in theirs), *reversed(theirs)):
            self.folder(node)

    def _is_at_hand(self, node: Node) -> bool:
        if node in self._found or node in self._given:
            return True
        key = node.key(self)
        return self.runtime.workspace.store.has(key) or bool(self._kept_results and (self._kept_results / key).is_dir())

    def snapshot(self, agent: Node | Snapshot) -> Snapshot:
        return agent if isinstance(agent, Snapshot) else Snapshot.of(self.folder(agent))

    def under(self, runtime: Runtime) -> "Results":
        """Make the results with which this run's agents are evaluated under other settings."""
        others = Results(runtime, self.runner, {node: at for node, at in self._found.items() if node.makes_agent})
        others._used_keys = self._used_keys
        return others

    def _get(self, node: Node, key: str) -> Path:
        is_fresh = False

        def build(folder: Path) -> None:
            nonlocal is_fresh
            node.build(self, folder)
            is_fresh = True

        if node.makes_agent and (changed := self.runtime.workspace.store.discard_if_changed(key)):
            self.runtime.progress.say(f"Something has written to {changed}, so its result is made again.")
        if self._used_keys and not node.makes_agent:
            # The file's name tells `ratchet gc` that the run needs this result, even if it has no link to it.
            self._used_keys.mkdir(parents=True, exist_ok=True)
            (self._used_keys / key).touch()
        kept = self._kept_results / key if self._kept_results and not node.makes_agent else None
        folder = kept if kept and kept.is_dir() else self.runner.result(node, key, build, node.checkpoints(self))
        # A key cannot cover a file that an environment opens during an episode, so those are checked afterwards.
        if not is_fresh and (edits := edits_to(read_own_files(folder), self.runtime.workspace.root)):
            return self._get(node, key_after(key, edits))
        if folder == kept:
            self.runner.share(lambda: key)
        elif kept:
            link_folder(folder, kept)
        return folder
