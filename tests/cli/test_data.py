import hashlib
import io
import json
import zipfile

import pytest

from ratchet.cli.data import fetch_data, import_data
from ratchet.common.errors import RatchetError
from ratchet.config.workspace import Workspace
from ratchet.envs import downloads
from tests.helpers import serving

PROBLEMS = b'{"problem": "One and one?", "answer": "002"}\n'


@pytest.fixture(autouse=True)
def inside(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)
    monkeypatch.setattr(downloads, "RETRIES", 1)
    monkeypatch.setattr(Workspace, "write_samples", lambda self, replace: None)


def test_a_download_that_breaks_off_is_retried_and_imported(workspace, samples, capsys):
    archive, games = io.BytesIO(), samples / "alfworld"
    with zipfile.ZipFile(archive, "w") as zipped:
        for split in ("train", "valid_train", "valid_seen"):
            game = next((games / "json_2.1.1" / split).rglob("game.tw-pddl"))
            zipped.write(game, game.relative_to(games))
    body = archive.getvalue()
    answers = iter([(200, {"Content-Length": len(body)}, body[:1000]), (200, {}, body)])
    with serving(lambda request: next(answers)) as (url, requests):
        fetch_data("alfworld", url, [f"json_2.1.3_tw-pddl.zip={hashlib.sha256(body).hexdigest()}"])
    shown = capsys.readouterr()
    assert [request.path for request in requests] == ["/json_2.1.3_tw-pddl.zip"] * 2
    assert "1 train, 1 validation, 1 test games.\nalfworld now uses the official data" in shown.out
    assert "100%" in shown.err
    assert len(list((workspace.raw_data / "official").rglob("game.tw-pddl"))) == 3


@pytest.mark.parametrize(
    ("answer", "checksums", "message"),
    [
        ((404, {}, b""), [], "Cannot download.*404"),
        ((200, {}, PROBLEMS), [f"aime24.jsonl={'0' * 64}"], "does not match"),
        ((200, {}, b"<html>Please sign in</html>"), [], "line 1: not valid JSON"),
    ],
)
def test_a_bad_download_places_nothing_and_a_later_one_succeeds(workspace, answer, checksums, message):
    with serving(lambda request: answer) as (url, _), pytest.raises(RatchetError, match=message):
        fetch_data("aime", url, checksums)
    assert not (workspace.raw_data / "official" / "aime").exists()

    with serving(lambda request: (200, {}, PROBLEMS)) as (url, _):
        fetch_data("aime25", url, [])
    assert json.loads((workspace.raw_data / "official" / "aime" / "aime24.jsonl").read_text())["answer"] == "002"


def test_with_no_stable_address_it_says_what_to_download():
    with pytest.raises(RatchetError, match=r"(?s)items_shuffle\.json +https://\S+id=.*data import webshop DIR"):
        fetch_data("webshop", None, [])


@pytest.mark.parametrize(
    ("name", "summary"), [("webshop", "1,000 products, 6,910 synthetic"), ("searchqa", "731 test")]
)
def test_a_real_archive_imports_as_it_is(archives, capsys, name, summary):
    import_data(name, archives(name))
    assert summary in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("alfworld", "nowhere", "does not exist"),
        ("alfworld", ".", "has no train games"),
        ("webshop", ".", "has no items_shuffle"),
        ("webshop", "params.yaml", "single file"),
        ("webshop", "cut.tar.xz", "damaged or incomplete"),
        ("webshopp", ".", "Did you mean webshop"),
    ],
)
def test_a_wrong_source_is_explained(workspace, name, source, message):
    (workspace.root / "cut.tar.xz").write_bytes(b"\xfd7zXZ\x00")
    with pytest.raises(RatchetError, match=message):
        import_data(name, workspace.root / source)


def test_an_import_keeps_the_parts_that_it_does_not_bring(workspace, samples, tmp_path, capsys):
    for year in ("aime25", "aime24"):
        (tmp_path / year).mkdir()
        (tmp_path / year / f"{year}.jsonl").write_bytes(PROBLEMS)
        import_data("aime", tmp_path / year)
    for source in (samples / "searchqa", samples / "searchqa" / "one_hop"):
        import_data("searchqa", source)
    kept = {path.name for path in (workspace.raw_data / "official").glob("*/*")}
    assert kept == {"aime24.jsonl", "aime25.jsonl", "corpus.jsonl", "train.jsonl", "test.jsonl", "imported.json"}
    assert "replaces the earlier import, which also had one_hop/test.jsonl" in capsys.readouterr().out
