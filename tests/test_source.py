"""Rules for the source that no linter checks."""

import ast
from collections import Counter

from ratchet.methods.settings import AXES
from tests.helpers import REPOSITORY

FILES = {file for folder in ("ratchet", "flows", "tasks", "models") for file in (REPOSITORY / folder).rglob("*.py")}
TREES = {file: ast.parse(file.read_bytes()) for file in {file.resolve() for file in FILES}}


def test_no_two_classes_share_a_name():
    names = Counter(node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, times in names.items() if times > 1] == []


def test_the_pipeline_and_the_settings_know_no_kind():
    kinds = {kind: one for axis in AXES.values() for kind, one in axis.kinds.items() if not one.is_empty}
    # These three words have other uses too, such as the replay of a demonstration.
    names = (kinds.keys() - {"replay", "static", "value"}) | {one.__name__ for one in kinds.values()}
    folders = [REPOSITORY / folder for folder in ("tasks", "flows", "models", "ratchet/config", "ratchet/cli")]
    found = [
        f"{file.name}: {word}"
        for file, tree in TREES.items()
        if any(map(file.is_relative_to, folders))
        for node in ast.walk(tree)
        if not isinstance(node, ast.alias)
        and (word := getattr(node, "name", None) or (isinstance(node, ast.Constant) and node.value)) in names
    ]
    assert found == []
