"""Reads a bank in any format: Ratchet's, SLIM's and SkillRL's JSON, Skill0's Markdown, or SKILL.md folders."""

import re
from collections import Counter
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ratchet.common.errors import RatchetError
from ratchet.envs.registry import BENCHMARKS
from ratchet.prompts.spelling import known_spelling
from ratchet.skills import agent_skills, skill0
from ratchet.skills.bank import ANY, BANK_FILE, FORMAT_VERSION, GENERAL, Bank, Skill
from ratchet.storage.files import check_version, first_problem, read_json, read_text

ROW_KEYS = ("id", "env", "type", "title", "principle", "when_to_apply", "active")
UNKNOWN_ENV = "unknown"
_TYPED_SECTIONS = ("task_specific_skills", "query_type_skills")
_PUBLISHED_SECTIONS = ("general_skills", *_TYPED_SECTIONS)
_PUBLISHED_KEYS = ("title", "principle", "when_to_apply", "brief")
_FORMATS = (
    "Ratchet reads its own skills.json, SLIM's and SkillRL's JSON, "
    f"a folder with Skill0's {skill0.MAPPING_FILE}, and folders with a {agent_skills.SKILL_FILE}."
)


def skill_rows(path: Path) -> list[dict[str, Any]]:
    """Read each skill as written, without validation. A missing key is None, as `env` and `active` often are."""
    return [{key: entry.get(key) for key in ROW_KEYS} for entry in _document(path)["skills"]]


def read_bank(path: Path, env: str = UNKNOWN_ENV) -> Bank:
    """Read and validate a bank in any supported format. Skills that name no environment are given `env`."""
    document = _document(path)
    defaults = {"env": env, "provenance": {"source": f"imported from {path.resolve().name}"}}
    skills = [_skill(defaults, entry, path, number) for number, entry in enumerate(document["skills"], start=1)]
    try:
        bank = Bank(retrieval=document.get("retrieval", {}), skills=skills)
    except ValidationError as error:
        raise RatchetError(f"{path}: {first_problem(error)}.") from error
    # Under `ALFWORLD` or `General`, a skill would never be shown. A run's bank lists the names that the run used.
    envs = {env, *BENCHMARKS, *bank.retrieval}
    for skill in bank.skills:
        skill.env, skill.type = known_spelling(skill.env, envs), known_spelling(skill.type, (GENERAL, ANY))
    if repeated := [key for key, times in Counter((skill.env, skill.id) for skill in skills).items() if times > 1]:
        raise RatchetError(f"{_place(path, repeated[0][1])}: the id {repeated[0][1]!r} is used twice.")
    return bank


def _skill(defaults: dict[str, Any], entry: dict[str, Any], path: Path, number: int) -> Skill:
    # A bank that was exported without an environment says so, and may be imported for any.
    given = {key: value for key, value in entry.items() if value is not None and (key, value) != ("env", UNKNOWN_ENV)}
    try:
        return Skill.model_validate(defaults | given)
    except ValidationError as error:
        name = f" ({entry['id']})" if entry.get("id") else ""
        problem = first_problem(error, Skill.model_fields)
        raise RatchetError(f"{_place(path, entry.get('id'))}, skill {number}{name}: {problem}.") from error


def _place(path: Path, skill_id: object) -> str:
    """Name the bank for an error message, with the last line that gives the skill's id if the bank is a JSON file."""
    text = read_text(path) if path.suffix.lower() == ".json" and path.is_file() else ""
    found = [*re.finditer(rf'"(?:skill_)?id"\s*:\s*"{re.escape(str(skill_id))}"', text)]
    return f"{path}, line {text.count(chr(10), 0, found[-1].start()) + 1}" if found else str(path)


def _document(path: Path) -> dict[str, Any]:
    """Read a bank in any supported format, and return it unvalidated in the shape of Ratchet's own format."""
    if not path.exists():
        raise RatchetError(f"{path} does not exist.")
    if files := agent_skills.skill_files(path):
        _refuse_two_banks(path, files)
        return {"skills": agent_skills.read_entries(files, path)}
    if path.is_dir():
        return _document(_only_json_in(path))
    if path.suffix.lower() == ".md":
        raise RatchetError(f"{path} is not a skill bank by itself. {_FORMATS}")
    document = read_json(path)
    if isinstance(document, dict):
        if "skill_files" in document:
            return {"skills": skill0.read_entries(path, document)}
        if "skills" in document:
            check_version(document, FORMAT_VERSION, path)
            _refuse_mistyped(document, Bank.model_fields, path)
            return document | {"skills": _entries(document["skills"], path, "skills")}
        if document.keys() & _PUBLISHED_SECTIONS:
            _refuse_mistyped(document, _PUBLISHED_SECTIONS, path)
            return {"skills": _published_entries(document, path)}
        _refuse_mistyped(document, ("skills", "skill_files", *_PUBLISHED_SECTIONS), path)
    raise RatchetError(f"{path} is not a skill bank. {_FORMATS}")


def _refuse_two_banks(folder: Path, skill_files: list[Path]) -> None:
    """Refuse a folder with a JSON bank at its top and SKILL.md files only deep within, since either may be meant."""
    banks = [folder / name for name in (BANK_FILE, skill0.MAPPING_FILE) if (folder / name).is_file()]
    if banks and all(len(file.relative_to(folder).parts) > 2 for file in skill_files):
        raise RatchetError(f"{folder} holds both {banks[0]} and {skill_files[0]}. Name the file or folder of the bank.")


def _refuse_mistyped(written: dict[str, Any], known: Collection[str], where: object) -> None:
    """Refuse an unknown key that is close to a missing one. Others pass, since published banks have extra keys."""
    absent = [key for key in known if key not in written]
    for key in (key for key in written if key not in known):
        for meant in get_close_matches(key.lower()[:200], absent, n=1, cutoff=0.8):
            raise RatchetError(f"{where}: there is no key {key}. Did you mean {meant}?")


def _only_json_in(folder: Path) -> Path:
    files = [path for path in sorted(folder.glob("*.json")) if not path.name.startswith(".")]
    files = [path for path in files if path.name in (BANK_FILE, skill0.MAPPING_FILE)] or files
    if len(files) > 1:
        raise RatchetError(f"{folder} has several JSON files. Name the one that is the bank.")
    if not files:
        raise RatchetError(f"{folder} holds no skill bank. {_FORMATS}")
    return files[0]


def _published_entries(document: dict[str, Any], path: Path) -> list[dict[str, Any]]:
    sections = [(GENERAL, _entries(document.get("general_skills", []), path, "general_skills"))]
    for section in _TYPED_SECTIONS:
        if not isinstance(by_type := document.get(section, {}), dict):
            raise RatchetError(f"{path}: {section} should map each task type to a list of skills.")
        sections += [(name, _entries(entries, path, f"{section}.{name}")) for name, entries in by_type.items()]
    for name, entries in sections:
        for number, entry in enumerate(entries, start=1):
            _refuse_mistyped(entry, ("skill_id", *_PUBLISHED_KEYS), f"{path}, skill {number} of {name}")
    return [
        {"id": entry.get("skill_id"), "type": name} | {key: entry.get(key) for key in _PUBLISHED_KEYS}
        for name, entries in sections
        for entry in entries
    ]


def _entries(written: Any, path: Path, where: str) -> list[dict[str, Any]]:
    if not (isinstance(written, list) and all(isinstance(entry, dict) for entry in written)):
        raise RatchetError(f"{path}: {where} should be a list with an object for each skill.")
    return written
