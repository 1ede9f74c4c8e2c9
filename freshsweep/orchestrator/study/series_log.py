"""What one attempt adds to its trial's reports and metrics, and when that is written."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence

from freshsweep.passwords import redact
from freshsweep.storage import stored_series
from freshsweep.storage.mirror import Mirror
from freshsweep.storage.optuna_compat import trial_id
from freshsweep.storage.stored_series import PAGE_PREFIX, REPORTS, NamedRow, SeriesRow
from freshsweep.wire.calls import Reading

MOST_METRICS = 500
"""Names in one trial."""


class _Series:
    def __init__(self, rows: Sequence[SeriesRow] = ()) -> None:
        """`rows` are those of earlier attempts."""
        self.count = 0
        self.last: SeriesRow | None = None
        self._lowest: SeriesRow | None = None
        self._highest: SeriesRow | None = None
        for row in rows:
            self.add(row)
        self._earlier = Counter((row[1], repr(row[2])) for row in rows)
        is_rising = all(one[1] < other[1] for one, other in itertools.pairwise(rows))
        self._covered = rows[-1][1] if rows and is_rising else -1
        self.own_step = -1
        """The latest of this attempt."""

    def add(self, row: SeriesRow) -> None:
        self.count, self.last = row[0] + 1, row
        if not math.isnan(value := row[2]):
            if self._lowest is None or value < self._lowest[2]:
                self._lowest = row
            if self._highest is None or value > self._highest[2]:
                self._highest = row

    def is_replayed(self, step: int, value: float) -> bool:
        """Whether an earlier attempt has this point. Where steps repeat, only its value tells."""
        if not self.own_step < step <= self._covered:
            self._covered = -1
        self.own_step = step
        if self._earlier and self._earlier[point := (step, repr(value))]:
            self._earlier[point] -= 1
            return True
        if self._covered < 0:
            self._earlier.clear()
        return self._covered >= 0

    def landmarks(self) -> list[SeriesRow]:
        """What thinning must not lose."""
        rows = {row[0]: row for row in (self._lowest, self._highest, self.last) if row}
        return [row for index, row in rows.items() if not stored_series.is_kept(index)]


class SeriesLog:
    """It holds only what has not been written for good."""

    def __init__(self, mirror: Mirror, number: int) -> None:
        self._mirror, self._number = mirror, number
        trial = mirror.trials[number]
        earlier = stored_series.series_of(trial)
        self._series = {name: _Series(rows) for name, rows in earlier.items()}
        self._reports = self._series.setdefault(REPORTS, _Series())
        self._reports.count = max(self._reports.count, len(trial.intermediate_values))
        self._page = len(stored_series.page_keys(trial))
        """The first that is not full. Landmarks follow the rows that are kept."""
        self._open: list[NamedRow] = []
        self._has_news = self._has_kept = False
        self.has_left_out_names = False

    def report(
        self, step: int, value: float, reading: Reading | None, values: Sequence[float] | None
    ) -> None:
        time_s, host, gpu = reading or (None, None, None)
        row: SeriesRow = [self._reports.count, step, value, time_s and round(time_s, 6), host, gpu]
        self._add(REPORTS, self._reports, [*row, list(values)] if values else row)

    def log(self, metrics: Mapping[str, float], step: int | None) -> dict[str, int]:
        """Gives each name's step. Without `step`, a name goes on from its last."""
        steps = {}
        for given, value in metrics.items():
            name = given if given in self._series else redact(given)
            if (series := self._series.get(name)) is None:
                if len(self._series) > MOST_METRICS:
                    self.has_left_out_names = True
                    continue
                series = self._series[name] = _Series()
            own = steps[name] = series.own_step + 1 if step is None else step
            if not series.is_replayed(own, value):
                self._add(name, series, [series.count, own, value])
        return steps

    def _add(self, name: str, series: _Series, row: SeriesRow) -> None:
        series.add(row)
        self._has_news = True
        if stored_series.is_kept(row[0]):
            self._open.append(stored_series.named_row(name, row))
            self._has_kept = True

    def save(self, *, is_last: bool) -> None:
        """A storage that appends each rewrite gets every row once, and landmarks only last."""
        appends = self._mirror.held.capacity.appends
        in_full = is_last or not appends
        if not (self._has_news if in_full else self._has_kept):
            return
        full = list(stored_series.paged(self._open))
        self._open = full.pop() if full and not appends else []
        marks = [
            stored_series.named_row(name, row)
            for name, series in self._series.items()
            for row in (series.landmarks() if in_full else ())
        ]
        its_id = trial_id(self._mirror.trials[self._number])
        for page, rows in enumerate([*full, *stored_series.paged(self._open + marks)], self._page):
            text = stored_series.page_text(rows)
            self._mirror.set_trial_system_attr(its_id, f"{PAGE_PREFIX}{page}", text)
        self._page += len(full)
        self._has_news, self._has_kept = not in_full, False
