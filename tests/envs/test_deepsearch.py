"""Every connection here goes to a loopback server that the test itself started. Other addresses are only classified."""

import base64
import gzip
import hashlib
import shutil
import socket
import threading
import time
from ipaddress import ip_address, ip_network
from itertools import cycle
from urllib.parse import parse_qs, urlsplit

import openpyxl
import pytest

from ratchet.common.errors import RatchetError
from ratchet.config.loading import load_config
from ratchet.envs.deepsearch.browsecomp import load_encrypted
from ratchet.envs.deepsearch.viewer import PageError, PageViewer, is_public
from ratchet.training import demonstrations
from ratchet.training.evaluation import evaluate
from tests.helpers import agent_of, serving

HTML = {"Content-Type": "text/html; charset=latin-1"}
PAGE = (200, HTML, "<title>Fjords</title><script>spy()</script><p>Caf&eacute; <b>à</b> Oslo".encode("latin-1"))
VIEWER = PageViewer(timeout_seconds=5, max_bytes=1000, allowed_networks=[ip_network("127.0.0.1/32")])


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """Stubs name resolution: a name gives its addresses in turn, and then the last for ever."""
    known = {"127.0.0.1": ["127.0.0.1"], "127.0.0.2": ["127.0.0.2"], "site.test": ["127.0.0.1"]}

    def resolve(host, port, *_, **__):
        addresses = known.get(host.decode() if isinstance(host, bytes) else host)
        if not addresses:
            raise socket.gaierror("unknown name")
        address = addresses.pop(0) if len(addresses) > 1 else addresses[0]
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port or 0))]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return known


def by_name(url):
    return url.replace("127.0.0.1", "site.test")


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "10.0.0.1", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "0.0.0.0", "224.0.0.1"),
        *("::1", "::", "fe80::1", "fc00::1", "fec0::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::", "::a00:1"),
    ],
)
def test_private_and_link_local_addresses_are_not_public(address):
    assert not is_public(ip_address(address))


def test_ordinary_addresses_are_public():
    assert all(is_public(ip_address(address)) for address in ("93.184.216.34", "2a00:1::1", "64:ff9b::5db8:d822"))


def test_a_private_address_is_refused_unless_allowed():
    with serving(lambda request: PAGE) as (url, requests):
        for address in (url, by_name(url)):
            with pytest.raises(PageError, match="private"):
                PageViewer(5, 1000).view(address)
        assert requests == []
        assert VIEWER.view(by_name(url)) == ("Fjords", "Café à Oslo")
    assert requests[0].headers["Host"] == urlsplit(by_name(url)).netloc


def test_a_redirect_is_checked_as_the_first_address_was():
    with (
        serving(lambda request: PAGE, host="127.0.0.2") as (forbidden, reached),
        serving(lambda request: (302, {"Location": forbidden}, b"")) as (url, _),
        pytest.raises(PageError, match="private"),
    ):
        VIEWER.view(url)
    assert reached == []


def test_a_name_that_changes_its_address_is_looked_up_only_once(names):
    names["site.test"] = ["127.0.0.1", "127.0.0.2"]
    with serving(lambda request: PAGE) as (url, _):
        assert VIEWER.view(by_name(url))[0] == "Fjords"


@pytest.mark.parametrize(
    "address", ["file:///notes.txt", "ftp://site.test/", "site.test", "http://", "http://unknown.test"]
)
def test_what_is_no_reachable_web_address(address):
    with pytest.raises(PageError):
        VIEWER.view(address)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((404, {}, b""), "404"),
        ((302, {"Location": "/again"}, b""), "redirects too often"),
        ((200, {"Content-Type": "application/pdf"}, b"%PDF"), "not plain text"),
        ((200, HTML | {"Content-Encoding": "gzip"}, gzip.compress(b"x" * 10**6)), "not plain text"),
        ((200, {"Content-Type": "text/html; charset=hex"}, b"00"), "cannot be decoded"),
    ],
    ids=["missing", "loop", "binary", "compressed", "charset"],
)
def test_pages_that_cannot_be_shown(answer, message):
    with serving(lambda request: answer) as (url, _), pytest.raises(PageError, match=message):
        VIEWER.view(url)


def test_malformed_html_is_still_read():
    with serving(lambda request: (200, HTML, b"<![x]><style>p{}</STYLE>1 < 2 " + b"<a " * 100_000)) as (url, _):
        assert PageViewer(5, 10**6, VIEWER.allowed_networks).view(url)[1].startswith("1 < 2 <a <a")


def test_the_time_limit_does_not_wait_for_a_name_look_up(monkeypatch):
    released, finished = threading.Event(), []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: finished.append(released.wait(20)))
    with pytest.raises(PageError, match="too long"):
        PageViewer(0.1, 1000).view("http://site.test/")
    assert finished == []
    released.set()


def endless(pause, piece):
    def respond(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\n")
        while True:
            request.wfile.write(piece)
            time.sleep(pause)

    return respond


def test_an_endless_page_is_cut_and_a_dripping_one_times_out():
    with serving(endless(0, b"x" * 300)) as (url, _):
        assert VIEWER.view(url) == ("", "x" * 1000)
    with serving(endless(0.05, b"x")) as (url, _), pytest.raises(PageError, match="too long"):
        PageViewer(0.4, 1000, VIEWER.allowed_networks).view(url)


def test_searching_and_viewing_through_an_endpoint(open_env):
    with (
        serving(lambda request: PAGE) as (site, _),
        serving(lambda request: {"results": [{"url": site, "title": "Fjords", "content": "Cold."}]}) as (url, asked),
    ):
        closed, env = (
            open_env("deepsearch", endpoint=f"{url}/search", allowed_networks=nets) for nets in ([], ["127.0.0.1"])
        )
        session = env.start(env.tasks("test")[0])
        assert f"Fjords (address: {site}) Cold." in session.step("<search>a&b=c</search>").text
        assert "Café à Oslo" in session.step(f"<view>{site}</view>").text
        assert "address is private" in closed.start(env.tasks("test")[0]).step(f"<view>{site}</view>").text
    assert parse_qs(urlsplit(asked[0].path).query) == {"q": ["a&b=c"], "format": ["json"]}


def test_the_parameters_of_the_endpoint_are_passed_on(open_env):
    with serving(lambda request: {"results": []}) as (url, asked):
        open_env("deepsearch", endpoint=f"{url}/search?engines=bing&language=zh-CN&format=html").check_reachable()
    sent = parse_qs(urlsplit(asked[0].path).query)
    assert sent == {"q": ["test"], "format": ["json"], "engines": ["bing"], "language": ["zh-CN"]}


def test_the_papers_profile_remembers_every_turn_and_probes_both_aime_years(workspace):
    config = load_config(workspace.root, "tsrl-deepsearch-32b")
    settings = config.envs["deepsearch"]
    assert (settings.history, settings.max_turns, config.prompt.max_prompt_tokens) == (80, 80, 32768)
    assert list(config.columns) == ["deepsearch", "aime24", "aime25"]


def write_encrypted(folder, canary="a canary"):
    def encrypt(text):
        return base64.b64encode(
            bytes(map(int.__xor__, text.encode(), cycle(hashlib.sha256(b"a canary").digest())))
        ).decode()

    rows = [
        f"{encrypt(f'Where was the zebra number {n} born, in the end? 斑马')},{encrypt('Zanzibar')},Art,{canary}"
        for n in range(40)
    ]
    folder.mkdir()
    (folder / "browse.csv").write_text(
        "\r\n".join(["problem,answer,problem_topic,canary", *rows, "  ", ""]), "utf-8-sig"
    )
    return folder


def test_encrypted_questions_are_played_and_never_written_in_plain(workspace, samples, tmp_path, open_env, policy):
    source = write_encrypted(tmp_path / "browsecomp")
    shutil.copy(samples / "deepsearch" / "corpus.jsonl", source)
    workspace.import_data("deepsearch", source)
    env = open_env("deepsearch", workspace.raw_data / "official" / "deepsearch", max_turns=2)
    session = env.start(env.tasks("train")[0])
    assert session.goal.endswith("斑马")
    assert session.step("<answer>zanzibar</answer>").success

    stored = evaluate(agent_of(policy), env, "test", 1.0, 0).model_dump_json()

    assert "<search>withheld</search>" in stored
    assert "zebra" not in stored
    assert demonstrations.collect(env) == []
    assert not any(b"zebra" in path.read_bytes() for path in workspace.root.rglob("*") if path.is_file())


@pytest.mark.parametrize("saved_as", [";", "\t", "xlsx"])
def test_encrypted_questions_are_the_same_in_any_spreadsheet(workspace, tmp_path, saved_as):
    clean = write_encrypted(tmp_path / "clean")
    rows = [line.split(",") for line in (clean / "browse.csv").read_text("utf-8-sig").strip().splitlines()]
    rows[0] = ["Question", "Answer", "Topic", "canary"]
    (source := tmp_path / "other").mkdir()
    if saved_as == "xlsx":
        workbook = openpyxl.Workbook()
        for sheet, part in ((workbook.active, rows[:9]), (workbook.create_sheet(), [[], rows[0], *rows[9:]])):
            for row in part:
                sheet.append(row)
        workbook.save(source / "browse.xlsx")
    else:
        (source / "browse.CSV").write_text("\n".join(map(saved_as.join, rows)))
    (source / "scores.csv").write_text("model,score\nmine,3\n")
    assert workspace.import_data("deepsearch", source).endswith("not imported: scores.csv")
    assert load_encrypted(workspace.raw_data / "official" / "deepsearch", 0.3) == load_encrypted(clean, 0.3)


def test_a_wrong_canary_is_named(workspace, tmp_path):
    with pytest.raises(RatchetError, match="line 2: it does not decrypt"):
        workspace.import_data("deepsearch", write_encrypted(tmp_path / "browsecomp", canary="another"))
