import io
import json
import os
import threading
import time
from xml.etree import ElementTree

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon

from batchload import DataLoader, Profiler
from tests.helpers import run_python
from tests.profiling.conftest import words

ODD_NAMES = ['$\\frac{a$ "q" <b>', "_hidden", "line\nbreak\x1b[2J", "\udc80 {0} %s"]


class Slow(gluon.data.Dataset):
    """Its later samples wait until two workers have taken one, so that neither does all."""

    def __init__(self, folder):
        self.folder = folder

    def __len__(self):
        return 16

    def __getitem__(self, index):
        time.sleep(0.005)
        if index >= 8:
            (self.folder / f"{os.getpid()}-{threading.get_ident()}").touch()
            deadline = time.monotonic() + 30
            while len(os.listdir(self.folder)) < 2 and time.monotonic() < deadline:
                time.sleep(0.005)
        return np.float32(index)


@pytest.mark.parametrize(
    ("wait", "compute", "phrases"),
    [
        (3, 1, ["job is bound by data", "75% of", "at most 12.00 s of 16.00 s", "Try loading"]),
        (1, 3, ["job is partly bound by data", "at most 4.00 s of 16.00 s (25%)"]),
        (1, 99, ["job is not bound by data", 'slowest section is "step", with 99%', "hybridize"]),
    ],
)
def test_the_verdict(clock, wait, compute, phrases):
    profiler = Profiler()
    for _ in profiler.watch(clock.batches(*[wait] * 4)):
        with profiler.section("step"):
            clock.spend(compute)
    assert [phrase for phrase in phrases if phrase not in words(profiler)] == []
    assert f"data 3 {wait}.00 s {wait}.00 s {3 * wait}.00 s" in words(profiler)


def test_a_slow_start_is_told_from_a_slow_loader(clock):
    profiler = Profiler()
    for _ in profiler.watch(clock.batches(50, 0, 0)):
        clock.spend(1)
    assert "not bound by data" in words(profiler)
    assert "Much of the waiting is start-up" in words(profiler)


def test_reports_without_steps(clock):
    profiler = Profiler()
    assert list(profiler.watch([])) == []
    assert profiler.report() == "No step of a watched loop has ended."
    with profiler.section("save"):
        clock.queue(2)
    assert "(outside loops) calls mean p95 total share save 1 2.00 s" in words(profiler)
    assert profiler.totals() == {"data": 0, "compute": 0, "save": 2}


@pytest.mark.parametrize(
    ("make", "advice"),
    [(gluon.data.DataLoader, "in the place of Gluon's"), (DataLoader, "loader.explain()")],
)
def test_the_advice_fits_the_loader(clock, make, advice):
    loader = make([1.0] * 16, 8, batchify_fn=lambda samples: clock.spend(1) or np.array(samples))
    profiler = Profiler()
    list(profiler.watch(loader))
    assert advice in words(profiler)


@pytest.mark.parametrize("backend", ["threads", "processes"])
def test_the_trace_has_a_lane_for_each_worker(tmp_path, backend):
    profiler = Profiler()
    with DataLoader(Slow(tmp_path), 2, num_workers=2, backend=backend) as loader:
        list(profiler.watch(loader))
    stage = max(loader.stats.stage_times, key=loader.stats.stage_times.get)
    assert f'slowest stage is "{stage}"' in words(profiler)
    figures = profiler.as_dict()["loops"]["train"]["stages"][stage]
    assert figures["total"] == pytest.approx(loader.stats.stage_times[stage])

    profiler.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    lanes = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    loads, waits = ([each for each in events if each["name"] == name] for name in (stage, "data"))
    assert len(loads) == len(waits) == 8
    assert min(load["dur"] for load in loads) >= 10_000
    assert len({lanes[load["tid"]] for load in loads} - {"steps"}) == 2
    assert max(load["ts"] + load["dur"] for load in loads) <= waits[-1]["ts"] + waits[-1]["dur"]


@pytest.fixture
def oddly_named():
    profiler = Profiler()
    for name in ODD_NAMES:
        for _ in profiler.watch(range(2), name):
            with profiler.section(name):
                pass
    return profiler


def test_names_stay_text_in_the_report_and_in_json(oddly_named, tmp_path):
    assert all(line.isprintable() for line in oddly_named.report().split("\n"))
    assert r"line\nbreak\x1b[2J: 2 steps" in oddly_named.report()
    oddly_named.save_json(tmp_path / "figures.json")
    oddly_named.save_trace(tmp_path / "trace.json")
    saved = json.loads((tmp_path / "figures.json").read_text())
    assert saved == oddly_named.as_dict()
    assert list(saved["loops"]) == ODD_NAMES
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert set(ODD_NAMES) < {event["name"] for event in events}


def test_names_stay_text_in_the_plot(oddly_named):
    pytest.importorskip("matplotlib")
    figure = oddly_named.plot()
    figure.savefig(io.BytesIO())  # which fails on a name that is read as mathematics
    labels = {text.get_text().strip() for text in figure.axes[0].get_legend().get_texts()}
    assert {"data", "compute", *ODD_NAMES[:2]} < labels


def test_the_plot_shows_the_last_steps(clock, tmp_path):
    pytest.importorskip("matplotlib")
    profiler = Profiler()
    with pytest.raises(ValueError, match="nothing to plot"):
        profiler.plot()
    for _ in profiler.watch(clock.batches(9, 1, 2)):
        clock.spend(3)
    bars = profiler.plot(tmp_path / "steps.png", steps=2).axes[0].collections
    spans = [tuple(path.get_extents().intervalx) for bar in bars for path in bar.get_paths()]
    assert sorted(spans) == [(0, 1000), (1000, 4000), (4000, 6000), (6000, 9000)]
    assert (tmp_path / "steps.png").read_bytes().startswith(b"\x89PNG")


def test_mx_profiler_shows_the_stages_and_earns_a_warning(tmp_path):
    code = """
        import sys, batchload, numpy as np, mxnet as mx

        def warns():
            profiler = batchload.Profiler()
            list(profiler.watch(loader))
            return "include its overhead" in " ".join(profiler.report().split())

        def odd(batch):
            return batch

        odd.__name__ = 'a "quoted" \\\\ name'
        dataset = batchload.transform_batch(np.zeros((4, 2), np.float32), odd)
        loader = batchload.DataLoader(dataset, 2)
        mx.profiler.set_config(filename=sys.argv[1], continuous_dump=False)
        for switch in ("run", "pause", "resume", "stop"):
            getattr(mx.profiler, switch, lambda: mx.profiler.set_state(switch))()
            assert warns() == (switch in ("run", "resume")), switch
        mx.profiler.dump()
        print(len(loader.stats.stage_times))
    """
    stages = int(run_python(code, tmp_path / "mx.json").stdout)
    events = json.loads((tmp_path / "mx.json").read_text())["traceEvents"]
    names = {event["name"] for event in events if event.get("cat") == "batchload"}
    assert len(names) == stages
    assert any("a _quoted_ _ name" in name for name in names)


def test_profiling_loads_neither_mxnet_nor_numba():
    code = """
        import sys, batchload, batchload.cli.run, batchload.profiling.everywhere
        profiler = batchload.Profiler()
        list(profiler.watch([[1], [2]]))
        assert "2 steps" in profiler.report()
        assert not {"mxnet", "numba", "matplotlib"} & set(sys.modules)
    """
    run_python(code)


def test_a_watched_source_passes_for_itself():
    loader = DataLoader(np.zeros((5, 2), np.float32), 2)
    watched = Profiler().watch(loader)
    watched.auto_reload = True
    assert isinstance(watched, gluon.data.DataLoader)
    assert (len(watched), watched.stats, loader.auto_reload) == (3, loader.stats, True)
    assert len(list(watched)) == len(list(watched)) == 3

    profiler = Profiler()
    by_hand = profiler.watch(mx.io.NDArrayIter(np.zeros((4, 2)), batch_size=2))
    assert isinstance(by_hand, mx.io.DataIter)
    by_hand.next()
    by_hand.reset()
    assert len(list(by_hand)) == 2
    assert "3 steps in 2 epochs" in words(profiler)


def test_compiling_is_named_and_left_out_of_the_verdict(clock):
    def batches():
        for compiling in (0, 50, 0):
            clock.compiled += compiling
            clock.spend(compiling + 0.01)
            yield

    profiler = Profiler()
    for _ in profiler.watch(batches()):
        clock.compiled += 1  # on a prefetching thread, which nobody waits for
        clock.spend(1)
    phrases = ["compiling kernels 1 50.00 s", "disk, took 50.00 s", "not bound by data"]
    assert [phrase for phrase in phrases if phrase not in words(profiler)] == []
    assert profiler.totals() == pytest.approx({"data": 0.03, "compute": 3})


def test_a_notebook_shows_a_table_in_which_names_stay_text(clock):
    profiler, name = Profiler(), "<b>$x$ & y</b>"
    for loop in (name, "other"):
        for _ in profiler.watch(clock.batches(2, 2), loop):
            with profiler.section(name):
                clock.spend(1)
    page = ElementTree.fromstring(profiler.report()._repr_html_())
    rows = [[(cell.text or "").strip() for cell in row] for row in page.iter("tr")]
    assert ["data", "1", "2.00 s", "2.00 s", "2.00 s", "67%"] in rows
    assert [name, "1", "1.00 s", "1.00 s", "1.00 s", "33%"] in rows
    assert page.find("table/caption").text.startswith(name)
    assert f'waits longest is "{name}"' in page.find("p").text
