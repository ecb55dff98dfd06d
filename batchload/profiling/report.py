"""The report: a table for each loop, and then the conclusions."""

from __future__ import annotations

import textwrap
from html import escape
from typing import Any, Iterator, List, NamedTuple

from batchload.common.text import counted, duration, plain, table
from batchload.profiling.advice import conclusions
from batchload.profiling.recorder import Recorder
from batchload.profiling.records import COMPUTE, DATA, OUTSIDE, Loop

_WIDTH = 88

_Row = List[str]


class _ReportTable(NamedTuple):
    title: str
    rows: list[_Row]


class Report(str):
    """Text, which a notebook displays as tables."""

    markup = ""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.markup


def render(recorder: Recorder) -> Report:
    tables, paragraphs = list(map(_table, recorder.used_loops())), conclusions(recorder)
    blocks = ["\n".join([each.title, *table(each.rows)]) for each in tables]
    report = Report("\n\n".join([*blocks, *(textwrap.fill(text, _WIDTH) for text in paragraphs)]))
    body = [*map(_html_table, tables), *(f"<p>{escape(text)}</p>" for text in paragraphs)]
    # The classes keep a notebook from typesetting a name with dollar signs as mathematics.
    report.markup = f'<div class="tex2jax_ignore mathjax_ignore">{"".join(body)}</div>'
    return report


def _html_table(content: _ReportTable) -> str:
    lines = []
    for name, *figures in content.rows:
        tag = "td" if name.startswith(" ") else "th"  # only headings are not indented
        first = f'<{tag} style="text-align: left; white-space: pre">{escape(name)}</{tag}>'
        lines.append(f"<tr>{first}{''.join(f'<{tag}>{each}</{tag}>' for each in figures)}</tr>")
    return f"<table><caption>{escape(content.title)}</caption>{''.join(lines)}</table>"


def _table(loop: Loop) -> _ReportTable:
    figures, title = loop.as_dict(), plain(loop.name)
    rows = [["", "calls", "mean", "p95", "total", "share"]]
    if loop.name == OUTSIDE and not loop.steps:
        rows += [[*row[:-1], ""] for row in _rows(figures["steady"]["sections"], "  ")]
    else:
        title += f": {counted(loop.steps, 'step')} in {counted(loop.start_up.data.calls, 'epoch')}"
        title += f", {duration(loop.seconds)}"
        groups = {
            "steady state": _phase_rows(figures["steady"]),
            "start-up (each epoch's first step)": _phase_rows(figures["start_up"]),
            "loader stages": _rows(figures["stages"], "  "),
        }
        for heading, group in groups.items():
            if members := list(group):
                rows += [[heading, *[""] * 5], *members]
    return _ReportTable(title, rows)


def _phase_rows(phase: dict[str, Any]) -> Iterator[_Row]:
    yield from _rows({DATA: phase[DATA], "data, between epochs": phase["restarts"]}, "  ")
    yield from _rows({"compiling kernels": phase["compiling"]}, "  ")
    yield from _rows({COMPUTE: phase[COMPUTE]}, "  ")
    yield from _rows(phase["sections"], "    ")
    yield from _rows({"other watched loops": phase["nested"]}, "  ")


def _rows(actions: dict[str, Any], indent: str) -> Iterator[_Row]:
    for name, action in actions.items():
        if action["calls"]:
            times = (duration(action[key]) for key in ("mean", "p95", "total"))
            yield [indent + plain(name), f"{action['calls']:,}", *times, f"{action['share']:.0%}"]
