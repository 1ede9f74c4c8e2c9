"""Two sections: memory trial by trial, and what value each amount of memory bought."""

import math
import statistics
from collections.abc import Sequence

from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import Direction, Sweep
from freshsweep.views import digest, gauges
from freshsweep.views.gauges import Gauge, Sized, measured
from freshsweep.views.page import plots
from freshsweep.views.page.answer import objective_name
from freshsweep.views.page.plots import ByteScale, Chart, Section, Table
from freshsweep.views.text import counted, format_size, format_value

NOT_MEASURED = "No trial has a measurement of its memory."
NOTABLE_BYTES = 1024**2
FAR_SPREADS = 20


def best_known(records: Sequence[TrialRecord], on_gpu: Sequence[Gauge], host: Gauge) -> Gauge:
    """The first of the GPU gauges that most trials have, or the host's where no GPU was used."""
    if not gauges.uses_gpu(record.memory for record in records):
        return host
    return max(on_gpu, key=lambda gauge: len(measured(records, gauge)))


def per_trial(sweep: Sweep) -> Section:
    records = sweep.records
    pairs = [(gauges.HOST_PEAK, gauges.HOST_RETAINED)]
    if gauges.uses_gpu(record.memory for record in records):
        pairs.insert(0, (best_known(records, gauges.GPU_PEAKS, pairs[0][0]), gauges.GPU_RETAINED))
    sentences, charts = [], []
    for (peak, retained), place in zip(pairs, ("gpu", "host")[-len(pairs) :], strict=True):
        peaks, kept = measured(records, peak), measured(records, retained)
        words = [_peak_in_words(peak, peaks), _retained_in_words(kept)]
        if any(words):
            sentences.append(" ".join(filter(None, words)))
        for kind, gauge, sized in (("peak", peak, peaks), ("retained", retained, kept)):
            if sized:
                charts.append(_trial_chart(f"{place}-{kind}", gauge, sized))
    footnote = (
        "Retained memory is what a trial still held after it returned. "
        "The peak of a trial that ran out of memory is only as far as it got."
    )
    return Section(
        "memory",
        "Memory per trial",
        sentences or [NOT_MEASURED],
        charts,
        footnote if charts else "",
    )


def _peak_in_words(gauge: Gauge, peaks: Sized) -> str:
    if not peaks:
        return ""
    record, largest = max(peaks, key=lambda pair: pair[1])
    median = format_size(statistics.median(size for _, size in peaks))
    typical = f"{median} in the median trial, and at most " if len(peaks) > 1 else ""
    return f"The {gauge.label} was {typical}{format_size(largest)} (trial {record.number})."


def _retained_in_words(kept: Sized) -> str:
    if not kept:
        return ""
    notable = [size for _, size in kept if size >= NOTABLE_BYTES]
    if not notable:
        return f"No trial retained as much as {format_size(NOTABLE_BYTES)}."
    return f"{counted(len(notable), 'trial')} retained up to {format_size(max(notable))}."


def _trial_chart(id: str, gauge: Gauge, sized: Sized) -> Chart:
    scale = ByteScale.fitting(size for _, size in sized)
    points = [(record, record.number, scale(size)) for record, size in sized]
    x: plots.Plotly = {"title": {"text": "trial"}, "zeroline": False, "tickformat": "d"}
    first, last = sized[0][0].number, sized[-1][0].number
    if last - first < 10:
        x |= {"dtick": 1, "range": [first - 0.5, last + 0.5]}
    y = scale.axis() | {"autorangeoptions": {"include": max(p[2] for p in points) * 1.08 or 1}}
    return Chart(id, gauge.label, plots.by_outcome(points), x, y, height=250)


def memory_front(sized: Sized, objective: int, direction: Direction) -> Sized:
    """From small to large, each trial that is better than all those that need no more memory."""
    sign = 1 if direction == "minimize" else -1
    front: Sized = []
    best = math.inf
    for record, size in sorted(sized, key=lambda p: (p[1], sign * _value(p[0], objective))):
        if not front or sign * _value(record, objective) < best:
            best = sign * _value(record, objective)
            front.append((record, size))
    return front


def against_value(sweep: Sweep) -> Section:
    title = "Value against peak memory"
    eligible = [r for r in sweep.records if digest.losses(r, sweep.directions)]
    # What must fit on a card is the whole process, so the largest figure comes first here.
    gauge = best_known(eligible, gauges.GPU_PEAKS[::-1], gauges.HOST_PEAK)
    sized = measured(eligible, gauge)
    if not sized:
        return Section("value", title, ["No feasible, complete trial has a measured peak."])
    sentences: list[str] = []
    blocks: list[Chart | Table] = []
    left_out = False
    for index, direction in enumerate(sweep.directions):
        name = objective_name(sweep, index)
        front = memory_front(sized, index, direction)
        scope = f" in {name}" if len(sweep.directions) > 1 else ""
        sentences.append(_front_in_words(scope, index, front))
        drawn = _drawable(sized, index, direction)
        left_out |= len(drawn) < len(sized)
        if drawn:
            blocks.append(_value_chart(f"{name} ({direction})", index, gauge, drawn, front))
        rows = [
            [str(record.number), format_size(size), format_value(_value(record, index))]
            for record, size in reversed(front)
        ]
        blocks.append(Table(["trial", gauge.label, name], rows, "The best trial for each size"))
    footnote = "Only complete, feasible trials with a measured peak count."
    if left_out:
        footnote += " Values that are infinite, or far worse than the rest, are not drawn."
    return Section("value", title, sentences, blocks, footnote)


def _value(record: TrialRecord, objective: int) -> float:
    return (record.values or [])[objective]


def _drawable(sized: Sized, objective: int, direction: Direction) -> Sized:
    """Without the trials that diverged: one loss of 1e30 would flatten all the others."""
    sign = 1 if direction == "minimize" else -1
    finite = [pair for pair in sized if math.isfinite(_value(pair[0], objective))]
    losses = sorted(sign * _value(record, objective) for record, _ in finite)
    if len(losses) < 4:
        return finite
    usual = losses[3 * (len(losses) - 1) // 4]
    limit = usual + FAR_SPREADS * max(usual - losses[0], abs(usual))
    return [pair for pair in finite if not usual or sign * _value(pair[0], objective) <= limit]


def _front_in_words(scope: str, objective: int, front: Sized) -> str:
    best, size = front[-1]
    words = (
        f"The best trial{scope}, number {best.number}, "
        f"reached {format_value(_value(best, objective))} in {format_size(size)}."
    )
    if halves := [pair for pair in front[:-1] if pair[1] <= size / 2]:
        opening, (other, other_size) = "In half of that or less", halves[-1]
    elif front[0][1] < size * 0.95:
        opening, (other, other_size) = "With the least memory", front[0]
    else:
        return f"{words} No other trial needed much less."
    return (
        f"{words} {opening}, trial {other.number} reached "
        f"{format_value(_value(other, objective))} in {format_size(other_size)}."
    )


def _value_chart(name: str, objective: int, gauge: Gauge, sized: Sized, front: Sized) -> Chart:
    scale = ByteScale.fitting(size for _, size in sized)

    def points(pairs: Sized) -> list[plots.Point]:
        return [(record, scale(size), _value(record, objective)) for record, size in pairs]

    drawn = {record.number for record, _ in sized}
    steps = plots.scatter(
        "Pareto front",
        points([pair for pair in front if pair[0].number in drawn]),
        mode="lines+markers",
        line={"shape": "hv", "color": plots.INK, "width": 1.5},
        marker={"size": 10, "color": "#ffc933", "line": {"color": plots.INK, "width": 1.5}},
    )
    return Chart(
        f"value-{objective}",
        name,
        [*plots.by_outcome(points(sized)), steps],
        scale.axis(gauge.label) | {"rangemode": "normal"},
        {"zeroline": False, "exponentformat": "e"},
        height=340,
    )
