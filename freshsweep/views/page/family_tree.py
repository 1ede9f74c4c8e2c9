"""The section on a population: who continues from whom, and what each generation reached."""

import math
import statistics
from bisect import bisect_left
from collections.abc import Sequence

from freshsweep.model import standings
from freshsweep.model.lineage import changed, lineage
from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import Sweep
from freshsweep.views import digest, schedules
from freshsweep.views.page import plots
from freshsweep.views.page.plots import Chart, Plotly, Point, Section
from freshsweep.views.text import counted, format_value, format_values

TALLEST_TREE = 720
MOST_LABELLED_ROWS = 24
MOST_JOINED_VALUES = 1000
MOST_HOVER_CHANGES = 8
_RANK_COLOURS = [[0, "#aab0b8"], [1, "#1463f0"]]
_KEYS = {"unchanged": "circle", "mutated": "diamond", "replaced": "circle-open"}
_COPIED = "#17a589"


class FamilyTree:
    """The trials of a population. It is false for a sweep without one."""

    def __init__(self, sweep: Sweep) -> None:
        self.directions = sweep.directions
        placed = [(r.generation, r) for r in sweep.records if r.generation is not None]
        self.generations: dict[int, list[TrialRecord]] = {}
        for generation, record in sorted(placed, key=lambda pair: pair[0]):
            self.generations.setdefault(generation, []).append(record)
        self.records = [record for records in self.generations.values() for record in records]
        self._by_number = {record.number: record for record in self.records}
        best = standings.best_trials(self.records, sweep.directions)
        self.winning_line = lineage(best[0], self._by_number.get) if best else []
        self.winners = {record.number for record in self.winning_line}
        self.successors: dict[int, TrialRecord] = {}
        """For a trial that its member gave up, the one that took its place."""
        latest: dict[int, TrialRecord] = {}
        for record in self.records:
            if record.member is not None and record.outcome != "skipped":
                if (before := latest.get(record.member)) and before.number != record.parent:
                    self.successors[before.number] = record
                latest[record.member] = record

    def __bool__(self) -> bool:
        return bool(self.records)

    def parent(self, record: TrialRecord) -> TrialRecord | None:
        return None if record.parent is None else self._by_number.get(record.parent)

    def is_mutated(self, record: TrialRecord) -> bool:
        parent = self.parent(record)
        return parent is not None and bool(changed(parent.params, record.params))

    def axis(self) -> Plotly:
        first, last = min(self.generations), max(self.generations)
        margin = max((last - first) / 100, 0.5)
        own = {"title": {"text": "generation"}, "range": [first - margin, last + margin]}
        return plots.trial_axis(first, last) | own


def section(sweep: Sweep, tree: FamilyTree) -> Section:
    charts = [_tree_chart(tree)]
    footnote = (
        "A trial starts from the files of its parent, on its left. Compare values within a "
        "generation: later ones have trained for longer."
    )
    complete = standings.eligible(tree.records, sweep.directions)
    if drawn := _drawable(tree, complete):
        charts.append(_value_chart(sweep, tree, drawn))
    footnote += f" {plots.LEFT_OUT}" * (len(drawn) < len(complete))
    sentences = [_size_in_words(sweep, tree), _progress_in_words(sweep, tree)]
    return Section("population", "Family tree", sentences, charts, footnote)


def _size_in_words(sweep: Sweep, tree: FamilyTree) -> str:
    members = {record.member for record in tree.records} - {None}
    words = f"{counted(len(members), 'member')} in {counted(len(tree.generations), 'generation')}"
    words += f", with {counted(len(tree.successors), 'replacement')}."
    if outside := len(sweep.records) - len(tree.records):
        words += f" The study also has {counted(outside, 'trial')} outside the population."
    return words


def _progress_in_words(sweep: Sweep, tree: FamilyTree) -> str:
    if not tree.winning_line:
        return f"No member can be compared: {digest.why_no_best(tree.records)}."
    generations = tree.generations.values()
    leaders = [one for own in generations for one in standings.best_trials(own, sweep.directions)]
    ends = {one.generation: one for one in (leaders[0], tree.winning_line[-1], leaders[-1])}
    steps = (f"{format_values(one.values)} in generation {at}" for at, one in ends.items())
    return f"The best {digest.objective_name(sweep, 0)} was {', then '.join(steps)}."


def _rows(tree: FamilyTree) -> dict[int, int]:
    """By trial. Children stand in their parents' order, so that no edges cross.

    The winner's lineage runs along row 0, and its branches leave it on the emptier side.
    """
    rows: dict[int, int] = {}
    for records in tree.generations.values():
        wishes: dict[int, float] = {
            r.number: rows[parent.number] if (parent := tree.parent(r)) else r.member or 0
            for r in records
        }
        trunk = next((number for number in wishes if number in tree.winners), None)
        if trunk is not None:
            middle = wishes[trunk]
            balance = sum((wish > middle) - (wish < middle) for wish in wishes.values())
            for number in [n for n, wish in wishes.items() if wish == middle and n != trunk]:
                side = -1 if balance > 0 else 1
                wishes[number], balance = middle + side / 2, balance + side
        order = sorted(wishes, key=wishes.__getitem__)
        centred = round(statistics.mean(wishes.values()) - (len(order) - 1) / 2)
        first = centred if trunk is None else -order.index(trunk)
        rows |= {number: row for row, number in enumerate(order, first)}
    return rows


def _standing(tree: FamilyTree) -> dict[int, float]:
    """By trial: 1 for the best of a generation, and 0 for the worst."""
    shares = {}
    for records in tree.generations.values():
        losses = {r.number: loss for r in records if (loss := standings.losses(r, tree.directions))}
        ordered = sorted(losses.values())
        for number, loss in losses.items():
            shares[number] = round(1 - bisect_left(ordered, loss) / max(len(ordered) - 1, 1), 2)
    return shares


def _hover(tree: FamilyTree, record: TrialRecord) -> str:
    """What follows the page's own lines on a trial."""
    who = "a retry" if record.member is None else f"member {record.member}"
    lines = [f"<b>{who}, {schedules.place_in_words(record)}</b>"]
    found = schedules.changes(parent, record) if (parent := tree.parent(record)) else []
    for name, *values in found[:MOST_HOVER_CHANGES]:
        before, after = (plots.label(format_value(value), 36) for value in values)
        lines.append(f"{plots.label(name, 36)}: {before} \N{RIGHTWARDS ARROW} {after}")
    if more := found[MOST_HOVER_CHANGES:]:
        lines.append(f"and {len(more):,} more")
    if successor := tree.successors.get(record.number):
        lines.append(f"replaced by trial {successor.number}")
    return "<br>".join(lines)


def _marks(tree: FamilyTree, name: str, points: Sequence[Point], marker: Plotly) -> Plotly:
    hovers = [_hover(tree, record) for record, _, _ in points]
    return plots.scatter(name, points, marker=marker, hovertext=hovers)


def _edges(tree: FamilyTree, points: Sequence[Point], width: float) -> list[Plotly]:
    places = {record.number: (x, y) for record, x, y in points}
    styles = {
        "goes on": {"color": "var(--branch)", "width": width},
        "copied from another member": {"color": _COPIED, "width": width},
        "the winner's lineage": {"color": plots.GOLD, "width": 4},
    }
    ends: dict[str, list[tuple[float | None, float | None]]] = {name: [] for name in styles}
    own, copied, winning = ends.values()
    for record, x, y in points:
        if (parent := tree.parent(record)) and parent.number in places:
            is_own = record.member in (None, parent.member)
            kind = winning if record.number in tree.winners else own if is_own else copied
            kind += [places[parent.number], (x, y), (None, None)]
    return [
        {"type": "scatter", "mode": "lines", "name": name, "hoverinfo": "skip"}
        | {"x": [x for x, _ in path], "y": [y for _, y in path], "line": styles[name]}
        for name, path in ends.items()
        if path
    ]


def _winner(tree: FamilyTree, points: Sequence[Point]) -> list[Plotly]:
    found = [point for last in tree.winning_line[-1:] for point in points if point[0] is last]
    marker = {"size": 16, "symbol": "star", "color": plots.GOLD}
    marker |= {"line": {"color": plots.INK, "width": 1}}
    return [_marks(tree, "winner", found, marker)] if found else []


def _tree_chart(tree: FamilyTree) -> Chart:
    rows, standing = _rows(tree), _standing(tree)
    top, bottom = min(rows.values()), max(rows.values())
    count = bottom - top + 1
    row_height = min(TALLEST_TREE / count, 40)
    size = round(min(max(min(row_height, 1000 / len(tree.generations)) * 0.62, 3), 11), 1)
    points: list[Point] = [(r, r.generation or 0, rows[r.number]) for r in tree.records]
    kinds: dict[str, list[Point]] = {name: [] for name in _KEYS}
    others: dict[str, list[Point]] = {}
    for point in points:
        if (record := point[0]).number not in standing:
            others.setdefault(digest.outcome_label(record), []).append(point)
        elif record.number in tree.successors:
            kinds["replaced"].append(point)
        else:
            kinds["mutated" if tree.is_mutated(record) else "unchanged"].append(point)
    traces = _edges(tree, points, 1.5 if size > 8 else 0.8)
    for name, own in ((name, own) for name, own in kinds.items() if own):
        hollow = "-open" * (name == "replaced")
        marker = {
            "size": size,
            "symbol": [("diamond" if tree.is_mutated(r) else "circle") + hollow for r, _, _ in own],
            "color": [standing[record.number] for record, _, _ in own],
            "coloraxis": "coloraxis",
            "opacity": 1,
            "line": {"width": size / 6 * bool(hollow)},
        }
        traces.append(_marks(tree, name, own, marker) | {"legendgroup": name, "showlegend": False})
        # For points of many colours, Plotly's own key would be black in either theme.
        key = {"symbol": _KEYS[name], "size": 9, "color": "var(--quiet)"}
        traces.append(plots.scatter(name, [], x=[None], y=[None], marker=key, legendgroup=name))
    for label, own in others.items():
        symbol = "x" if label in digest.FAILURES else "square"
        marker = {"size": max(size, 7), "symbol": symbol, "color": plots.COLOURS[label]}
        traces.append(_marks(tree, label.replace("complete", "infeasible"), own, marker))
    traces += _winner(tree, points)
    if count <= MOST_LABELLED_ROWS:
        traces.append(_labels([point for point in points if point[0].number in standing], tree))
    colours = {"colorscale": _RANK_COLOURS, "cmin": 0, "cmax": 1, "showscale": False}
    return Chart(
        "family-tree",
        "who continues from whom; the bluer a trial, the better in its generation",
        traces,
        tree.axis() | {"showgrid": False},
        {"visible": False, "range": [bottom + 20 / row_height, top - 26 / row_height]},
        height=round(max(row_height * count, 120)) + 110,
        wide=True,
        layout={"coloraxis": colours},
    )


def _labels(points: Sequence[Point], tree: FamilyTree) -> Plotly:
    texts = [f"{plots.value(record, 0):.4g}" for record, _, _ in points]
    span = max(tree.generations) - min(tree.generations) + 1
    return plots.scatter(
        "values on or off",
        points,
        mode="markers+text",
        marker={"size": 11, "opacity": 0, "color": plots.CARD},
        text=texts,
        textposition="top center",
        textfont={"size": 10, "color": plots.INK},
        hoverinfo="skip",
        meta={"leastWidth": span * (5.8 * max(map(len, texts), default=0) + 2) + 56},
    )


def _drawable(tree: FamilyTree, complete: Sequence[TrialRecord]) -> list[TrialRecord]:
    """The first generation has not diverged, however far it is from the later ones."""
    losses = [standings.signed(record.values or (), tree.directions)[0] for record in complete]
    finite = list(filter(math.isfinite, losses))
    earliest = finite[: max(len(tree.generations[min(tree.generations)]), 4)]
    limit = max(plots.far_limit(finite), plots.far_limit(earliest))
    pairs = zip(complete, losses, strict=True)
    return [record for record, loss in pairs if math.isfinite(loss) and loss <= limit]


def _value_chart(sweep: Sweep, tree: FamilyTree, drawn: Sequence[TrialRecord]) -> Chart:
    points: list[Point] = [(r, r.generation or 0, plots.value(r, 0)) for r in drawn]
    joined = [p for p in points if len(points) <= MOST_JOINED_VALUES or p[0].number in tree.winners]
    edges = _edges(tree, joined, 1)
    marks = _marks(tree, "complete", points, plots.marker("complete", len(points)))
    name = digest.objective_name(sweep, 0)
    title = {"text": f"{plots.label(name, 40)} ({sweep.directions[0]})"}
    return Chart(
        "generations",
        f"{name} by generation",
        [*edges[:-1], marks, *edges[-1:], *_winner(tree, points)],
        tree.axis(),
        plots.value_axis([y for _, _, y in points]) | {"title": title},
        height=340,
        wide=True,
    )
