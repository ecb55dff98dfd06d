"""The headline figures, read from the tables in benchmarks/results/."""

from __future__ import annotations

import statistics
from typing import Mapping, NamedTuple

from benchmarks.report import number, table

_IMPORT, _CACHE, _TRANSFORMS = "the import", "the import, and `cache=`", "the transforms"
_SPEED = "Images per second"


class _Workload(NamedTuple):
    title: str
    change: str  # what a user edits to get this speed
    suite: str
    marker: str  # its table is the first at or after this text
    our_row: str
    is_in_readme: bool = True


class Row(NamedTuple):
    title: str
    change: str
    gain: str
    is_in_readme: bool = True
    gluon: str = ""
    peer: str = ""
    ours: str = ""


_SWAPPED, _THREADS = "batchload, stock way, 2 workers", "batchload, 2 threads"
_WORKERS = "batchload, 2 workers"
_WORKLOADS = (
    _Workload("MNIST", _IMPORT, "arrays", "# mnist\n", _SWAPPED),
    _Workload("CIFAR, augmented", _IMPORT, "arrays", "# cifar\n", _SWAPPED),
    _Workload("JPEG photos", _IMPORT, "photos", "# Photos", _THREADS),
    _Workload("JPEG photos, cached", _CACHE, "photos", "# Photos", f'{_THREADS}, `cache="4GB"`'),
    _Workload("SSD with targets", _TRANSFORMS, "recipes", "px with targets |", "batchload", False),
    _Workload(
        "SSD without targets", _TRANSFORMS, "recipes", "without targets |", "batchload", False
    ),
    _Workload("Training a small net", _IMPORT, "training", "# A small net", _WORKERS, False),
    _Workload("Training ResNet-20", _IMPORT, "training", "# A large net", _WORKERS, False),
)
# The groups of the suite `pipelines`. One that is not listed here appears under its own name.
_GROUPS = {
    "batched": "Gluon's transforms or simple functions",
    "indexing": "Your own `Dataset` that indexes arrays",
    "mxnet": "Your own MXNet code",
    "mixed": "Your own OpenCV or NumPy code",
    "pillow": "Your own Pillow code",
    "opencv": "Your own OpenCV code",
    "gluoncv": "GluonCV's presets",
}


def rows(results: Mapping[str, str]) -> list[Row]:
    """`results` maps each suite to the text of its file."""
    races = [_race_row(workload, results[workload.suite]) for workload in _WORKLOADS]
    return races + _pipeline_rows(results["pipelines"])


def full_table(rows: list[Row]) -> str:
    header = ["Workload", "You change", "Gluon", "Fastest other loader", "batchload", "Over Gluon"]
    cells = [(row.title, row.change, row.gluon, row.peer, row.ours, row.gain) for row in rows]
    return table(header, cells, text_columns=2)


def short_table(rows: list[Row]) -> str:
    cells = [(row.title, row.change, row.gain) for row in rows if row.is_in_readme]
    return table(["Pipeline", "You change", "Gain"], cells, text_columns=2)


def _race_row(workload: _Workload, text: str) -> Row:
    speeds = {
        next(iter(row.values())): _figure(row[_SPEED])
        for row in _table(text, workload.marker, _SPEED)
    }
    if workload.our_row not in speeds:
        raise SystemExit(f"{workload.suite}.md has no row {workload.our_row!r}; see {__name__}")
    ours = speeds[workload.our_row]
    gluon = max((speeds[name] for name in speeds if name.startswith("Gluon, ")), default=None)
    peers = [name for name in speeds if not name.startswith(("Gluon, ", "batchload", "Limit"))]
    # The other loaders were not given a cache, so they would be no fair match for ours.
    peer = max(peers, key=speeds.__getitem__) if peers and workload.change != _CACHE else None
    return Row(
        title=workload.title,
        change=workload.change,
        gain=f"{_rounded(ours / gluon)}×" if gluon else "",
        is_in_readme=workload.is_in_readme,
        gluon=number(gluon) if gluon else "",
        peer=f"{number(speeds[peer])} ({peer})" if peer else "",
        ours=number(ours),
    )


def _pipeline_rows(text: str) -> list[Row]:
    groups: dict[str, list[float]] = {}
    for case in _table(text, "| Case |", "Gain"):
        groups.setdefault(case["Group"], []).append(_figure(case["Gain"]))
    found, uncached = [], []
    for group, gains in groups.items():
        name, is_cached, _ = group.partition(", cached")
        title = _GROUPS.get(name, f"`{name}`") + is_cached
        found.append(Row(title, _CACHE if is_cached else _IMPORT, _mean_and_range(gains)))
        uncached += [] if is_cached else gains
    overall = Row(f"All {len(uncached)} pipelines, uncached", _IMPORT, _mean_and_range(uncached))
    return [*sorted(found, key=lambda row: row.title), overall]


def _table(text: str, marker: str, column: str) -> list[dict[str, str]]:
    """The first table at or after `marker` that has `column`, with a dict for each row."""
    is_reached = False
    for block in text.split("\n\n"):
        lines = [line.strip("| ").split(" | ") for line in block.splitlines()]
        is_summary = block.startswith("| In short")
        is_reached = is_reached or (marker in block + "\n" and not is_summary)
        if is_reached and column in lines[0]:
            return [dict(zip(lines[0], cells)) for cells in lines[2:]]
    raise SystemExit(f"the results have no table of {column!r} after {marker!r}; see {__name__}")


def _figure(cell: str) -> float:
    """The first number of a cell such as "1,916 (1,693 to 2,162)" or "5.77×"."""
    return float(cell.split()[0].replace(",", "").rstrip("×"))


def _mean_and_range(gains: list[float]) -> str:
    mean = statistics.geometric_mean(gains)
    return f"{_rounded(mean)}× ({_rounded(min(gains))}–{_rounded(max(gains))})"


def _rounded(gain: float) -> str:
    """Two digits, since the third differs from run to run."""
    return f"{float(f'{gain:.2g}'):g}"
