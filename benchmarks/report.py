"""A suite's results as Markdown."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple, Sequence


class Target(NamedTuple):
    measure: str
    figure: str
    goal: str
    is_met: bool

    @classmethod
    def at_least(
        cls, measure: str, value: float, goal: float, unit: str = "×", aim: float | None = None
    ) -> Target:
        """`aim` is a further goal that is shown, and does not decide whether the target is met."""
        text = f"≥ {goal:g}{unit}"
        if aim is not None:
            text += f" (aim {aim:g}{unit}: {'reached' if value >= aim else 'not reached'})"
        return cls(measure, number(value) + unit, text, value >= goal)

    @classmethod
    def at_most(cls, measure: str, value: float, goal: float, unit: str = "") -> Target:
        return cls(measure, number(value) + unit, f"≤ {goal:g}{unit}", value <= goal)


@dataclasses.dataclass
class Section:
    """`parts` are paragraphs and tables: the method first, then the figures.

    `chart` holds what the README's chart shows: images per second, by workload and loader.
    """

    title: str
    parts: list[str]
    targets: list[Target] = dataclasses.field(default_factory=list)
    chart: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)

    def without_targets(self) -> str:
        """The suite's file in results/. Readers need the figures, and not what we hoped for."""
        rows = [target[:2] for target in self.targets]
        summary = [table(["In short", ""], rows)] if rows else []
        parts = [part[1:] if part.startswith("###") else part for part in self.parts]
        return "\n\n".join([f"# {self.title}", *summary, *parts])

    def __str__(self) -> str:
        rows = [(*target[:3], "met" if target.is_met else "**missed**") for target in self.targets]
        targets = [table(["Measure", "Figure", "Target", ""], rows)] if rows else []
        return "\n\n".join([f"## {self.title}", *self.parts, *targets])


def table(header: Sequence[str], rows: Sequence[Sequence[Any]], text_columns: int = 1) -> str:
    """The first columns are text, and the others are aligned as figures."""
    lines = [header, ["---"] * text_columns + ["--:"] * (len(header) - text_columns), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
