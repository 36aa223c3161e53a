"""Copies question files and a corpus into a workspace."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ratchet.envs.data import DataFolder
from ratchet.envs.searchqa.corpus import CORPUS_FILE, Corpus, corpus_file
from ratchet.envs.searchqa.questions import QuestionSets, load_questions, question_files
from ratchet.envs.source_files import left_out, named_as
from ratchet.storage.archives import is_packed, unpack_file


def import_questions(source: Path, destination: DataFolder) -> str:
    return import_sets(load_questions(source), question_files(source), source, destination)


def import_sets(sets: QuestionSets, files: Sequence[Path], source: Path, destination: DataFolder) -> str:
    """Copy the `files` that `sets` were read from and the corpus of `source`, and return a summary."""
    for path in files:
        copy = destination.path / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    counts = ", ".join(f"{len(questions):,} {split}" for split, questions in sets.items())
    corpus = corpus_file(source)
    read = [*files, corpus] if corpus else files
    return f"{counts} questions, {_import_corpus(corpus, destination)}{left_out(source, read)}"


def _import_corpus(corpus: Path | None, destination: DataFolder) -> str:
    copy = destination.path / CORPUS_FILE
    if corpus:
        (unpack_file if is_packed(corpus) else shutil.copyfile)(corpus, copy)
    elif not copy.exists():
        return f"and no {CORPUS_FILE}, so searches need a server"
    with named_as(copy, corpus or copy), closing(Corpus(destination, alternative="a server")):
        return "and a corpus" if corpus else "to go with the earlier corpus"
