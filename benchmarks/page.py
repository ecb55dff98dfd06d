"""Keep benchmarks/results/, and the manual's figures that are taken from there, up to date.

`python -m benchmarks.page` refreshes the manual from the results, without measuring anything.
"""

from __future__ import annotations

import json
import pathlib
import re

from benchmarks import headline, machine
from benchmarks.report import Section

ROOT = pathlib.Path(__file__).resolve().parent.parent

# Suites run one at a time, so each keeps its part of the chart in its file.
_CHART = re.compile(r"^<!-- chart (.*) -->$", re.MULTILINE)


def write(suite: str, section: Section, root: pathlib.Path = ROOT) -> None:
    """Replace one suite's file of results, and refresh the manual."""
    footer = f"From `python -m benchmarks {suite}` on {machine.describe()}."
    chart = [f"<!-- chart {json.dumps(section.chart)} -->"] if section.chart else []
    text = "\n\n".join([section.without_targets(), footer, *chart]) + "\n"
    _save(root / "benchmarks" / "results" / f"{suite}.md", text)
    refresh(root)
    if section.chart:
        _draw_chart(root)


def refresh(root: pathlib.Path = ROOT) -> None:
    """Rewrite the marked blocks of the README and of the benchmarks page."""
    results = _results(root)
    rows = headline.rows(results)
    titles = {suite: text.splitlines()[0].lstrip("# ") for suite, text in results.items()}
    links = [f"- [{title}](../benchmarks/results/{suite}.md)" for suite, title in titles.items()]
    measured_on = re.findall(r"^From `python -m benchmarks .*` on (.*)", results["arrays"], re.M)
    _fill(root / "README.md", gains=headline.short_table(rows))
    _fill(
        root / "docs" / "benchmarks.md",
        headline=headline.full_table(rows),
        machine=f"Measured on {measured_on[0]}",
        results="\n".join(links),
    )


def _results(root: pathlib.Path) -> dict[str, str]:
    paths = sorted((root / "benchmarks" / "results").glob("*.md"))
    return {path.stem: path.read_text(encoding="utf-8") for path in paths}


def _fill(path: pathlib.Path, **blocks: str) -> None:
    text = path.read_text(encoding="utf-8")
    for name, block in blocks.items():
        start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
        text = f"{text[: text.index(start)]}{start}\n\n{block}\n\n{text[text.index(end) :]}"
    _save(path, text)


def _draw_chart(root: pathlib.Path) -> None:
    from benchmarks.chart import draw

    panels = {}
    for chart in _CHART.findall("".join(_results(root).values())):
        panels.update(json.loads(chart))
    draw(panels, root / "docs" / "images" / "speed.svg")


def _save(path: pathlib.Path, text: str) -> None:
    path.write_bytes(text.encode())  # with the same line ends on Windows


if __name__ == "__main__":
    refresh()
    _draw_chart(ROOT)
