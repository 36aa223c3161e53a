"""That each benchmark runs and compares like with like. No test looks at a time."""

import json

import pytest

from ratchet.bench import catalogue
from ratchet.bench.padded import generate
from ratchet.bench.timing import Side, Timing
from ratchet.bench.updates import distinct_tokens
from ratchet.cli.bench import bench
from ratchet.common.errors import RatchetError
from ratchet.models.sampling.sampler import TorchSampler
from ratchet.training.ports import Request
from ratchet.training.samples import Row


def test_padded_generation_writes_the_samplers_replies(policy):
    texts = ["Leave by the right door.", "open red", "There is a note, and four doors. The note says"]
    requests = [Request(slot, policy.codec.encode(text), None, 20, seed=slot) for slot, text in enumerate(texts)]
    replies = TorchSampler(policy).sample(requests, 1.0)
    assert generate(policy.model, policy.codec, requests) == [reply.tokens for reply in replies]
    others = [reply.tokens for reply in reversed(replies)]
    assert generate(policy.model, policy.codec, requests, others) == others


def test_a_ratio_of_unequal_work_is_refused():
    assert Timing("", "", Side(1, {"turns": 100}), Side(3, {"turns": 104}), tolerance=0.05).speedup == 3
    with pytest.raises(RatchetError, match="turns is 100 against 110"):
        Timing("", "", Side(1, {"turns": 100}), Side(3, {"turns": 110}), tolerance=0.05)


def test_shared_prefixes_are_counted_once():
    rows = [Row(tokens, 1.0, (), (), (), ()) for tokens in [(1, 2, 3), (7, 2), (1, 2, 4, 5), (1, 2, 3)]]
    assert distinct_tokens(rows) == 7


def test_a_missing_peer_is_named_and_the_rest_is_measured(samples, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(catalogue, "find_spec", lambda name: None)
    bench(["iteration_vs_trl", "shared_prefix_update"], samples / "alfworld", smoke=True, as_json=True)
    shown = capsys.readouterr()
    [measured], [skipped] = (json.loads(shown.out)[part] for part in ("benchmarks", "skipped"))
    assert (measured["name"], skipped["name"]) == ("shared_prefix_update", "iteration_vs_trl")
    assert measured["work"] == pytest.approx(measured["baseline_work"], rel=1e-4)
    assert "It needs trl and alfworld: `pip install 'ratchet-rl[bench]'`." in shown.err
    with pytest.raises(RatchetError, match="No benchmark could be measured"):
        bench(["trainer_vs_trl"], samples / "alfworld", smoke=True, as_json=True)
    with pytest.raises(RatchetError, match=r"Did you mean alfworld_engine\?"):
        bench(["alfworld"], None, smoke=True, as_json=True)


@pytest.mark.slow
def test_every_benchmark_runs_against_its_real_peer(samples, monkeypatch, tmp_path, capfd):
    monkeypatch.chdir(tmp_path)
    bench([], samples / "alfworld", smoke=True, as_json=True)
    result = json.loads(capfd.readouterr().out)
    assert result["skipped"] == []
    assert [one["name"] for one in result["benchmarks"]] == [one.name for one in catalogue.BENCHMARKS]
    for one in result["benchmarks"]:
        assert one["speedup"] == one["baseline_seconds"] / one["seconds"]
        assert one["baseline"]
        assert one["work"] == pytest.approx(one["baseline_work"], rel=1e-4)
        assert any(one["work"].values())
