"""An import takes files as they are published or saved, and names those that it does not take."""

import gzip
import hashlib
import io
import json
import shutil
import tarfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
import spacy

from ratchet.common.errors import RatchetError
from ratchet.envs.aime import read_problems
from ratchet.envs.searchqa.questions import load_questions
from ratchet.envs.webshop import nouns
from ratchet.storage import archives
from ratchet.storage.files import read_json, write_json, write_jsonl
from tests.helpers import serving

ROWS = [
    {"id": "1", "question": "Who dug the canal; and when?", "golden_answers": ["Ines, in 1820", "Ines"]},
    {"id": "2", "question": "How many locks has it?", "golden_answers": ["14"]},
]
PASSAGES = b'{"id": "0", "contents": "Canal\\nInes dug the canal."}\n'
MEMBER = "data00/someone/indexes/wiki_dump.jsonl"


@pytest.fixture
def source(tmp_path):
    write_jsonl(tmp_path / "source" / "test.jsonl", ROWS)
    return tmp_path / "source"


def asking(question):
    return [{"id": "1", "question": question, "golden_answers": ["yes"]}]


def tarred(content, names=(MEMBER,)):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("wiki-18.jsonl.gz", gzip.compress(tarred(PASSAGES))),
        ("wiki-18.jsonl", tarred(PASSAGES)),
        (MEMBER, PASSAGES),
        ("corpus.jsonl.gz", gzip.compress(PASSAGES)),
    ],
    ids=["downloaded", "unzipped", "untarred", "gzipped"],
)
def test_a_corpus_is_read_in_each_form(workspace, open_env, source, name, content):
    (source / name).parent.mkdir(parents=True, exist_ok=True)
    (source / name).write_bytes(content)
    assert workspace.import_data("searchqa", source).endswith("and a corpus")
    for folder in (source, workspace.raw_data / "official" / "searchqa"):
        env = open_env("searchqa", folder)
        assert "Ines dug" in env.start(env.tasks("test")[0]).step("<search>canal</search>").text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(tarred(PASSAGES + b"broken")), ", line 2: not valid JSON"),
        (gzip.compress(tarred(PASSAGES, "ab")), " is an archive of 2 files"),
        (gzip.compress(tarred(PASSAGES))[:60], " is damaged or incomplete"),
        (b"<html>Sign in</html>", " is damaged or incomplete"),
        (gzip.compress(b"\n" * 3_000_000), " would unpack to more than"),
    ],
    ids=["bad row", "two files", "cut", "no gzip", "too large"],
)
def test_a_bad_corpus_is_called_by_its_own_name(workspace, source, monkeypatch, content, message):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 100_000)
    (source / "wiki-18.jsonl.gz").write_bytes(content)
    with pytest.raises(RatchetError, match=rf"source/wiki-18\.jsonl\.gz{message}"):
        workspace.import_data("searchqa", source)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("test.json", lambda path: write_json(path, ROWS)),
        ("Test.CSV", lambda path: pd.DataFrame(ROWS).to_csv(path, sep=";", index=False)),
        ("test.csv", lambda path: pd.DataFrame(ROWS).to_csv(path, sep="\t")),
        ("test.xlsx", lambda path: pd.DataFrame(ROWS).astype({"id": int}).to_excel(path, index=False)),
        ("test.parquet", lambda path: pd.DataFrame(ROWS).to_parquet(path)),
    ],
)
def test_questions_are_the_same_in_each_format(source, tmp_path, name, save):
    (other := tmp_path / "other").mkdir()
    save(other / name)
    assert load_questions(other) == load_questions(source)


def test_a_cell_holds_one_answer_or_a_list_that_is_plainly_one(tmp_path):
    (tmp_path / "test.csv").write_text(
        'sep=;\nQuestion;Answer\nWho?;Ines, the elder \nWhich?;["a", 2]\nWhat?;[sic]\nHow many?;14.0'
    )
    answers = [one.golden_answers for one in load_questions(tmp_path)["test"].values()]
    assert answers == [("Ines, the elder",), ("a", "2"), ("[sic]",), ("14", "14.0")]
    (tmp_path / "test.csv").write_text("question,answer\nWho?,['Ines' 'Omar']\n")
    with pytest.raises(RatchetError, match=r"line 2: .*write several answers as"):
        load_questions(tmp_path)


def test_a_workbook_that_cannot_be_read_whole_is_refused(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["question", "answer"])
    workbook.create_sheet("more").append(["Who?", "Ines"])
    workbook.save(tmp_path / "test.xlsx")
    with pytest.raises(RatchetError, match="sheet 'more', row 1: its header is not"):
        load_questions(tmp_path)
    (tmp_path / "test.xlsx").write_text("question,answer")
    with pytest.raises(RatchetError, match="cannot be read as an Excel workbook"):
        load_questions(tmp_path)


def test_every_set_is_imported_and_any_other_data_file_is_named(workspace, source, tmp_path):
    write_jsonl(source / "val.jsonl", asking("Is it deep?"))
    write_jsonl(tmp_path / "elsewhere" / "test.jsonl", asking("Is it long?"))
    (source / "linked").symlink_to(tmp_path / "elsewhere")
    for folder, rows in (("second", asking("Is it wide?")), ("again", ROWS)):
        (source / folder).mkdir()
        pd.DataFrame(rows).to_parquet(source / folder / "test.parquet")
    for name in ("corpus.jsonl", "second/corpus.jsonl", "holdout.jsonl", "README.md", ".DS_Store"):
        (source / name).write_bytes(PASSAGES)
    assert workspace.import_data("searchqa", source) == (
        "0 train, 1 validation, 4 test questions, and a corpus.\n"
        "These files were not imported: holdout.jsonl, again/test.parquet, second/corpus.jsonl"
    )
    assert load_questions(workspace.raw_data / "official" / "searchqa") == load_questions(source)


def test_aime_takes_any_table_and_names_a_second_file_of_a_year(workspace, tmp_path):
    for name in ("a/aime24.jsonl", "b/aime24.jsonl", "aime26.jsonl"):
        write_jsonl(tmp_path / "source" / name, [{"problem": "One and one?", "answer": 2}])
    (tmp_path / "source" / "AIME25.csv").write_text("Question;Answer\nA right angle?;90^\\circ\n")
    assert workspace.import_data("aime", tmp_path / "source").endswith("not imported: aime26.jsonl, b/aime24.jsonl")
    assert read_problems(workspace.raw_data / "official" / "aime", "aime25")[0].answer == 90


def test_alfworld_counts_the_games_that_it_skips_and_names_those_in_another_folder(workspace, samples, tmp_path):
    game = read_json(next((samples / "alfworld").rglob("game.tw-pddl")))
    for split in ("train", "valid_train", "valid_seen", "mine"):
        write_json(tmp_path / "games" / split / "task" / "trial" / "game.tw-pddl", game)
        write_json(tmp_path / "games" / split / "task" / "trial" / "traj_data.json", {})
    write_json(tmp_path / "games" / "train" / "task" / "other" / "game.tw-pddl", game | {"solvable": False})
    summary = workspace.import_data("alfworld", tmp_path / "games")
    assert "1 unsolvable" in summary
    assert summary.endswith("not imported: mine/task/trial/game.tw-pddl")


@pytest.fixture
def shop(tmp_path):
    product = {"asin": "B1", "name": "Soft Rug", "category": "garden", "query": "rugs", "product_category": "Rugs"}
    product |= dict.fromkeys(["full_description", "small_description", "customization_options"])
    write_json(tmp_path / "shop" / "items_shuffle.json", [product])
    write_json(tmp_path / "shop" / "items_ins_v2.json", {"B1": {"instruction": "A rug", "instruction_attributes": []}})
    return tmp_path / "shop"


def test_webshop_names_a_second_catalogue(workspace, shop):
    write_json(shop / "title_nouns.json", {"B1": ["rug"]})
    write_json(shop / "items_shuffle_1000.json", [])
    assert workspace.import_data("webshop", shop).endswith("not imported: items_shuffle_1000.json")


def test_the_spacy_model_is_downloaded_or_taken_from_the_folder(workspace, shop, tmp_path, monkeypatch):
    tagger = spacy.blank("en")
    tagger.add_pipe("attribute_ruler").add([[{"LOWER": "rug"}]], {"POS": "NOUN"})
    (tmp_path / "package").mkdir()
    tagger.to_disk(tmp_path / "package" / "model")
    wheel = Path(shutil.make_archive(tmp_path / "wheel", "zip", tmp_path / "package")).read_bytes()
    monkeypatch.setattr(nouns, "find_spec", {"spacy"}.__contains__)
    monkeypatch.setattr(nouns, "MODEL_SHA256", hashlib.sha256(wheel).hexdigest())
    with serving(lambda request: (200, {}, wheel)) as (url, requests):
        monkeypatch.setattr(nouns, "MODEL_URL", url)
        for _ in range(2):
            assert workspace.import_data("webshop", shop).endswith("1 synthetic and 0 human goals")
            made = workspace.raw_data / "official" / "webshop" / "title_nouns.json"
            assert json.loads(made.read_text()) == {"B1": ["rug"]}
            (shop / nouns.MODEL_FILE).write_bytes(wheel)
    assert len(requests) == 1
