"""`ratchet env`: checks of environments and their experts."""

import traceback
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Annotated

import typer

from ratchet.cli.options import Assignments, DataOption, EnvName, EnvProfile
from ratchet.cli.play import opened_environment
from ratchet.cli.terminal import TerminalProgress, plain_console
from ratchet.common.errors import EnvironmentFaultError, RatchetError
from ratchet.common.seeds import shuffled
from ratchet.common.text import for_terminal
from ratchet.envs.alfworld.comparison import compare_game
from ratchet.envs.alfworld.env import Alfworld, AlfworldSettings
from ratchet.envs.base import SPLITS
from ratchet.envs.conformance import conformance_problems, overlap_warnings
from ratchet.envs.own_code import source_of
from ratchet.envs.registry import BENCHMARKS
from ratchet.training import demonstrations
from ratchet.training.own_demonstrations import load_own


def check(env: EnvName, data: DataOption = None, profile: EnvProfile = None, settings: Assignments = []) -> None:
    with _naming_the_line(env), opened_environment(env, data, profile, settings) as opened:
        if problems := conformance_problems(opened):
            raise RatchetError("\n  ".join([f"{env} does not conform:", *problems]))
        print(f"{env} conforms: {', '.join(f'{len(opened.all_tasks(split)):,} {split}' for split in SPLITS)} tasks.")
        for warning in overlap_warnings(opened):
            print(f"Warning: {warning}")
        for note in opened.data_notes():
            print(for_terminal(note))
        if path := opened.settings.demonstrations:
            own = load_own(opened, path)
            print(for_terminal("\n".join(own.report())) or f"All {len(own.kept)} demonstrations win on replay.")


@contextmanager
def _naming_the_line(name: str) -> Iterator[None]:
    """Report an error with only the frames that lie in the user's own code."""
    try:
        yield
    except RatchetError:
        raise
    except Exception as error:
        if isinstance(error, EnvironmentFaultError) and name in BENCHMARKS:
            raise
        cause: BaseException = error
        while isinstance(cause, EnvironmentFaultError) and cause.__cause__:
            cause = cause.__cause__
        summary = str(error) if isinstance(error, EnvironmentFaultError) else f"{type(error).__name__}: {error}"
        frames = [frame for frame in traceback.extract_tb(cause.__traceback__) if source_of(frame.filename)]
        lines = "".join(traceback.format_list(frames))
        raise RatchetError(f"{name} does not conform. {summary}\n{lines}".rstrip()) from error


def measure_expert(
    env: EnvName,
    data: DataOption = None,
    random_actions: Annotated[int, typer.Option(min=0, help="Take this many at random before the expert starts.")] = 0,
    limit: Annotated[int | None, typer.Option(min=1, help="Play only this many tasks of each split.")] = None,
    profile: EnvProfile = None,
) -> None:
    wins: dict[tuple[str, str], list[bool]] = defaultdict(list)
    with opened_environment(env, data, profile) as opened:
        tasks = [(split, task) for split in SPLITS for task in shuffled(opened.all_tasks(split), "expert")[:limit]]
        with TerminalProgress(plain_console()).activity("Playing", len(tasks)) as activity:
            for split, task in tasks:
                won = demonstrations.record(opened, task, random_actions) is not None
                part = opened.subset(task) or split
                for key in ((part, task.type), (part, "all"), ("total", "all")):
                    wins[key].append(won)
                activity.advance()
    for (part, task_type), results in sorted(wins.items(), key=lambda item: (item[0][0] == "total", item[0])):
        title = for_terminal(f"{part:<11}{task_type:<50}")
        print(f"{title}{sum(results):>6} of {len(results):<6}{sum(results) / len(results):>7.1%}")


def compare_alfworld(
    data: DataOption = None,
    test_games: Annotated[int | None, typer.Option(min=0, help="By default, all.")] = None,
    train_games: Annotated[int, typer.Option(min=0)] = 200,
    workers: Annotated[int, typer.Option(min=1)] = 2,
) -> None:
    with opened_environment("alfworld", data) as env:
        fast = Alfworld(AlfworldSettings(), env.data)
        tasks = fast.tasks("test")[:test_games] + fast.tasks("train")[:train_games]
        if not tasks:
            raise RatchetError(f"There are no games to compare in {env.data.path}.")
        verbs: Counter[str] = Counter()
        wins, differences = 0, []
        with (
            closing(Alfworld(AlfworldSettings(engine="official", simulators=workers), env.data)) as official,
            ThreadPoolExecutor(workers) as threads,
            TerminalProgress(plain_console()).activity("Comparing", len(tasks)) as activity,
        ):
            for result in threads.map(lambda task: compare_game(fast, official, task), tasks):
                verbs += result.verbs
                wins += result.wins
                differences += result.differences
                for difference in result.differences:
                    print(for_terminal(str(difference)), flush=True)
                activity.advance()
    print(f"{len(tasks)} games, {verbs.total():,} steps, {wins} wins, {len(differences)} differences.")
    print(", ".join(f"{verb} {count:,}" for verb, count in verbs.most_common()))
    if differences:
        raise typer.Exit(1)
