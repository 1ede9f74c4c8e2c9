"""The section on how the search went: value by trial, and one objective against another."""

import itertools
import math
from collections.abc import Sequence

from freshsweep.model import standings
from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import Sweep
from freshsweep.views import digest
from freshsweep.views.page import plots
from freshsweep.views.page.plots import Chart, Plotly, Point, Section
from freshsweep.views.text import counted, format_value

MOST_PAIRS = 6
FEWEST_FOR_A_TREND = 8


def section(sweep: Sweep) -> Section:
    title = "Is the search still improving?"
    eligible = standings.eligible(sweep.records, sweep.directions)
    if not eligible:
        why = digest.why_no_best(sweep.records)
        return Section("search", title, [f"No trial can be compared: {why}."])
    objectives = range(len(sweep.directions))
    valued = [r for r in sweep.records if len(r.values or ()) == len(objectives)]
    complete = [record for record in valued if record.state == "COMPLETE"]
    drawn = [plots.drawable(complete, index, sweep.directions[index]) for index in objectives]
    sentences, charts = [], []
    for index in objectives:
        leaders = _leaders(sweep, eligible, index)
        sentences.append(_progress_in_words(sweep, leaders, index))
        if drawn[index]:
            charts.append(_history_chart(sweep, drawn[index], leaders, index))
    if len(objectives) > 1:
        front = {record.number for record in standings.best_trials(eligible, sweep.directions)}
        since = counted(_trials_after(sweep, max(front)), "trial")
        sentences.append(f"The newest on the Pareto front is trial {max(front)}; {since} followed.")
        for across, up in itertools.islice(itertools.combinations(objectives, 2), MOST_PAIRS):
            numbers = {record.number for record in drawn[up]}
            if both := [record for record in drawn[across] if record.number in numbers]:
                charts.append(_pair_chart(sweep, both, front, across, up))
    is_partial = any(len(records) < len(complete) for records in drawn)
    return Section("search", title, sentences, charts, plots.LEFT_OUT if is_partial else "")


def _leaders(sweep: Sweep, eligible: Sequence[TrialRecord], objective: int) -> list[TrialRecord]:
    """Each trial that was better than all before it."""
    sign = standings.sign_of(sweep.directions[objective])
    leaders = [eligible[0]]
    for record in eligible:
        if sign * plots.value(record, objective) < sign * plots.value(leaders[-1], objective):
            leaders.append(record)
    return leaders


def _trials_after(sweep: Sweep, number: int) -> int:
    return sum(record.number > number and digest.has_run(record) for record in sweep.records)


def _progress_in_words(sweep: Sweep, leaders: Sequence[TrialRecord], objective: int) -> str:
    def spell(record: TrialRecord) -> str:
        return format_value(plots.value(record, objective))

    last, since = leaders[-1], _trials_after(sweep, leaders[-1].number)
    words = f"Trial {last.number} brought {digest.objective_name(sweep, objective)}"
    words += f" to {spell(last)}"
    words += f", and {counted(since, 'trial')} since then did no better." if since else "."
    ran = [record.number for record in sweep.records if digest.has_run(record)]
    if len(ran) < FEWEST_FOR_A_TREND:
        return words
    recent = ran[-(len(ran) // 4) :]
    before = [record for record in leaders if record.number < recent[0]]
    if before and before[-1] is not last:
        words += f" The last {len(recent):,} trials improved it from {spell(before[-1])}."
    return words


def _marks(points: Sequence[Point]) -> list[Plotly]:
    traces = plots.by_outcome([point for point in points if point[0].feasible])
    if ruled_out := [point for point in points if not point[0].feasible]:
        marker = plots.marker("complete", len(points)) | {"symbol": "circle-open"}
        traces.append(plots.scatter("violates a constraint", ruled_out, marker=marker))
    return traces


def _axis(sweep: Sweep, records: Sequence[TrialRecord], objective: int) -> Plotly:
    name = plots.label(digest.objective_name(sweep, objective), 40)
    title = {"text": f"{name} ({sweep.directions[objective]})"}
    return plots.value_axis([plots.value(r, objective) for r in records]) | {"title": title}


def _history_chart(
    sweep: Sweep, drawn: Sequence[TrialRecord], leaders: Sequence[TrialRecord], objective: int
) -> Chart:
    def points(records: Sequence[TrialRecord]) -> list[Point]:
        return [(record, record.number, plots.value(record, objective)) for record in records]

    numbers = {record.number for record in drawn}
    steps = points([record for record in leaders if record.number in numbers])
    end = sweep.records[-1].number
    traces = _marks(points(drawn))
    if steps:
        line = plots.staircase("best so far", steps)
        if math.isfinite(plots.value(leaders[-1], objective)):
            rest = [steps[-1], (steps[-1][0], end, steps[-1][2])]
            unmarked = {"mode": "lines", "showlegend": False, "hoverinfo": "skip"}
            traces.append(plots.staircase("best so far", rest) | unmarked)
        traces.append(line)
    return Chart(
        f"history-{objective}",
        f"{digest.objective_name(sweep, objective)} by trial",
        traces,
        plots.trial_axis(sweep.records[0].number, end),
        _axis(sweep, drawn, objective),
    )


def _pair_chart(
    sweep: Sweep, drawn: Sequence[TrialRecord], front: set[int], across: int, up: int
) -> Chart:
    points = [(record, plots.value(record, across), plots.value(record, up)) for record in drawn]
    best = sorted((point for point in points if point[0].number in front), key=lambda p: p[1])
    line = plots.staircase("Pareto front", best)
    if len(sweep.directions) > 2:  # Seen from one side, such a front is no line.
        line["mode"] = "markers"
    elif sweep.directions[across] == "maximize":
        line["line"]["shape"] = "vh"
    return Chart(
        f"pair-{across}-{up}",
        " against ".join(digest.objective_name(sweep, index) for index in (up, across)),
        [*_marks(points), line],
        _axis(sweep, drawn, across),
        _axis(sweep, drawn, up),
    )
