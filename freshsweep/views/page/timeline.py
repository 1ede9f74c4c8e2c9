"""The section that shows when and where each attempt ran."""

import bisect
import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from freshsweep.model.record import Worker
from freshsweep.model.sweep import Sweep
from freshsweep.views.page import plots
from freshsweep.views.page.columns import distinct_labels
from freshsweep.views.page.plots import Chart, Plotly, Section
from freshsweep.views.text import counted, format_duration, one_line

SHORTEST_PAUSE_S = 60.0
MOST_MARKED = 500
MOST_NAMED = 64
NAME_PX, LANE_PX, LANES_PX = 22, 24, 600


@dataclass(frozen=True)
class Span:
    number: int
    start: float
    end: float
    label: str
    worker: Worker


@dataclass(frozen=True)
class Lane:
    """Attempts that follow one another. A place has as many lanes as it had trials at once."""

    place: str
    spans: list[Span]

    @property
    def recycles(self) -> list[Span]:
        """The attempts that began on a new worker in place of an earlier one."""
        return [
            span
            for before, span in itertools.pairwise(self.spans)
            if span.worker.id != before.worker.id and not span.worker.trials_before
        ]


def spans_of(sweep: Sweep) -> list[Span]:
    spans = []
    for record in sweep.records:
        for attempt in record.history:
            if attempt.worker is None:
                continue
            end = attempt.ended
            label: str = attempt.end or "unfinished"
            in_flight = record.state == "RUNNING" and attempt is record.history[-1]
            if end is None and in_flight and sweep.driver_alive:
                end, label = time.time(), "running"
            end = max(end or 0, attempt.started)
            spans.append(Span(record.number, attempt.started, end, label, attempt.worker))
    return sorted(spans, key=lambda span: span.start)


def lanes_of(spans: Sequence[Span]) -> list[Lane]:
    several_nodes = len({span.worker.node for span in spans}) > 1
    last_use = {span.worker.id: span.start for span in spans if span.worker.trials_before}
    places: dict[str, list[list[Span]]] = {}
    for span in spans:
        for device in [f"GPU {gpu}" for gpu in span.worker.gpus] or ["CPU"]:
            place = f"{span.worker.node} {device}" if several_nodes else device
            rows = places.setdefault(place, [])
            free = [row for row in rows if row[-1].end <= span.start]
            # A worker keeps its lane for as long as it lives.
            own = [row for row in free if row[-1].worker.id == span.worker.id]
            vacant = [row for row in free if last_use.get(row[-1].worker.id, 0) <= span.start]
            if own or vacant:
                (own or vacant)[0].append(span)
            else:
                rows.append([span])
    ordered = sorted(places, key=lambda place: (len(place), place))
    return [Lane(place, row) for place in ordered for row in places[place]]


class Clock:
    """Seconds since the first start, less the long pauses between a sweep's runs."""

    def __init__(self, spans: Sequence[Span]) -> None:
        reached = list(itertools.accumulate((span.end for span in spans), max))
        gaps = [(s.start, s.start - end) for s, end in zip(spans[1:], reached, strict=False)]
        busy = reached[-1] - spans[0].start - sum(max(length, 0) for _, length in gaps)
        self.pauses = [gap for gap in gaps if gap[1] > max(SHORTEST_PAUSE_S, busy / 4)]
        """When each pause ended, and how long it was."""
        self._ends = [ended for ended, _ in self.pauses]
        self._offsets = list(itertools.accumulate([spans[0].start, *(p[1] for p in self.pauses)]))
        self.total = self(reached[-1])

    def __call__(self, moment: float) -> float:
        return moment - self._offsets[bisect.bisect_right(self._ends, moment)]


def section(sweep: Sweep) -> Section:
    spans = spans_of(sweep)
    if not spans:
        return Section("timeline", "Timeline", ["No trial has a record of when and where it ran."])
    lanes, clock = lanes_of(spans), Clock(spans)
    reused = sum(span.worker.trials_before > 0 for span in spans)
    words = f"{counted(len(spans), 'attempt')} ran in {format_duration(clock.total)}"
    if clock.pauses:
        paused = format_duration(sum(length for _, length in clock.pauses))
        words += f", not counting {paused} of pauses (dotted lines)"
    if reused:
        recycles = len({span.worker.id for lane in lanes for span in lane.recycles})
        words += f". {reused:,} reused a worker, with {counted(recycles, 'recycle')} in between."
    else:
        words += ". Each had a new worker." if len(spans) > 1 else "."
    footnote = "Trials that ran at the same time on one GPU, or on one node's CPUs, are stacked."
    return Section("timeline", "Timeline", [words], [_chart(lanes, clock, reused > 0)], footnote)


def _chart(lanes: Sequence[Lane], clock: Clock, mark_recycles: bool) -> Chart:
    fitting = (pair for pair in (("hours", 3600), ("minutes", 60)) if clock.total >= 3 * pair[1])
    unit, seconds = next(fitting, ("seconds", 1))

    def x(moment: float) -> float:
        return round(clock(moment) / seconds, 6)

    # Heights are in pixels. A place's name stands above its lanes, which get the whole width.
    places = list(dict.fromkeys(lane.place for lane in lanes))
    named = set(places[:: math.ceil(len(places) / MOST_NAMED)])
    thickness = min(max(LANES_PX / len(lanes), 2), LANE_PX)
    headings: dict[str, float] = {}
    placed: list[tuple[Span, float]] = []
    recycles: list[tuple[Span, float]] = []
    bottom = 0.0
    for lane in lanes:
        if lane.place in named and lane.place not in headings:
            headings[lane.place] = bottom + NAME_PX / 2
            bottom += NAME_PX
        y = round(bottom + thickness / 2, 1)
        bottom += thickness
        placed += [(span, y) for span in lane.spans]
        recycles += [(span, round(y - thickness / 3, 1)) for span in lane.recycles if mark_recycles]

    traces = []
    for label, colour in plots.COLOURS.items():
        if bars := [(s, y) for s, y in placed if s.label == label and s.end > s.start]:
            outline = {"color": plots.CARD, "width": 0.5 if len(placed) <= MOST_MARKED else 0}
            traces.append(
                _trace(label, bars)
                | {"type": "bar", "orientation": "h", "width": 0.84 * thickness}
                | {"base": [x(span.start) for span, _ in bars]}
                | {"x": [round((span.end - span.start) / seconds, 6) for span, _ in bars]}
                | {"marker": {"color": colour, "line": outline}}
            )
    for name, marked, symbol in (
        ("end unknown", [(span, y) for span, y in placed if span.end == span.start], "circle-open"),
        ("recycle", recycles, "triangle-down"),
    ):
        if marked:
            traces.append(
                _trace(name, marked)
                | {"type": "scatter", "mode": "markers", "x": [x(s.start) for s, _ in marked]}
                | {"marker": {"symbol": symbol, "size": 8, "color": plots.INK}, "cliponaxis": False}
                | {"meta": {"hideIfCrowded": name == "recycle"}}
            )
    pauses = [
        {"type": "line", "x0": x(ended), "x1": x(ended), "yref": "paper", "y0": 0, "y1": 1}
        | {"line": {"dash": "dot", "width": 1, "color": plots.INK}}
        for ended, _ in clock.pauses
    ]
    texts = distinct_labels(list(map(one_line, headings)), 48)
    names = [
        {"text": plots.label(text), "xref": "paper", "x": 0, "xanchor": "left", "y": y}
        | {"showarrow": False, "borderpad": 0}
        for text, y in zip(texts, headings.values(), strict=True)
    ]
    margin = {"l": 6, "r": 6, "t": 8, "b": 40}
    x_axis = {"title": {"text": f"{unit} since the start"}, "zeroline": False}
    return Chart(
        "attempts",
        "attempts over time",
        traces,
        x_axis | {"range": [0, clock.total / seconds * 1.01 or 1]},
        {"range": [bottom + 2, 0], "visible": False},
        height=round(bottom) + 110,
        wide=True,
        layout={"barmode": "overlay", "shapes": pauses, "annotations": names, "margin": margin},
    )


def _trace(name: str, placed: Sequence[tuple[Span, float]]) -> Plotly:
    return {
        "name": name,
        "y": [y for _, y in placed],
        "customdata": [span.number for span, _ in placed],
        "hovertext": [
            f"this attempt: {span.label}, on {plots.label(span.worker.id)} "
            f"after {counted(span.worker.trials_before, 'trial')}"
            for span, _ in placed
        ],
    }
