"""The pieces that sections are made of. Charts are written in Plotly's JSON schema."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from freshsweep.model.record import TrialRecord
from freshsweep.model.standings import sign_of
from freshsweep.model.sweep import Direction
from freshsweep.views import digest
from freshsweep.views.text import shorten

Plotly = dict[str, Any]
"""A trace, an axis or a layout, with the keys that Plotly's reference lists."""

# The page's script puts the theme's colour in place of a variable of the style sheet.
INK = "var(--ink)"
CARD = "var(--card)"
GOLD = "#f0a800"
COLOURS = {
    "complete": "#3f7fe8",
    "pruned": "#93a7c4",
    "oom": "#e5443b",
    "error": "#e8710c",
    "invalid": "#b5a000",
    "crashed": "#a35bc4",
    "timeout": "#a06d4b",
    "skipped": "#c9bfae",
    "stopped": "#2aa5b5",
    "failed": "#c2578b",
    "running": "#1f9d74",
    "waiting": "#c9ced6",
    "unfinished": "#737f8f",
    "interrupted": "#737f8f",
    "lost": "#565f6c",
}
FAR_SPREADS = 20
WIDEST_LINEAR_RATIO = 100
LEFT_OUT = "Values that are infinite, or far worse than the rest, are not drawn."


@dataclass(frozen=True)
class Chart:
    id: str
    title: str
    traces: list[Plotly]
    x: Plotly
    y: Plotly
    height: int = 300
    wide: bool = False
    layout: Plotly = field(default_factory=dict)

    def figure(self) -> Plotly:
        """The page's script adds what all charts share."""
        layout = {"height": self.height, "xaxis": self.x, "yaxis": self.y}
        return {"data": self.traces, "layout": layout | self.layout}


@dataclass(frozen=True)
class Table:
    """A small table whose first column holds trial numbers."""

    header: list[str]
    rows: list[list[str]]
    caption: str = ""


@dataclass(frozen=True)
class Section:
    id: str
    title: str
    sentences: list[str]
    """The answer in words."""
    blocks: Sequence[Chart | Table] = ()
    footnote: str = ""

    @property
    def charts(self) -> list[Chart]:
        return [block for block in self.blocks if isinstance(block, Chart)]


@dataclass(frozen=True)
class ByteScale:
    unit: str
    size: int

    @classmethod
    def fitting(cls, sizes: Iterable[int]) -> ByteScale:
        largest = max(map(abs, sizes), default=0)
        return cls("GiB", 1024**3) if largest >= 2 * 1024**3 else cls("MiB", 1024**2)

    def __call__(self, size: int) -> float:
        return round(size / self.size, 5)

    def axis(self, title: str = "") -> Plotly:
        text = f"{title} ({self.unit})" if title else self.unit
        return {"title": {"text": text}, "rangemode": "tozero"}


Point = tuple[TrialRecord, float, float]


def label(text: str, limit: int = 60) -> str:
    """Plotly reads tags in every label and hover, so users' text goes through here."""
    return html.escape(shorten(text, limit), quote=False)


def value(record: TrialRecord, objective: int) -> float:
    return (record.values or [])[objective]


def far_limit(losses: Iterable[float]) -> float:
    """Beyond this, a loss has diverged: one of 1e30 would flatten all the others."""
    ordered = sorted(losses)
    if len(ordered) < 4 or not (usual := ordered[3 * (len(ordered) - 1) // 4]):
        return math.inf
    return usual + FAR_SPREADS * max(usual - ordered[0], abs(usual))


def drawable(
    records: Sequence[TrialRecord], objective: int, direction: Direction
) -> list[TrialRecord]:
    sign = sign_of(direction)
    finite = [record for record in records if math.isfinite(value(record, objective))]
    limit = far_limit(sign * value(record, objective) for record in finite)
    return [record for record in finite if sign * value(record, objective) <= limit]


def value_axis(values: Sequence[float]) -> Plotly:
    """Logarithmic where most values would otherwise lie on the floor."""
    axis: Plotly = {"zeroline": False, "exponentformat": "e"}
    limit = far_limit(values)
    usual = sorted(value for value in values if value <= limit)
    is_spread = usual and 0 < usual[0] * WIDEST_LINEAR_RATIO < usual[-1]
    return axis | {"type": "log"} if is_spread and usual[len(usual) // 2] < usual[-1] / 10 else axis


def trial_axis(first: int, last: int) -> Plotly:
    axis: Plotly = {"title": {"text": "trial"}, "zeroline": False, "tickformat": "d"}
    return axis | {"dtick": 1, "range": [first - 0.5, last + 0.5]} if last - first < 10 else axis


def scatter(name: str, points: Sequence[Point], **style: Any) -> Plotly:
    """The page finds each point's hover and its row of the table by the trial's number."""
    return {
        "type": "scatter",
        "mode": "markers",
        "name": name,
        "x": [x for _, x, _ in points],
        "y": [y for _, _, y in points],
        "customdata": [record.number for record, _, _ in points],
        "cliponaxis": False,
        **style,
    }


def staircase(name: str, points: Sequence[Point]) -> Plotly:
    """The trials that no other beats, and the line that they draw."""
    return scatter(
        name,
        points,
        mode="lines+markers",
        line={"shape": "hv", "color": INK, "width": 1.5},
        marker={"size": 9, "color": GOLD, "line": {"color": INK, "width": 1.2}},
    )


def marker(outcome: str, crowd: int) -> Plotly:
    """Smaller and fainter, the more points share the chart."""
    size, opacity = (8, 0.85) if crowd <= 200 else (6, 0.7) if crowd <= 1000 else (4, 0.5)
    symbol = "x" if outcome == "oom" else "circle"
    return {"color": COLOURS[outcome], "size": size, "opacity": opacity, "symbol": symbol}


def by_outcome(points: Sequence[Point]) -> list[Plotly]:
    return [
        scatter(
            outcome,
            [point for point in points if digest.outcome_label(point[0]) == outcome],
            marker=marker(outcome, len(points)),
        )
        for outcome in digest.count_outcomes(record for record, _, _ in points)
    ]
