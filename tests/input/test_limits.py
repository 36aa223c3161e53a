"""Input past a stated limit is refused by its size or its header, and nothing leaves its folder."""

import io
import json
import tarfile
import zipfile

import pytest

from ratchet.common.errors import RatchetError
from ratchet.config.layers import assign, read_layer
from ratchet.skills.agent_skills import write_folders
from ratchet.skills.formats import read_bank
from ratchet.skills.seeding import shipped_skills
from ratchet.storage import archives, files
from ratchet.storage.archives import unpack
from ratchet.storage.files import read_json
from ratchet.training.demonstrations import read_demonstrations

ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        (read_layer, ALIASES, "more values than the limit, 100,000"),
        (read_layer, "a: &a [*a]", "nested deeper than the limit, 50"),
        (read_layer, "a: &a {<<: *a}", "nested deeper than the limit, 50"),
        (read_layer, f"a: {nested(51)}", "line 1: nested deeper than the limit, 50"),
        (read_layer, "- " * 100_000, "nested deeper than the limit, 50"),
        (read_layer, "#" * (2**20 + 1), "larger than the limit for such a file, 1 MiB"),
        (read_bank, f"---\n{ALIASES}---\nAct.", "more values than the limit"),
        (read_json, f"\n{nested(101)}", "SKILL.md: nested deeper than the limit, 100"),
        (read_json, "[" * 1_000_000, "nested deeper than the limit, 100"),
        (read_json, "1" * 5000, "too many digits"),
        (read_demonstrations, f'\n\n{{"task": {nested(5000)}}}', "line 3: nested deeper than the limit, 100"),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)[:20]),
)
def test_a_file_past_a_limit_is_refused(tmp_path, reader, content, message):
    path = tmp_path / "SKILL.md"
    path.write_text(content)
    with pytest.raises(RatchetError, match=message):
        reader(path)


def test_a_file_at_the_limit_of_nesting_is_read(tmp_path):
    (tmp_path / "a").write_text(nested(100))
    (tmp_path / "b").write_text(f"a: {nested(50)}")
    assert read_json(tmp_path / "a") == json.loads(nested(100))
    assert read_layer(tmp_path / "b") == {"a": json.loads(nested(50))}


@pytest.mark.parametrize(("reader", "message"), [(read_json, "512 MiB"), (read_demonstrations, "line 1: longer")])
def test_a_huge_file_is_refused_without_being_read(tmp_path, reader, message):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(100 * files.MAX_FILE_BYTES)
    with pytest.raises(RatchetError, match=message):
        reader(tmp_path / "sparse")


def test_an_assignment_has_the_limits_of_a_file():
    for assignment in (f"a={nested(60)}", "a." * 2000 + "a=1"):
        with pytest.raises(RatchetError):
            assign({}, assignment)


def packed(path, names, content=b"text", **header):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name in names:
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz") as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            for key, value in header.items():
                setattr(member, key, value)
            archive.addfile(member, io.BytesIO(content))
    return path


@pytest.fixture(params=["data.zip", "data.tar.gz"])
def archive(request, tmp_path):
    return tmp_path / request.param


def test_an_archive_from_windows_or_macos_unpacks_to_its_files(archive, tmp_path):
    unpack(packed(archive, ["./a/é b.csv", "a\\c.csv", "__MACOSX/a/._c.csv"]), tmp_path / "to")
    assert {path.name: path.read_text() for path in (tmp_path / "to").glob("*/*")} == {
        "é b.csv": "text",
        "c.csv": "text",
    }


@pytest.mark.parametrize("name", ["../out", "a/../../out", "..\\out", "{folder}/out"])
def test_a_member_cannot_leave_its_folder(archive, tmp_path, name):
    with pytest.raises(RatchetError, match="outside its folder"):
        unpack(packed(archive, [name.format(folder=tmp_path)]), tmp_path / "to")
    assert list(tmp_path.iterdir()) == [archive]


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_only_plain_files_are_unpacked(tmp_path, kind):
    with pytest.raises(RatchetError, match="a link or a device"):
        unpack(packed(tmp_path / "a.tgz", ["link"], b"", type=kind, linkname=".."), tmp_path / "to")


def test_an_archive_past_a_limit_is_refused(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 1000)
    monkeypatch.setattr(archives, "MAX_MEMBERS", 2)
    with pytest.raises(RatchetError, match="more than 500 times its size"):
        unpack(packed(archive, ["zeros"], bytes(5_000_000)), tmp_path / "to")
    with pytest.raises(RatchetError, match="more than 50 deep"):
        unpack(packed(archive, ["a/" * 50 + "b"]), tmp_path / "to")
    assert not (tmp_path / "to").exists()
    with pytest.raises(RatchetError, match="more than 2 members"):
        unpack(packed(archive, "abc"), tmp_path / "to")


def test_a_cut_archive_is_called_damaged(archive, tmp_path):
    archive.write_bytes(packed(archive, ["a"], bytes(range(256)) * 999).read_bytes()[:600])
    with pytest.raises(RatchetError, match="damaged or incomplete"):
        unpack(archive, tmp_path / "to")


def test_a_skills_name_cannot_leave_its_folder(tmp_path):
    names = ["../up", str(tmp_path / "absolute"), "..", "a\x00b"]
    write_folders([shipped_skills("alfworld")[0].model_copy(update={"id": name}) for name in names], tmp_path / "to")
    assert [path.parent.parent for path in tmp_path.rglob("SKILL.md")] == [tmp_path / "to"] * 4


def test_a_bank_cannot_take_in_a_file_from_outside_its_folder(tmp_path):
    (tmp_path / "notes.md").write_text("1. Private: Text.")
    (tmp_path / "bank").mkdir()
    (tmp_path / "bank" / "skill_mapping.json").write_text('{"skill_files": {"heat": "../notes.md"}}')
    with pytest.raises(RatchetError, match="outside the bank's folder"):
        read_bank(tmp_path / "bank")
