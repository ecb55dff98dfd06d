import contextlib
import shutil
import sys
import time

import psutil
import pytest

from benchmarks import checks, lineup, page, peers, timing
from benchmarks.peers.process import PeerProcess
from benchmarks.report import Section, Target, table

needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="peers are frozen by signal")


def test_contenders_take_turns_after_a_warm_up():
    calls = []
    contenders = {name: lambda name=name: calls.append(name) or 1 for name in "ab"}
    rates = timing.race(contenders, rounds=2)
    assert "".join(calls) == "ababab"
    assert rates["a"].low <= rates["a"].median <= rates["a"].high


def test_an_aim_does_not_decide_whether_a_target_is_met():
    target = Target.at_least("speed", 6, 5, aim=10)
    assert target == ("speed", "6×", "≥ 5× (aim 10×: not reached)", True)
    assert "**missed**" in str(Section("Title", [], [Target.at_least("speed", 4.99, 5)]))


@needs_signals
def test_a_peer_and_its_workers_are_frozen_between_rounds_and_end_with_it():
    def settles(condition):
        deadline = time.monotonic() + 30
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.01)
        return condition()

    def states():
        found = set()
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                found.add(member.status())
        return found

    with contextlib.closing(PeerProcess(peers.STOCK[1], "mnist")) as process:
        checks.check("mnist", *process.first_batch())
        assert process.run(0) == 200
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
        assert len(family) >= 3
        assert settles(lambda: states() == {psutil.STATUS_STOPPED})
    assert settles(lambda: states() <= {psutil.STATUS_ZOMBIE})


@needs_signals
def test_a_peer_that_fails_is_reported_with_its_output():
    process = PeerProcess(peers.Peer("Broken", "absent.batches", ("mnist",)), "mnist")
    with contextlib.closing(process), pytest.raises(RuntimeError, match=r"(?s)Broken.*absent"):
        process.first_batch()


def test_peers_that_are_not_built_are_named_and_give_no_target(tmp_path, monkeypatch):
    monkeypatch.setattr(peers, "ROOT", tmp_path)
    metadata = tmp_path / ".venv-peers/lib/python3.11/site-packages/ffcv-1.0.2.dist-info/METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text("Name: ffcv\nVersion: 1.0.2\n")
    built, missing = lineup.peers_note().split("Left out")
    assert "`ffcv` 1.0.2" in built
    assert peers.DALI.name in missing and peers.FFCV.name not in missing

    speeds = {peers.STOCK[0].name: 10, peers.STOCK[1].name: 20, peers.FFCV.name: 50, "ours": 100}
    results = lineup.Results({name: timing.Rate(x, x, x, 0) for name, x in speeds.items()})
    assert results.against("gain", "ours", peers.STOCK, 6) == [("gain", "5×", "≥ 6×", False)]
    assert results.against("gain", "ours", [peers.DALI, peers.FFCV], 1) == []
    assert results.chart({"new": "ours"}) == {"Gluon": 20, peers.FFCV.name: 50, "new": 100}


@pytest.fixture
def manual(tmp_path):
    for folder in ("docs", "benchmarks/results"):
        shutil.copytree(page.ROOT / folder, tmp_path / folder)
    shutil.copy(page.ROOT / "README.md", tmp_path)
    return tmp_path


def test_the_manual_has_the_figures_of_the_results(manual):
    page.refresh(manual)
    for name in ("README.md", "docs/benchmarks.md"):
        assert (manual / name).read_text("utf-8") == (page.ROOT / name).read_text("utf-8")


def test_writing_a_suite_refreshes_its_file_the_headlines_and_the_chart(manual):
    pytest.importorskip("matplotlib")
    speeds = {
        "Gluon, 0 workers": "100 (90 to 110)",
        "Gluon, 2 workers": 200,
        "DALI": 300,
        "FFCV": 400,
        "batchload, 2 threads": "1,554",
        'batchload, 2 threads, `cache="4GB"`': "8,800",
        "Limit: decoding": 999,
    }
    parts = [table(["Loader", "Images per second"], list(speeds.items()))]
    targets = [Target.at_least("gain", 6, 5)]
    page.write("photos", Section("Photos", parts, targets, {"B": {"Gluon": 222}}), manual)

    results = (manual / "benchmarks/results/photos.md").read_text("utf-8")
    assert "| gain | 6× |" in results and "≥" not in results and "MXNet" in results
    assert "| 200 | 400 (FFCV) | 1,554 | 7.8× |" in (manual / "docs/benchmarks.md").read_text(
        "utf-8"
    )
    assert "`cache=` | 44× |" in (manual / "README.md").read_text("utf-8")
    chart = (manual / "docs/images/speed.svg").read_text("utf-8")
    assert "<!-- 222 -->" in chart and "MNIST" in chart


def test_results_are_kept_if_a_headline_cannot_be_found_in_them(manual):
    with pytest.raises(SystemExit, match="no table"):
        page.write("photos", Section("Photos", ["an hour's work"]), manual)
    assert "an hour's work" in (manual / "benchmarks/results/photos.md").read_text("utf-8")
