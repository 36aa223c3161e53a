"""Agent Skills: a folder for each skill, whose SKILL.md has YAML front matter and then the advice."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ratchet.common.errors import RatchetError, closest
from ratchet.skills.bank import ANY, Skill, unused_name
from ratchet.storage.files import read_text, write_text
from ratchet.storage.strict_yaml import MAX_BYTES, parse_yaml

SKILL_FILE = "SKILL.md"
MAX_DESCRIPTION = 1024
# The format allows 64, and a repeated name needs room for a number.
_MAX_NAME = 56
_PREFIX = "ratchet-"
# Installed packages come with skills of their own, which are no part of the user's bank.
_TOOLS_FOLDERS = (".git", "node_modules", "site-packages")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)


def skill_files(path: Path) -> list[Path]:
    candidates = _files_below(path, set()) if path.is_dir() else [path]
    return [file for file in candidates if file.name.lower() == SKILL_FILE.lower()]


def _files_below(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Yield every file below a folder, following links. A folder that is linked from several places is read once."""
    visited.add(folder.resolve())
    for path in sorted(folder.glob("*")):
        if not path.is_dir():
            yield path
        elif path.name not in _TOOLS_FOLDERS and path.resolve() not in visited:
            yield from _files_below(path, visited)


def read_entries(files: Sequence[Path], root: Path) -> list[dict[str, Any]]:
    """Read the skills. Where several share a name, each takes its folder's path within `root` as its id."""
    entries = {file: _read_entry(file) for file in files}
    names = Counter(str(entry["id"]) for entry in entries.values())
    for file, entry in entries.items():
        if names[str(entry["id"])] > 1 and entry["id"] == file.parent.name:
            entry["id"] = file.parent.relative_to(root).as_posix()
    return list(entries.values())


def _read_entry(file: Path) -> dict[str, Any]:
    front, body = _split(file)
    metadata = front["metadata"] if isinstance(front.get("metadata"), dict) else {}
    name = front.get("name")
    entry: dict[str, Any] = {"id": name, "type": ANY, "title": name}
    entry |= {"principle": body, "when_to_apply": front.get("description")}
    entry |= {key.removeprefix(_PREFIX): value for key, value in metadata.items() if key.startswith(_PREFIX)}
    if isinstance(active := entry.get("active"), str):
        entry["active"] = {"true": True, "false": False}.get(active.lower(), active)
    if "source" in entry:
        entry["provenance"] = {"source": entry.pop("source")}
    return entry


def _split(file: Path) -> tuple[dict[str, Any], str]:
    if not (parts := _FRONT_MATTER.fullmatch(read_text(file, MAX_BYTES))):
        raise RatchetError(f"{file} must start with front matter between two lines of `---`.")
    lines_before = "\n" * parts.string.count("\n", 0, parts.start(1))
    # Every value of the format is a string, so `name: 2024` must not become a number.
    front = parse_yaml(lines_before + parts[1], file, "base")
    keys = front if isinstance(front, dict) else ()
    for missing in (key for key in ("name", "description") if key not in keys):
        hint = "".join(f" Is `{key}:` meant to be it?" for key in closest(missing, keys))
        raise RatchetError(f"{file}: its front matter must hold `{missing}:`.{hint}")
    if not parts[2].strip():
        raise RatchetError(f"{file} has no advice below its front matter.")
    return front, parts[2].strip()


def write_folders(skills: Iterable[Skill], folder: Path) -> None:
    names: list[str] = []
    for skill in skills:
        names.append(unused_name(slug(skill.id), names))
        write_text(folder / names[-1] / SKILL_FILE, _document(skill, names[-1]))


def slug(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return "-".join(re.findall(r"[a-z0-9]+", plain))[:_MAX_NAME].rstrip("-") or "skill"


def _document(skill: Skill, name: str) -> str:
    own = skill.model_dump(include={"id", "env", "type", "title", "brief"}, exclude_none=True)
    own |= {"active": str(skill.active).lower(), "source": skill.provenance.source}
    if len(skill.when_to_apply) > MAX_DESCRIPTION:
        own["when_to_apply"] = skill.when_to_apply
    lines = [
        f"name: {_quoted(name)}",
        f"description: {_quoted(skill.when_to_apply[:MAX_DESCRIPTION])}",
        "metadata:",
        *(f"  {_PREFIX}{key}: {_quoted(value)}" for key, value in own.items()),
    ]
    return "\n".join(["---", *lines, "---", "", skill.principle, ""])


def _quoted(text: str) -> str:
    """Quote text as a one-line YAML string. `---` is escaped, since the format's own parser stops at it anywhere."""
    quoted = re.sub(r"-(?=--)", r"\\x2d", json.dumps(text, ensure_ascii=False))
    return "".join(character if character.isprintable() else f"\\U{ord(character):08x}" for character in quoted)
