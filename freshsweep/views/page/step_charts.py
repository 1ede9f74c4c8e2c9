"""What happened inside trials, step by step: learning curves, logged metrics and memory."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from freshsweep.model import standings
from freshsweep.model.record import Report, TrialRecord
from freshsweep.model.sweep import Sweep
from freshsweep.prediction.observations import thinned
from freshsweep.views import digest
from freshsweep.views.page import plots
from freshsweep.views.page.plots import ByteScale, Chart, Plotly, Section
from freshsweep.views.text import counted, format_trials

MOST_TRIALS = 60
MOST_OF_A_KIND = 10
MOST_METRICS = 5
MOST_POINTS = 120

Samples = Sequence[tuple[int, float]]


class CurveName(NamedTuple):
    kind: Literal["report", "metric", "bytes", "seconds"]
    text: str


def curves_of(sweep: Sweep, record: TrialRecord) -> dict[CurveName, Samples]:
    """Those that have a point. Where a figure is unknown, its step is left out."""
    reports = record.reports
    curves: dict[CurveName, Samples] = {
        **{
            CurveName("report", f"reported {n}"): one
            for n, one in _reported(sweep, reports).items()
        },
        **{CurveName("metric", name): samples for name, samples in record.metrics.items()},
        CurveName("bytes", "GPU memory"): [(r.step, r.gpu_bytes) for r in reports if r.gpu_bytes],
        CurveName("bytes", "host memory"): [
            (one.step, one.host_bytes) for one in reports if one.host_bytes
        ],
        CurveName("seconds", "time"): [(r.step, r.time_s) for r in reports if r.time_s is not None],
    }
    return {name: samples for name, samples in curves.items() if samples}


def _reported(sweep: Sweep, reports: Sequence[Report]) -> dict[str, Samples]:
    """With several objectives, a report has a value for each, or one that may belong to any."""
    count = len(sweep.directions)
    if count > 1 and (lists := [(r.step, r.values) for r in reports if r.values]):
        return {
            digest.objective_name(sweep, i): [(step, one[i]) for step, one in lists if i < len(one)]
            for i in range(count)
        }
    name = digest.objective_name(sweep, 0) if count == 1 else "value"
    return {name: [(one.step, one.value) for one in reports]}


def sketch(samples: Samples, most: int) -> tuple[list[int], list[float | None]]:
    """Steps and values, with both ends and both extremes. What is not finite is a gap."""
    if len(samples) > most:
        spaced = max(most - 2, 2)
        kept = {round(index * (len(samples) - 1) / (spaced - 1)) for index in range(spaced)}
        if finite := [(y, index) for index, (_, y) in enumerate(samples) if math.isfinite(y)]:
            kept |= {min(finite)[1], max(finite)[1]}
        samples = [samples[index] for index in sorted(kept)]
    values = [float(f"{y:.6g}") if math.isfinite(y) else None for _, y in samples]
    return [step for step, _ in samples], values


def section(sweep: Sweep, winning_line: Sequence[TrialRecord] = ()) -> Section:
    """In a population, the winner's lineage stands out in place of the best trial."""
    title = "How trials learned"
    having = [record for record in sweep.records if record.reports or any(record.metrics.values())]
    if not having:
        return Section("curves", title, ["No trial has reported a step or logged a metric."])
    best = standings.best_trials(sweep.records, sweep.directions)[:MOST_OF_A_KIND]
    if winning_line:
        best = [*thinned(winning_line[:-1], MOST_TRIALS // 2), winning_line[-1]]
    growing = [r for r in having if any(finding.kind == "growth" for finding in r.findings)]
    shown = _chosen(sweep, having, [*best, *growing[:MOST_OF_A_KIND]])
    curves = [(record, curves_of(sweep, record)) for record in shown]
    counts = Counter(name for _, own in curves for name in own)
    metrics = [name for name, _ in counts.most_common() if name.kind == "metric"]
    names = [name for name in counts if name.kind == "report"] + metrics[:MOST_METRICS]
    names += sorted(name for name in counts if name.kind == "bytes")
    marked = {record.number for record in winning_line or best}
    charts = [
        _chart(sweep, f"curve-{i}", name, [(r, c[name]) for r, c in curves if name in c], marked)
        for i, name in enumerate(names)
    ]
    words = f"The curves of {counted(len(having), 'trial')}."
    if len(shown) < len(having):
        words = f"The curves of {len(shown)} of {len(having):,} trials: the best, and a sample."
    if winning_line:
        words += " In a population, each is one segment of a member's training."
    if len(metrics) > MOST_METRICS:
        words += f" Of {len(metrics):,} logged metrics, {MOST_METRICS} are drawn here."
    sentences = [f"{words} Open a trial for its own."]
    if growing:
        trials = format_trials([record.number for record in growing])
        sentences.append(f"Memory rises from step to step in {trials}; see the findings.")
    footnote = "Memory is read at each report. The peak within a step can be much higher."
    return Section("curves", title, sentences, charts, footnote * (names[-1].kind == "bytes"))


def _chosen(
    sweep: Sweep, having: Sequence[TrialRecord], notable: Sequence[TrialRecord]
) -> list[TrialRecord]:
    leading = standings.ranked(having, sweep.directions)[:MOST_OF_A_KIND]
    numbers = {record.number for record in (*notable, *leading)}
    others = [record for record in having if record.number not in numbers]
    numbers |= {record.number for record in thinned(others, MOST_TRIALS - len(numbers))}
    return [record for record in having if record.number in numbers]


def _chart(
    sweep: Sweep,
    id: str,
    name: CurveName,
    curves: Sequence[tuple[TrialRecord, Samples]],
    best: set[int],
) -> Chart:
    sketches = [(record, *sketch(samples, MOST_POINTS)) for record, samples in curves]
    values = [y for _, _, ys in sketches for y in ys if y is not None]
    if name.kind == "bytes":
        scale = ByteScale.fitting(map(int, values))
        sketches = [(r, xs, [y and scale(int(y)) for y in ys]) for r, xs, ys in sketches]
        axis = scale.axis() | {"range": [0, scale(int(max(values))) * 1.06]}
    else:
        axis = plots.value_axis(values)
        # A loss that diverges leaves the chart, instead of flattening all the others.
        if values and "type" not in axis and (limit := plots.far_limit(values)) < max(values):
            usual = max(y for y in values if y <= limit)
            axis["range"] = [min(values) - (usual - min(values)) / 20, usual]
    traces: list[Plotly] = []
    for record, xs, ys in sorted(sketches, key=lambda one: one[0].number in best):
        group = digest.outcome_label(record)
        line = {"color": plots.COLOURS[group], "width": 1.2}
        if record.number in best:
            group = "best trial" if len(sweep.directions) == 1 else "Pareto front"
            group = group if record.generation is None else "the winner's lineage"
            line = {"color": plots.GOLD, "width": 3}
        traces.append(
            {"type": "scatter", "name": group, "x": xs, "y": ys, "meta": record.number}
            | {"mode": "lines" if len(xs) > 1 and None not in ys else "lines+markers"}
            | {"line": line, "marker": {"size": 4}, "opacity": 1 if record.number in best else 0.6}
            | {"legendgroup": group, "showlegend": all(t["name"] != group for t in traces)}
        )
    x = {"title": {"text": "step"}, "zeroline": False}
    return Chart(id, f"{name.text} by step", traces, x, axis)
