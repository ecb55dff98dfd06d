import contextlib
import sys
import time

import psutil
import pytest

from benchmarks import checks, lineup, page, peers, timing
from benchmarks.peers.process import PeerProcess
from benchmarks.report import Section, Target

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


def test_writing_replaces_one_section_and_charts_them_all(tmp_path):
    pytest.importorskip("matplotlib")
    (tmp_path / "benchmarks.md").write_text("# Head\n")
    order = ["first", "second"]
    page.write("second", Section("Two", ["kept"], chart={"B": {"Gluon": 222}}), order, tmp_path)
    page.write("first", Section("One", ["stale"]), order, tmp_path)
    page.write("first", Section("One", ["fresh"], chart={"A": {"batchload": 111}}), order, tmp_path)
    text = (tmp_path / "benchmarks.md").read_text(encoding="utf-8")
    assert text.startswith("# Head\n") and "stale" not in text
    assert text.index("fresh") < text.index("MXNet") < text.index("kept")
    chart = (tmp_path / "images" / "speed.svg").read_text(encoding="utf-8")
    assert "<!-- 111 -->" in chart and "<!-- 222 -->" in chart
