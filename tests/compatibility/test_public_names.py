"""public.txt pins what the docs show. A line may leave it only together with an upgrade step in the changelog."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest
from pydantic import BaseModel
from typer.main import get_command

import ratchet
from ratchet import agent, envs, methods
from ratchet.cli.main import application
from ratchet.config import loading
from ratchet.envs.gym import GymSettings
from ratchet.envs.registry import BENCHMARKS, CHAT_ENVIRONMENTS, ENTRY_POINT_GROUP, environment_class
from ratchet.flows import champion, continual, learn, sweep
from ratchet.methods import outside
from ratchet.methods.axis import declared_type
from ratchet.methods.backbone.grpo import GroupSettings
from ratchet.results.summary import Summary
from tests.helpers import REPOSITORY

PINNED = Path(__file__).with_name("public.txt")
RELEASED = Path(__file__).with_name("released") / "public.txt"
BY_FIELD = ("Episode", "FinishedRun", "Group", "Library", "Needs", "Row", "Stage", "Step", "Turn")
"""Users only read or name the fields of these classes, so each is pinned by itself, and their order is not."""
PAGES = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/**/*.md")]


def commands(command, path="ratchet"):
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    shown = [(f"{one.name.upper()}{'...' * (one.nargs == -1)}", one.required) for one in arguments]
    yield " ".join(["command", path, *(name if required else f"[{name}]" for name, required in shown)])
    for option in (one for one in command.params if one not in arguments):
        for flag in (*option.opts, *option.secondary_opts):
            yield f"flag {path} {flag}{' VALUE' * (not option.is_flag)}{' (required)' * option.required}"
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{path} {name}")


def keys(annotation, path):
    """One of several kinds is named in brackets, and each word that a key takes has a line."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        own = dict(annotation.model_fields)
        if kind := own.pop("kind", None):
            path += f"[{kind.default}]"
            yield f"key {path}"
        for name, field in own.items():
            yield f"key {(key := f'{path}.{field.alias or name}'.removeprefix('.'))}"
            yield from keys(declared_type(field), key)
    elif get_origin(annotation) is Literal:
        yield from (f"key {path}={word}" for word in get_args(annotation))
    else:
        is_collection = isinstance(origin := get_origin(annotation), type) and issubclass(origin, Mapping | list)
        for part in get_args(annotation):
            yield from keys(part, f"{path}.*" if is_collection else path)


def environment_keys():
    shared = set(keys(envs.EnvSettings, "envs.*"))
    yield from shared
    built_in = {name: environment_class(name).Settings for name in (*BENCHMARKS, *CHAT_ENVIRONMENTS)}
    for name, settings in (built_in | {"gym": GymSettings}).items():
        yield f"environment {name}"
        own = keys(settings, f"envs.{name}")
        yield from (line for line in own if line.replace(f"envs.{name}", "envs.*") not in shared)


def parameters(function):
    """Their names, order and defaults, without their types."""
    signature = inspect.signature(function)
    bare = [one.replace(annotation=one.empty) for one in signature.parameters.values() if one.name != "self"]
    return str(inspect.Signature(bare))


def python_names():
    for module, name in ((one, name) for one in (ratchet, envs, agent, methods) for name in one.__all__):
        value, title = getattr(module, name), f"python {module.__name__}.{name}"
        if module is agent and issubclass(value, BaseModel):
            yield from (f"{title}.{field}" for field in value.model_fields)
        if not inspect.isclass(value) or (issubclass(value, BaseModel) and module is not methods):
            yield title + (parameters(value) if inspect.isfunction(value) else "")
            continue
        is_called = "__init__" in vars(value) and name not in BY_FIELD
        yield title + (parameters(value.__init__) if is_called else "")
        # The settings that all backbones share lie in a base that is not exported.
        owners = [value, *[GroupSettings] * (value is methods.ClippedSettings)]
        members = dict.fromkeys(part for owner in owners for part in (*inspect.get_annotations(owner), *vars(owner)))
        for part in members.keys() - (
            {field.name for field in fields(value)} if is_dataclass(value) and is_called else set()
        ):
            if not part.startswith("_"):
                member = getattr(value, part, None)
                is_method = inspect.isroutine(member) and not isinstance(member, cached_property)
                abstract = " (abstract)" * (part in getattr(value, "__abstractmethods__", ()))
                yield f"{title}.{part}{parameters(member) if is_method else ''}{abstract}"


def public():
    profiles = Path(loading.__file__).with_name("profiles").glob("*.yaml")
    return {
        *commands(get_command(application())),
        *keys(loading.Written, ""),
        *environment_keys(),
        *(f"profile {path.stem}" for path in profiles),
        *python_names(),
        *(f"entry-point {group}" for group in (ENTRY_POINT_GROUP, outside.ENTRY_POINT_GROUP)),
        *(
            f"flow {one.fn.__module__}.{one.fn.__name__}{parameters(one.fn)}"
            for one in (continual.continual, learn.learn, sweep.sweep, champion.champion)
        ),
        *(f"metrics.json {name}" for name in Summary.model_fields),
    }


@pytest.fixture(scope="module")
def today():
    return public()


def last_name(line):
    return re.findall(r"[\w-]+", re.sub(r" VALUE|\(.*", "", line))[-1]


def words_in_code(*pages):
    spans = (span for page in pages for span in re.findall(r"```.*?```|`[^`]+`", page.read_text(), re.DOTALL))
    return {word for span in spans for word in re.findall(r"[\w-]+", span)}


def test_nothing_that_is_pinned_is_removed_or_renamed(today):
    if gone := sorted(set(PINNED.read_text().splitlines()) - today):
        advice = "Keep these working, or take their lines out and give an upgrade step in CHANGELOG.md:"
        pytest.fail("\n".join([advice, *gone]), pytrace=False)


def test_all_that_the_docs_show_is_pinned(today):
    """The reference shows every command and key. A Python name or member that no page shows is internal."""
    shown = words_in_code(*PAGES)
    documented = {line for line in today if not line.startswith("python") or last_name(line) in shown}
    if new := sorted(documented - set(PINNED.read_text().splitlines())):
        pytest.fail("\n".join([f"These are new. Add each line to {PINNED}:", *new]), pytrace=False)


def test_a_released_line_that_has_left_has_an_upgrade_step():
    left = set(RELEASED.read_text().splitlines()) - set(PINNED.read_text().splitlines())
    assert sorted(line for line in left if last_name(line) not in words_in_code(REPOSITORY / "CHANGELOG.md")) == []


def test_the_docs_show_every_name_that_ratchet_and_its_methods_export():
    assert {*ratchet.__all__, *methods.__all__} - words_in_code(*PAGES) == set()
