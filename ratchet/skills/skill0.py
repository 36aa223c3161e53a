"""Skill0's banks: a Markdown file for each task type, with a numbered paragraph for each skill."""

import re
from pathlib import Path
from typing import Any

from ratchet.common.errors import RatchetError
from ratchet.skills.bank import GENERAL
from ratchet.storage.files import read_text

MAPPING_FILE = "skill_mapping.json"
_NUMBER = re.compile(r"^[ \t]*\d+[.)]\s", re.MULTILINE)


def read_entries(mapping_file: Path, mapping: dict[str, Any]) -> list[dict[str, Any]]:
    files = mapping["skill_files"]
    if not (isinstance(files, dict) and all(isinstance(file, str) for file in files.values())):
        raise RatchetError(f"{mapping_file}: skill_files should map each task type to a file's name.")
    for file in files.values():
        if not (mapping_file.parent / file).resolve().is_relative_to(mapping_file.parent.resolve()):
            raise RatchetError(f"{mapping_file}: {file!r} lies outside the bank's folder.")
    return [
        _entry(GENERAL if name == "general_skills" else name, number, paragraph)
        for name, file in files.items()
        for number, paragraph in enumerate(_paragraphs(mapping_file.parent / file), start=1)
    ]


def _paragraphs(file: Path) -> list[str]:
    if not (paragraphs := _NUMBER.split(read_text(file))[1:]):
        raise RatchetError(f"{file} has no skills. Each is a paragraph such as `1. Title: Advice. Apply this when…`.")
    return [" ".join(paragraph.split()) for paragraph in paragraphs]


def _entry(task_type: str, number: int, paragraph: str) -> dict[str, Any]:
    title, _, rest = paragraph.partition(": ")
    principle, _, occasion = rest.partition(" Apply this ")
    return {
        "id": f"{task_type}_{number:03}",
        "type": task_type,
        "title": title,
        "principle": principle or None,
        "when_to_apply": occasion[:1].upper() + occasion[1:] or "Always.",
    }
