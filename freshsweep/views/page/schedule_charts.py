"""The section on the winner's schedule: its parameters, from generation to generation."""

import math
import random

from freshsweep.model.sweep import Sweep
from freshsweep.views import digest
from freshsweep.views.page import plots
from freshsweep.views.page.columns import Column, columns
from freshsweep.views.page.family_tree import FamilyTree
from freshsweep.views.page.parameters import parameter_axis
from freshsweep.views.page.plots import Chart, Point, Section, Table
from freshsweep.views.schedules import UNCHANGED, Schedule
from freshsweep.views.text import counted, one_line, shorten

MOST_CHARTS = 6
MOST_OTHERS = 1000


def section(sweep: Sweep, tree: FamilyTree) -> Section:
    title = "The winner's schedule"
    if not (line := tree.winning_line):
        return Section("schedule", title, [f"There is none: {digest.why_no_best(tree.records)}."])
    schedule = Schedule(line)
    others = [r for r in tree.records if r.number not in tree.winners and digest.has_run(r)]
    records = [*line, *random.Random(0).sample(others, min(len(others), MOST_OTHERS))]
    varied = [column for column in columns(records) if column.name in schedule.varied]
    charts = []
    for index, column in enumerate(varied[:MOST_CHARTS]):
        points: list[Point] = [
            (r, r.generation or 0, float(y)) for r, y in zip(records, column.values, strict=True)
        ]
        charts.append(_chart(f"schedule-{index}", tree, column, points))
    words = f"Trial {line[-1].number} is the end of a line of {counted(len(line), 'trial')}"
    words += f", with {counted(len(schedule.stretches) - 1, 'change')} of parameters."
    if len(charts) < len(schedule.varied):
        words += f" Of {len(schedule.varied):,} that change, {len(charts)} are drawn."
    table = Table(
        ["last trial", "generation", digest.objective_name(sweep, 0)]
        + [one_line(name) for name in schedule.varied],
        [
            [str(one.records[-1].number), one.generations, one.reached, *one.cells(schedule.varied)]
            for one in schedule.stretches
        ],
        f"A row for each change; {UNCHANGED} is as above" if schedule.varied else "",
    )
    footnote = f"The grey points are a sample of {MOST_OTHERS:,}." * (len(others) > MOST_OTHERS)
    sentences = [words, *(shorten(remark, 2000) for remark in schedule.remarks())]
    return Section("schedule", title, sentences, [*charts, table], footnote * bool(charts))


def _chart(id: str, tree: FamilyTree, column: Column, points: list[Point]) -> Chart:
    """The winner's line comes first in `points`."""
    line, others = (
        [point for point in part if not math.isnan(point[2])]
        for part in (points[: len(tree.winning_line)], points[len(tree.winning_line) :])
    )
    marker = plots.marker("complete", len(others)) | {"color": "var(--branch)", "size": 5}
    steps = plots.staircase("the winner's lineage", line)
    steps["line"] |= {"color": plots.GOLD, "width": 3}
    steps["marker"] = {"color": plots.GOLD, "size": 8 if len(line) <= 30 else 3}
    traces = [plots.scatter("other trials", others, marker=marker), steps]
    axis, values = parameter_axis(column), column.values[column.active]
    axis["minorloglabels"] = "complete"
    if axis.get("type") == "log" and "tickvals" not in axis and values.max() < 100 * values.min():
        axis["dtick"] = "D2"  # A tick for every digit does not fit.
    return Chart(id, column.name, traces, tree.axis(), axis, height=260)
