"""Copies the playable games of an ALFWorld download."""

import shutil
from pathlib import Path

from ratchet.common.errors import RatchetError
from ratchet.envs.alfworld.env import FOLDERS, GAMES_FOLDER, games_root
from ratchet.envs.alfworld.game import GAME_FILE, UnknownRulesError, parse_game
from ratchet.envs.data import DataFolder
from ratchet.envs.source_files import left_out
from ratchet.storage.files import read_json

# The download has these beside its games. Only ALFRED's visual simulator and its planners read them.
_COMPANIONS = ("traj_data.json", "initial_state.pddl")


def import_games(source: Path, destination: DataFolder) -> str:
    """Fill `destination` and return a summary. Every game is read, so that a broken one is found now."""
    root = games_root(source)
    counts, unknown, unplayable, seen = [], 0, 0, []
    for split, names in FOLDERS.items():
        kept = 0
        for path in (path for name in names for path in sorted((root / name).glob(f"*/*/{GAME_FILE}"))):
            seen.append(path)
            if (record := _playable(path)) is None:
                unplayable += 1
            else:
                try:
                    parse_game(record, path)
                except UnknownRulesError:
                    unknown += 1
                copy = destination.path / GAMES_FOLDER / path.relative_to(root)
                copy.parent.mkdir(parents=True)
                shutil.copyfile(path, copy)
                kept += 1
        if not kept:
            raise RatchetError(
                f"{source} has no {split} games. Ratchet looks for "
                f"{GAMES_FOLDER}/{names[0]}/TASK/TRIAL/{GAME_FILE}, as in ALFWorld's download."
            )
        counts.append(f"{kept:,} {split}")
    caveat = f"; {unknown:,} have rules that only `envs.alfworld.engine: official` can play" if unknown else ""
    if unplayable:
        caveat += f"; {unplayable:,} unsolvable, sliced or movable ones are left out, as in ALFWorld itself"
    return f"{', '.join(counts)} games{caveat}{left_out(source, seen, _COMPANIONS)}"


def _playable(path: Path) -> object:
    """Return the game's content, or None if the official loader would skip the game."""
    task = path.parent.parent.name
    if "movable" in task or "Sliced" in task:
        return None
    record = read_json(path)
    return None if isinstance(record, dict) and not record.get("solvable") else record
