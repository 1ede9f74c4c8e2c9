"""The driver's answers to one attempt's calls."""

import pickle
from collections import Counter
from collections.abc import Callable
from typing import Any, assert_never

import optuna
from optuna.distributions import BaseDistribution

from freshsweep.config.named_code import ORIGINS
from freshsweep.orchestrator.decide.growth_advice import GrowthWatch
from freshsweep.orchestrator.study.one_objective import OneObjective, judged_steps
from freshsweep.orchestrator.study.series_log import SeriesLog
from freshsweep.passwords import redact_within
from freshsweep.storage import optuna_compat
from freshsweep.storage.format import segment_of
from freshsweep.storage.mirror import Mirror
from freshsweep.storage.stored_series import REPORTS, WHOLE
from freshsweep.trials.link import answer, dumps
from freshsweep.wire import calls
from freshsweep.wire.messages import Call, Reply


class Responder:
    """Only rank 0 writes. Another rank's nth `should_prune` gets rank 0's nth answer."""

    def __init__(
        self,
        trial: optuna.Trial,
        mirror: Mirror,
        check: Callable[[str, BaseDistribution], None],
        review: Callable[[str | None], str | None] = lambda reason: reason,
        judge: OneObjective | None = None,
    ) -> None:
        """`review` follows each suggestion, and a trial's own reason to be skipped. It gives the
        reason that stands. `judge` prunes where there are several objectives."""
        self._review = review
        self._trial = trial
        self._mirror = mirror
        self._check = check
        self._judge = judge
        self.series = SeriesLog(mirror, trial.number)
        self.growth = GrowthWatch()
        self.repeated = 0
        """The reports that were dropped, because this attempt had reported their step."""
        self._is_optunas = len(trial.study.directions) == 1
        """Whether reports are intermediate values too."""
        self._steps = optuna_compat.known_of(trial).intermediate_values
        if not self._is_optunas:
            self._steps = judged_steps(mirror.trials[trial.number], judge.index if judge else 0)
        self._inherited = set(self._steps)
        self._inherited_step = max(self._inherited, default=None)
        is_thinned = not self._is_optunas and len(self._inherited) > WHOLE
        self._thinned_until = max(self._inherited) if is_thinned else -1
        """Up to this step, one that is not stored may have been reported all the same."""
        self._step = -1
        self._pruning: list[bytes] = []
        self._asked: Counter[int] = Counter()
        self._waiting: list[Call] = []

    @property
    def has_reports(self) -> bool:
        """From this attempt or an earlier one."""
        return bool(self._steps)

    def respond(self, call: Call) -> list[Reply]:
        request: calls.Request | None = None

        def compute() -> Any:
            nonlocal request
            request = pickle.loads(call.payload)  # If this fails, the caller hears of it.
            assert request is not None
            return None if call.rank and _is_for_rank_0(request) else self._carry_out(request)

        payload = answer(compute)
        if isinstance(request, calls.Suggest | calls.SkipTrial):
            own = request.reason if isinstance(request, calls.SkipTrial) else None
            if (reason := self._review(own)) is not None:
                payload = dumps((None, optuna.TrialPruned(reason)))
        if not isinstance(request, calls.ShouldPrune):
            return [call.reply(payload)] if call.wants_reply else []
        if call.rank == 0:
            self._pruning.append(payload)
        self._waiting.append(call)
        return self._pruning_replies()

    def _pruning_replies(self) -> list[Reply]:
        replies = []
        for call in list(self._waiting):
            if self._asked[call.rank] < len(self._pruning):
                replies.append(call.reply(self._pruning[self._asked[call.rank]]))
                self._asked[call.rank] += 1
                self._waiting.remove(call)
        return replies

    def _carry_out(self, request: calls.Request) -> Any:
        trial = self._trial
        match request:
            case calls.Suggest(name, distribution):
                self._check(name, distribution)
                suggested = optuna_compat.suggest(trial, name, distribution)
                self._mirror.flush()  # A value that a trial has seen must survive the driver.
                return suggested
            case calls.ReportStep():
                self._take_report(request)
            case calls.LogMetrics(metrics, step, reading):
                if (steps := self.series.log(metrics, step)) and reading:
                    self.growth.add(*next(iter(steps.items())), reading)
            case calls.Rising():
                self.growth.hear(request)
            case calls.ShouldPrune():
                return self._should_prune()
            case calls.SetUserAttr(key, value):
                trial.set_user_attr(*redact_within((key, value)))
            case calls.SkipTrial():
                pass
            case calls.StopStudy():
                trial.study.stop()
            case calls.UseStorage(method, args, kwargs):
                if method.endswith("_user_attr"):
                    args, kwargs = redact_within((args, kwargs))
                return getattr(self._mirror, method)(*args, **kwargs)
            case calls.ReadAttribute("study", name):
                return calls.Packed(dumps(getattr(trial.study, name)), dict(ORIGINS))
            case calls.ReadAttribute(_, name):
                return getattr(trial, name)
            case _:
                assert_never(request)
        return None

    def _take_report(self, report: calls.ReportStep) -> None:
        value, step = report.value, report.step
        self._step = max(self._step, step)
        if report.reading:
            self.growth.add(REPORTS, step, report.reading)
        if step in self._inherited:
            self._inherited.remove(step)
        elif step in self._steps:
            self.repeated += 1
        else:
            if self._is_optunas:
                self._trial.report(value, step)
            self._steps[step] = value
            if step > self._thinned_until:
                self.series.report(step, value, report.reading, report.values)

    def _should_prune(self) -> bool:
        if segment_of(self._mirror.trials[self._trial.number]):
            return False  # It would end before it has saved. A population replaces its worst.
        # Until it passes an earlier attempt's last step, the pruner would judge that one.
        if self._inherited_step is not None and self._step <= self._inherited_step:
            return False
        if self._judge:
            return self._judge.should_prune(self._trial.number, self._steps)
        return bool(self._trial.should_prune())


def _is_for_rank_0(request: calls.Request) -> bool:
    if isinstance(request, calls.UseStorage):
        return not request.method.startswith("get_")
    return isinstance(request, calls.OneWay | calls.SetUserAttr | calls.ShouldPrune)
