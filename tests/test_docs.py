"""The docs against the product. In tests/flows, test_end_to_end.py and test_manual.py run their commands."""

import re
import shlex
import shutil
import subprocess
from dataclasses import replace

import pytest
from typer.main import get_command

from docs import write_settings
from examples.brevity import BrevitySettings
from ratchet.cli.main import application
from ratchet.config.loading import PARAMS_TEMPLATE, load_config, load_layer
from ratchet.config.space import Space
from ratchet.config.study import Study
from ratchet.config.workspace import Workspace
from ratchet.training.loop import run_step
from tests.helpers import REPOSITORY, code_blocks, stage_of

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md"), REPOSITORY / "study/README.md"])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))


def commands(page):
    """Each `ratchet` line as its words. A synopsis gives only its flags, since its values are placeholders."""
    for block in code_blocks(page, "", "sh"):
        for line in re.findall(r"^(?:\S*/)?ratchet (.*)", block.replace("\\\n", " "), re.MULTILINE):
            words = shlex.split(line, comments=True)
            yield words, any(word.startswith("[") for word in words)


@pytest.fixture
def root(tmp_path, monkeypatch):
    for file in (PARAMS_TEMPLATE, *REPOSITORY.glob("examples/*.*")):
        shutil.copy(file, tmp_path)
    for written in ("tickets", "ticket-demonstrations", "sums", "tasks", "chats", "exam"):
        (tmp_path / f"{written}.jsonl").touch()
    for written in ("handbook.txt", "facts.csv"):
        (tmp_path / written).touch()
    (tmp_path / "profiles").mkdir()
    (tmp_path / "profiles/NAME-best.yaml").write_text("{}")
    monkeypatch.chdir(tmp_path)
    return Workspace(tmp_path).root


@each_page
def test_every_command_parses_and_its_settings_load(page, root):
    for words, is_synopsis in commands(page):
        command = get_command(application())
        while hasattr(command, "commands"):
            command = command.commands[name := words.pop(0)]
        if is_synopsis:
            flags = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
            assert set(re.findall(r"--[\w-]+", " ".join(words))) <= flags
            continue
        given = command.make_context(name, words).params
        if "settings" in given:
            arguments = (root, given.get("profile") or "laptop", given["settings"] or ())
            assert load_config(*arguments).stages
            if name == "study":
                assert Study(root, load_layer(*arguments), given["methods"] or ()).configs


@each_page
def test_every_example_of_settings_loads(page, root):
    for example in code_blocks(page, "yaml"):
        (root / "example.yaml").write_text(example)
        if planned := {"study": Study, "sweep": Space}.get(example.partition(":")[0]):
            assert planned(root, load_layer(root, "example.yaml", ())).base.stages
        else:
            assert load_config(root, "example.yaml", ()).stages


@each_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], target


def test_the_readme_lists_every_page():
    readme = (REPOSITORY / "README.md").read_text()
    pages = [page.relative_to(REPOSITORY) for page in PAGES]
    assert [str(page) for page in pages if len(page.parts) <= 2 and f"({page})" not in readme] == ["README.md"]


def test_every_page_that_the_code_names_exists():
    search = ["git", "grep", "-hoIE", r"\bdocs/[a-z/-]+\.md", "--", ":!tests/compatibility/fixtures"]
    named = subprocess.run(search, cwd=REPOSITORY, capture_output=True, text=True, check=True).stdout.split()
    assert {name for name in named if not (REPOSITORY / name).exists()} == set()


def test_the_manual_has_at_most_20_pages_and_25000_words():
    pages = set(REPOSITORY.glob("docs/**/*.md")) - {write_settings.PAGE}
    assert len(pages) <= 20
    assert sum(len(page.read_text().split()) for page in pages) <= 25_000


def test_the_page_of_settings_is_current():
    assert write_settings.PAGE.read_text() == write_settings.page(), "Run python docs/write_settings.py"


def test_the_example_method_gives_credit(policy):
    stage = stage_of(policy)
    backbone, *others = stage.kinds
    metrics = run_step([replace(stage, kinds=[backbone, BrevitySettings().build(), *others])], 0)
    assert 0 < metrics["credit/mean"] < 2 / 3
