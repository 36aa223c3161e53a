import shutil
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from ratchet.envs.data import DataFolder
from ratchet.envs.searchqa.corpus import CORPUS_FILE, Corpus, corpus_file
from ratchet.envs.searchqa.questions import QuestionSets, load_questions, question_files


def import_questions(source: Path, destination: DataFolder) -> str:
    sets = load_questions(source)
    copy_files(question_files(source), source, destination.path)
    return f"{describe(sets)}, {import_corpus(source, destination)}"


def copy_files(files: Iterable[Path], source: Path, destination: Path) -> None:
    for path in files:
        copy = destination / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)


def describe(sets: QuestionSets) -> str:
    return ", ".join(f"{len(questions):,} {split}" for split, questions in sets.items()) + " questions"


def import_corpus(source: Path, destination: DataFolder) -> str:
    if corpus := corpus_file(source):
        shutil.copyfile(corpus, destination.path / CORPUS_FILE)
    elif corpus_file(destination.path) is None:
        return f"and no {CORPUS_FILE}, so searches need a server"
    with closing(Corpus(destination, alternative="a server")):
        return "and a corpus" if corpus else "to go with the earlier corpus"
