"""What a supervisor has learned of its trials' late imports, and when that is worth a template."""

import os
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from freshsweep.model.record import Frozen
from freshsweep.wire.imports import LateImport, Noticed, Preload, Preloaded

_LEAST_S = 0.1
_LEAST_SHARE = 0.01  # Of a trial's time.
_URGENT_SHARE = 0.25
_URGENT_PAYBACK_TRIALS = 10
_PAYBACK_TRIALS = 50
_MOST_SETBACKS = 12
_MOST_VARIABLES = 32


class Remembered(Frozen):
    """For the next run. It holds no variable's value and no argument, which could be a password."""

    code: dict[str, str | None]
    imports: list[tuple[str, tuple[str, ...]]]
    seen: set[str]
    refused: dict[str, str]
    variables: set[str]


class Lessons:
    def __init__(self, file: Path) -> None:
        self.is_urgent = True
        """Whether the newest template saves so much of a trial that trials should wait for it."""
        self._file = file
        self._code: dict[str, str | None] = {}
        self._imports: list[LateImport] = []
        self._seen: set[str] = set()
        self._refused: dict[str, str] = {}
        self._variables: set[str] = set()
        self._noticed: dict[str, Noticed] = {}
        self._is_due = self._is_hearsay = False
        self._cost_s = 0.0
        self._promised_s = 0.0  # What the template that is due, or under way, would save a trial.
        self._setbacks = 0

    def begin(self, code: dict[str, str | None], *, import_is_shared: bool) -> None:
        """The first template has imported the user's code, of which `code` has the hashes."""
        self._code = code
        with suppress(OSError, ValidationError):
            kept = Remembered.model_validate_json(self._file.read_bytes())
            if kept.code == code and kept.imports:
                self._imports = [LateImport(name, path) for name, path in kept.imports]
                self._seen, self._refused = set(kept.seen), dict(kept.refused)
                self._variables |= kept.variables
                self._is_due = self._is_hearsay = True
        unseen = {name: one for name, one in self._noticed.items() if name not in self._seen}
        self._noticed = {} if import_is_shared else unseen
        self.review(0.0)

    def notice(self, news: Noticed) -> None:
        if len(self._variables) < _MOST_VARIABLES:
            self._variables |= news.late.variables.keys()
        if news.late.name not in self._seen:
            self._noticed.setdefault(news.late.name, news)

    def review(self, trial_s: float) -> None:
        """After a trial, decide whether the imports that are new would pay for another template."""
        saving_s = sum(news.seconds for news in self._noticed.values())
        if saving_s >= max(_LEAST_S, trial_s * _LEAST_SHARE, self._cost_s / _PAYBACK_TRIALS):
            self._imports += [news.late for news in self._noticed.values()]
            self._seen |= self._noticed.keys()
            if not self._promised_s:  # The last template is done, and this one is judged anew.
                self.is_urgent = False
            self._promised_s += saving_s
            self._noticed, self._is_due = {}, True
            self._remember(self._imports)
        if self._promised_s > max(trial_s * _URGENT_SHARE, self._cost_s / _URGENT_PAYBACK_TRIALS):
            self.is_urgent = True

    def order(self, template: int) -> Preload | None:
        """For a new template, if one is due."""
        is_due, self._is_due = self._is_due, False
        if is_due and self._imports and self._setbacks < _MOST_SETBACKS:
            imports, variables = tuple(self._imports), frozenset(self._variables)
            return Preload(template, imports, dict(self._refused), variables)
        return None

    def hear(self, order: Preload, answer: Preloaded, seconds: float) -> None:
        self._imports[: len(order.imports)] = answer.imports
        self._cost_s = seconds
        if answer.reasons:
            self._setbacks += 1
            self._is_due = True
        else:
            self._promised_s = 0.0
            self._remember([late for late in self._imports if not (late.variables or late.argv)])

    def clashed(self, reasons: dict[str, str]) -> None:
        if self._is_hearsay:  # Perhaps they lacked only the variables that trials set.
            self._imports, self._seen, self._is_hearsay = [], set(), False
        else:
            self._refused.update(reasons)
        self._setbacks += _MOST_SETBACKS // 4
        self._is_due = self.is_urgent = True

    def give_up(self) -> None:
        self._setbacks = _MOST_SETBACKS
        self._remember([])

    def _remember(self, imports: list[LateImport]) -> None:
        names = [(late.name, late.path) for late in imports]
        seen = self._seen if len(imports) == len(self._imports) else {name for name, _ in names}
        kept = Remembered(
            code=self._code,
            imports=names,
            seen=seen,
            refused=self._refused,
            variables=self._variables,
        )
        draft = self._file.with_name(f".{self._file.name}.{os.getpid()}")
        with suppress(OSError, ValueError):
            draft.write_text(kept.model_dump_json())
            draft.replace(self._file)
