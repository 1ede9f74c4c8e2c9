"""Where a run takes requests. An answer is written last, so a death in between loses nothing."""

import signal
from collections.abc import Collection
from typing import Protocol

from freshsweep.config import Settings
from freshsweep.config.reading.live_keys import check_not_bred, checked_changes
from freshsweep.errors import Interrupted, Refused
from freshsweep.orchestrator.control import enqueuing
from freshsweep.orchestrator.control.changes import Changes, in_words
from freshsweep.orchestrator.control.quota import Quota
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.study.proposals import new_entry
from freshsweep.storage.format import own_entry, record_of
from freshsweep.storage.notices.requests import SweepRequest, requests_in
from freshsweep.wire.attempt_result import Failure, Result


class RunningDriver(Protocol):
    """A run that has begun."""

    def active(self) -> Collection[int]: ...

    def stop_trial(self, number: int, stopped: Result) -> None: ...

    def retune(self, settings: Settings) -> str:
        """Gives a sentence on how many trials now run at once."""

    def has_stale_code(self) -> bool: ...


class Desk:
    def __init__(self, run: Run, quota: Quota, changes: Changes) -> None:
        self._run, self._quota, self._changes = run, quota, changes
        self._goal = quota.goal
        self._answered: set[str] = set()

    def open(self) -> None:
        """Before the run begins: what was asked while no driver was there."""
        self.serve(None)
        self._changes.begin()
        self.recount()

    def serve(self, driver: RunningDriver | None) -> None:
        attrs = self._run.mirror.stored_study_attrs()
        for key, request in requests_in(attrs, self._answered).items():
            if request.answer is None:
                self._attend(key, request, driver)
            else:
                self._answered.add(key)

    def _attend(self, key: str, request: SweepRequest, driver: RunningDriver | None) -> None:
        is_mine = request.driver_started == self._run.mirror.held.driver.started
        if request.action in ("stop", "drain") and not is_mine:
            self._answer(key, request, "That run has ended already.")
            return
        try:
            answer = self._carry_out(key, request, driver)
        except (Refused, ValueError) as refusal:  # The storage may refuse a value.
            answer, request = str(refusal), request.model_copy(update={"is_refused": True})
        if answer is None:
            return
        brings_trials = request.action in ("add", "retry") or "trials" in request.values
        if brings_trials and not request.is_refused and self._goal.is_cut_short(self._run.study):
            answer += " This run starts no more trials, so that is left for the next."
        self._answer(key, request, answer)
        if driver or request.action != "set" or request.is_refused:
            self._run.note(f"Asked from {request.host}: {answer}")
        if request.action == "stop":
            raise Interrupted(signal.SIGINT)

    def _answer(self, key: str, request: SweepRequest, answer: str) -> None:
        mirror, answered = self._run.mirror, request.model_copy(update={"answer": answer})
        mirror.set_study_system_attr(mirror.held.study_id, key, answered.model_dump_json())
        self._answered.add(key)

    def _carry_out(
        self, key: str, request: SweepRequest, driver: RunningDriver | None
    ) -> str | None:
        """None while it is under way. It is then called again."""
        mirror = self._run.mirror
        if any(number >= len(mirror.trials) for number in request.numbers):
            mirror.catch_up()
        if missing := [number for number in request.numbers if number >= len(mirror.trials)]:
            raise Refused(f"There is no trial {missing[0]}.")
        match request.action:
            case "stop":
                return "The sweep stops, and its running trials are put back."
            case "drain":
                self._goal.is_drained = True
                return "No new trial starts. The sweep stops once those that run have finished."
            case "stop_trial":
                return self._stop_trial(request.numbers[0], request.host, driver)
            case "set":
                return self._set(request, driver)
            case "add":
                number = enqueuing.add(self._run, key, request.values)
                self.recount(driver)
                apart = " It runs outside the population, from an empty folder."
                is_apart = driver and self._changes.settings.population
                return f"The parameters are enqueued as trial {number}.{apart * bool(is_apart)}"
            case "retry":
                return self._retry(key, request.numbers, driver)

    def _stop_trial(self, number: int, host: str, driver: RunningDriver | None) -> str | None:
        mirror, trial = self._run.mirror, self._run.mirror.trials[number]
        stopped = Result("stopped", failure=Failure("Stopped", f"by freshsweep stop on {host}"))
        if driver and number in driver.active():
            driver.stop_trial(number, stopped)
        elif not trial.state.is_finished():
            entry = own_entry(trial)
            if entry is None and number not in mirror.waiting:
                raise Refused(f"Trial {number} is run by another program, which must stop it.")
            entry = entry or new_entry(self._run.seed, self._changes.settings, number)
            enqueuing.stop_waiting(mirror, number, entry, stopped)
            self.recount(driver)
            if driver:
                self._run.observer.finished(record_of(mirror.trials[number]))
        if not mirror.trials[number].state.is_finished():
            return None
        outcome = record_of(mirror.trials[number]).outcome
        if outcome == "stopped":
            return f"Trial {number} is stopped."
        return f"Trial {number} had already ended, as {outcome or 'failed'}."

    def _set(self, request: SweepRequest, driver: RunningDriver | None) -> str:
        settings = self._changes.settings
        values = checked_changes(request.values, settings.gpus, settings.nodes)
        check_not_bred(values, settings.population)
        self._changes.apply(values)
        self.recount(driver)
        answer = f"Set {in_words(values)}."
        if driver and values.keys() != {"trials"}:
            width = driver.retune(self._changes.settings)
            answer += f" {width}" * bool(values.keys() & {"parallel", "per_gpu"})
        if "trials" in values and self._goal.trials <= 0:
            answer += " No further trial starts; those that run will finish."
        return answer

    def _retry(self, key: str, numbers: list[int], driver: RunningDriver | None) -> str:
        made = enqueuing.retry(self._run, key, numbers)
        self.recount(driver)
        answer = f"Trial {numbers[0]} runs again as trial {made[0]}."
        if made[1:]:
            answer = f"{len(made):,} trials run again, as trials {made[0]} to {made[-1]}."
        if driver and driver.has_stale_code():
            answer += (
                " The code has been edited, but this run keeps the code that it began with. To"
                " retry with the edits, stop the sweep and resume it."
            )
        return answer

    def recount(self, driver: RunningDriver | None = None) -> None:
        self._quota.recount(driver.active() if driver else (), self._changes.values.get("trials"))
        if driver:
            self._run.set_target(self._quota.target)
