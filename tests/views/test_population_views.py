"""What the commands, the exports and the page's figures say of a population."""

import csv
import io
import itertools
import json
import math
from dataclasses import replace
from types import SimpleNamespace

import optuna
import pytest

from freshsweep.model.lineage import lineage
from freshsweep.views.export import to_csv
from freshsweep.views.frame import to_frame
from freshsweep.views.page import family_tree, schedule_charts
from freshsweep.views.page.family_tree import FamilyTree
from freshsweep.views.terminal.best_trial import print_best
from freshsweep.views.terminal.findings import print_findings
from freshsweep.views.terminal.live import LiveDisplay
from freshsweep.views.terminal.show import print_trial
from freshsweep.views.terminal.status import print_status, print_summary
from tests.support.sample_sweeps import HOSTILE, MUTATION, population_sweep, sweep, trial


def line_of(*params):
    """One member, whose last trial is its best."""
    return sweep(
        trial(at, 1 / (at + 1), params=own, generation=at, member=0, parent=at - 1 if at else None)
        for at, own in enumerate(params)
    )


@pytest.fixture
def printed(capsys):
    def printed(view, *arguments, **options):
        view(*arguments, **options)
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return printed


def stored(whole):
    by_number, read = {record.number: record for record in whole.records}, []

    def record(number):
        read.append(number)
        return by_number.get(number)

    trials = SimpleNamespace(
        read=read, record=record, contenders=lambda _: whole.records, count=lambda: len(by_number)
    )
    study = optuna.create_study()
    return SimpleNamespace(facts=lambda: whole, trials=trials, folder=whole.dir, study=study)


def schedule_of(printed, whole):
    lines = printed(print_best, stored(whole), as_json=False)
    return list(itertools.dropwhile(lambda line: not line.startswith("Schedule"), lines))


def test_best_folds_what_does_not_change(printed):
    start = {"lr": 0.1, "kind": "sgd", "decay": 0.5, "width": 8}
    slower, other = start | {"lr": 0.08}, {"lr": 0.08, "kind": "adam", "beta": 0.9, "width": 8}
    assert schedule_of(printed, line_of(*[start] * 197, slower, slower, other))[:-1] == [
        "Schedule: 200 trials, of which the parameters above are only the end",
        "generation trials value lr kind decay beta",
        "0 to 196 0, ..., 196 0.00507614 0.1 sgd 0.5 -",
        '197 to 198 197, 198 0.00502513 0.08 " " "',
        '199 199 0.005 " adam - 0.9',
        "The same throughout: width=8",
    ]


def test_best_lists_the_changes_where_columns_would_not_fit(printed):
    start = dict.fromkeys([*"abcdef", HOSTILE], 1)
    moved = dict.fromkeys(start, 2)
    lines = schedule_of(printed, line_of(start, moved, moved | {"c": 3}))
    assert (lines[1], lines[4]) == ("generation trials value changes", "2 2 0.333333 c=3")
    assert "".join(lines).isprintable()


def test_best_says_where_a_lineage_breaks_off(printed):
    whole = line_of({}, {}, {})
    lines = schedule_of(printed, replace(whole, records=whole.records[1:]))
    assert "It goes back to trial 0, which is not in the study." in lines


def test_the_json_of_best_has_exact_values_from_the_lineage_alone(printed):
    source = stored(whole := population_sweep(8, 20, trouble=0.1, outside=3))
    best = json.loads("".join(printed(print_best, source, as_json=True)))
    line = lineage(whole.records[best["number"]], whole.records.__getitem__)
    assert best["schedule"] == [
        {"number": one.number, "generation": at, "values": one.values, "params": one.params}
        for at, one in enumerate(line)
    ]
    assert sorted(source.trials.read) == [one.number for one in line]


def test_a_best_trial_outside_the_population_has_no_schedule(printed):
    whole = sweep([*line_of({}, {}).records, trial(2, 0.0)])
    assert "schedule" not in json.loads("".join(printed(print_best, stored(whole), as_json=True)))
    assert schedule_of(printed, whole) == []
    assert "generation" not in "".join(printed(print_status, whole))


def test_show_names_the_parent_and_what_changed(printed):
    parent = trial(3, 1.0, params={"lr": 0.1, "width": 8}, generation=0, member=3)
    child = trial(9, 0.5, params={"lr": 0.1 * 1.1, "width": 8}, generation=1, member=1, parent=3)
    lines = printed(print_trial, sweep(), child, {3: parent}.get)
    assert {"generation 1", "member 1", "parent trial 3"} <= set(lines)
    start = lines.index("Changed from its parent (trial 3, of member 3)")
    assert lines[start + 1 : start + 3] == ["lr 0.1 -> 0.11000000000000001", ""]
    assert {"generation 0", "parent none"} <= set(printed(print_trial, sweep(), parent, {}.get))


@pytest.mark.parametrize("view", [print_status, print_summary])
def test_the_summary_points_to_the_schedule(printed, view):
    lines = printed(view, line_of({"lr": 1}, {"lr": 2}))
    assert "It is of generation 1, and these parameters are only the end of its schedule." in lines
    assert "Print it with: freshsweep best /data/sweeps/digits" in lines
    assert "It is of generation 0, and continues no other trial." in printed(view, line_of({}))


def test_a_retry_is_not_advised_for_a_failed_segment(printed):
    segment = trial(0, None, "error", generation=0, member=0)
    assert "freshsweep retry" not in printed(print_summary, sweep([segment]))[-1]
    mixed = sweep([segment, trial(1, None, "error")])
    assert "freshsweep retry" in printed(print_summary, mixed)[-1]


def test_a_mutation_is_advice_in_every_view(printed, capsys):
    record = trial(5, 1.0, generation=1, member=0, parent=2, findings=[MUTATION])
    with LiveDisplay(bar=False) as display:
        display.begin(sweep())
        display.finished(record)
    live = capsys.readouterr().err
    assert "trial 5 complete | generation 1, from trial 2 | value 1" in live
    assert f"mutation: lr (first in trial 5)\n  {MUTATION.detail}" in live
    assert "mutation: lr (1 trial)" in printed(print_summary, sweep([record]))
    assert "mutation: lr" in printed(print_trial, sweep(), record)
    assert printed(print_findings, [MUTATION])[2:] == ["Advice", "mutation: lr", MUTATION.detail]
    assert ",mutation: lr," in to_csv([record])


def test_the_table_ends_with_a_trials_place():
    records = [trial(0, 1.0, metrics={"loss": [(0, 1.0)]}), *line_of({}, {}).records]
    assert [row[-4:] for row in csv.reader(io.StringIO(to_csv(records)))] == [
        ["metrics.loss", "parent", "generation", "member"],
        ["1.0", "", "", ""],
        ["", "", "0", "0"],
        ["", "0", "1", "0"],
    ]
    assert str(to_frame(records)["parent"].dtype) == "Int64"


def drawn(chart, *names):
    """By trial: the place of its mark."""
    traces = [one for one in chart.traces if "hovertext" in one and one["name"] != "winner"]
    marks = [
        (number, (x, y))
        for one in traces
        if not names or one["name"] in names
        for number, x, y in zip(one["customdata"], one["x"], one["y"], strict=True)
    ]
    assert len(dict(marks)) == len(marks)
    return dict(marks)


def edges(chart, name=None):
    return sorted(
        ((one["x"][at], one["y"][at]), (one["x"][at + 1], one["y"][at + 1]))
        for one in chart.traces
        if one["mode"] == "lines" and name in (None, one["name"])
        for at in range(0, len(one["x"]), 3)
    )


@pytest.mark.parametrize(("size", "generations"), [(2, 25), (8, 20), (40, 30)])
def test_the_tree_has_every_trial_and_edge_and_none_cross(size, generations):
    whole = population_sweep(size, generations, trouble=0.05, outside=3)
    tree, inside = FamilyTree(whole), whole.records[3:]
    chart = family_tree.section(whole, tree).charts[0]
    places = drawn(chart)
    assert {number: x for number, (x, _) in places.items()} == {
        one.number: one.generation for one in inside
    }
    assert len(set(places.values())) == len(inside)
    assert edges(chart) == sorted(
        (places[one.parent], places[one.number]) for one in inside if one.parent is not None
    )
    for (start, end), (next_start, next_end) in itertools.pairwise(edges(chart)):
        assert (start[0], end[0]) != (next_start[0], next_end[0]) or end[1] < next_end[1]
    line = lineage(min(inside, key=lambda one: one.values or [9]), whole.records.__getitem__)
    assert edges(chart, "the winner's lineage") == list(
        itertools.pairwise((one.generation, 0) for one in line)
    )
    assert set(drawn(chart, "error")) == {one.number for one in inside if one.outcome == "error"}


def test_the_tree_marks_who_was_replaced_and_who_was_mutated():
    def segment(number, value, member, parent=None, lr=1, outcome="complete"):
        place = {"generation": int(parent is not None), "member": member, "parent": parent}
        return trial(number, value, outcome, params={"lr": lr}, **place)

    records = [segment(0, 2.0, 0), segment(1, 3.0, 1), segment(2, 1.0, 0, 0)]
    records += [segment(3, None, 1, 0, 9, "skipped"), segment(4, 1.5, 1, 0, 2)]
    section = family_tree.section(sweep(records), FamilyTree(sweep(records)))
    kinds = ("unchanged", "mutated", "replaced", "skipped")
    assert [list(drawn(section.charts[0], kind)) for kind in kinds] == [[0, 2], [4], [1], [3]]
    assert section.sentences == [
        "2 members in 2 generations, with 1 replacement.",
        "The best value was 2 in generation 0, then 1 in generation 1.",
    ]


def test_early_values_are_drawn_and_diverged_ones_are_not():
    values = [2.3, 2.2, 2.4, 2.1, *[0.001] * 30, 1e30, math.inf]
    whole = sweep(trial(at, v, generation=at // 4, member=at % 4) for at, v in enumerate(values))
    chart = family_tree.section(whole, FamilyTree(whole)).charts[1]
    assert list(drawn(chart)) == list(range(34))


@pytest.mark.parametrize("outcome", ["error", None])
def test_a_population_without_a_value(outcome):
    whole = sweep(trial(at, None, outcome, generation=0, member=at) for at in range(2))
    tree = FamilyTree(whole)
    [chart] = family_tree.section(whole, tree).charts
    assert list(drawn(chart)) == [0, 1]
    assert schedule_charts.section(whole, tree).sentences == ["There is none: none has completed."]
