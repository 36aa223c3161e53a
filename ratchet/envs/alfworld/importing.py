"""Copies the playable games of an ALFWorld download."""

import shutil
from contextlib import suppress
from pathlib import Path

from ratchet.envs.alfworld.env import FOLDERS, GAMES_FOLDER, games_root
from ratchet.envs.alfworld.game import GAME_FILE, UnknownRulesError, parse_game
from ratchet.envs.data import DataFolder
from ratchet.errors import RatchetError
from ratchet.files import read_json


def import_games(source: Path, destination: DataFolder) -> str:
    """Fill `destination` and return a summary. Every game is read, so that a broken one is found now."""
    root = games_root(source)
    counts = []
    for split, names in FOLDERS.items():
        games = [path for name in names for path in sorted((root / name).glob(f"*/*/{GAME_FILE}")) if _is_kept(path)]
        if not games:
            raise RatchetError(
                f"{source} has no {split} games. Ratchet looks for "
                f"{GAMES_FOLDER}/{names[0]}/TASK/TRIAL/{GAME_FILE}, as in ALFWorld's download."
            )
        for path in games:
            copy = destination.path / GAMES_FOLDER / path.relative_to(root)
            copy.parent.mkdir(parents=True)
            shutil.copyfile(path, copy)
        counts.append(f"{len(games):,} {split}")
    return f"{', '.join(counts)} games"


def _is_kept(path: Path) -> bool:
    """The official loader's rule."""
    task = path.parent.parent.name
    if "movable" in task or "Sliced" in task:
        return False
    record = read_json(path)
    if isinstance(record, dict) and not record.get("solvable"):
        return False
    # The official engine may still play it, and the fast one says so when it is asked to.
    with suppress(UnknownRulesError):
        parse_game(record, path)
    return True
