"""What several views say of a population: a trial's place in it, and a lineage's parameters."""

from collections.abc import Sequence
from dataclasses import dataclass

from freshsweep.model.lineage import changed
from freshsweep.model.record import TrialRecord
from freshsweep.views.text import format_params, format_value, format_values

UNCHANGED = '"'
ABSENT = "-"


def place_in_words(record: TrialRecord) -> str:
    """Empty outside a population."""
    if record.generation is None:
        return ""
    origin = "" if record.parent is None else f", from trial {record.parent}"
    return f"generation {record.generation}{origin}"


def changes(parent: TrialRecord, child: TrialRecord) -> list[tuple[str, object, object]]:
    """Each name, with its value before and after."""
    names = changed(parent.params, child.params)
    return [(name, parent.params.get(name, ABSENT), child.params[name]) for name in names]


@dataclass(frozen=True)
class Stretch:
    """Trials that follow one another in a lineage, with the same parameters."""

    records: list[TrialRecord]
    news: dict[str, object]
    """What differs from the stretch before it."""

    @property
    def generations(self) -> str:
        ends = (self.records[0].generation, self.records[-1].generation)
        return " to ".join(map(str, dict.fromkeys(ends)))

    @property
    def trials(self) -> str:
        numbers = [str(record.number) for record in self.records]
        return ", ".join(numbers if len(numbers) <= 3 else [numbers[0], "...", numbers[-1]])

    @property
    def reached(self) -> str:
        values = self.records[-1].values
        return format_values(values) if values else ABSENT

    def cells(self, names: Sequence[str]) -> list[str]:
        return [format_value(self.news[n]) if n in self.news else UNCHANGED for n in names]


class Schedule:
    """A lineage, folded wherever nothing changes."""

    def __init__(self, line: Sequence[TrialRecord]) -> None:
        self.line = line
        self.stretches: list[Stretch] = []
        before: dict[str, object] = {}
        for record in line:
            news = {name: record.params[name] for name in changed(before, record.params)}
            news |= {name: ABSENT for name in before if name not in record.params}
            if news or not self.stretches:
                self.stretches.append(Stretch([], news))
            self.stretches[-1].records.append(record)
            before = record.params
        first = self.stretches[0].news
        later = dict.fromkeys(name for stretch in self.stretches[1:] for name in stretch.news)
        self.varied = [name for name in {**first, **later} if name in later]
        self.constant = {name: value for name, value in first.items() if name not in later}
        first.update({name: ABSENT for name in later if name not in first})

    def remarks(self) -> list[str]:
        """Sentences on what a table of the `varied` parameters does not hold."""
        sentences = []
        if self.constant:
            sentences.append(f"The same throughout: {format_params(self.constant)}")
        if (missing := self.line[0].parent) is not None:
            sentences.append(f"It goes back to trial {missing}, which is not in the study.")
        return sentences
