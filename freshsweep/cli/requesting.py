"""`stop`, `set` and `add`: each checks its request, stores it, and waits for the answer."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution

from freshsweep.config import Config, parse_value
from freshsweep.config.choices import choice, quoted
from freshsweep.config.mistakes import refusing, shown, unknown
from freshsweep.config.reading.live_keys import check_not_bred, read_changes
from freshsweep.config.scalars import under
from freshsweep.config.space_checks import check_point
from freshsweep.errors import FreshsweepError, Refused
from freshsweep.storage import backends, optuna_compat
from freshsweep.storage.lookup import StoredSweep
from freshsweep.storage.notices.requests import SweepRequest, post, requests_of
from freshsweep.views import digest
from freshsweep.views.terminal.printer import Printer
from freshsweep.views.text import one_line

PATIENCE_S = 15.0
_EXIT_PATIENCE_S = 60.0
_POLL_S = 0.1


def ask(stored: StoredSweep, request: SweepRequest) -> str | None:
    """The driver's answer, or None if there is no driver. The request is stored either way."""
    with backends.refusing(stored.url):
        key, deadline = post(stored.study, request), time.monotonic() + PATIENCE_S
        while True:
            facts = stored.facts()  # First: a driver may answer, and then go.
            if (known := requests_of(stored.study)[key]).is_refused:
                raise Refused(known.answer or "")
            if known.answer is not None or not facts.driver_alive:
                return known.answer
            if time.monotonic() > deadline:
                raise FreshsweepError(
                    f"The driver ({facts.driver}) has not answered in {PATIENCE_S:.0f} s. The"
                    " request is stored, and will be carried out once; do not repeat it."
                )
            time.sleep(_POLL_S)


def say(text: str) -> None:
    Printer.stdout().line(text)


def _ask_or_leave(stored: StoredSweep, request: SweepRequest, deed: str) -> None:
    if (answer := ask(stored, request)) is not None:
        say(answer)
        return
    say(f"No driver is running. The request is stored, and the next run {deed}.")
    if command := stored.facts().resume_command:
        say(f"Resume with: {one_line(command)}")


def stop_trial(stored: StoredSweep, name: str) -> None:
    record = digest.pick(stored.trials, stored.facts().directions, name)
    if digest.is_finished(record):
        outcome = digest.outcome_label(record)
        raise Refused(f"Trial {record.number} has already ended, as {outcome}.")
    request = SweepRequest(action="stop_trial", numbers=[record.number])
    _ask_or_leave(stored, request, f"ends trial {record.number} instead of taking it up")


def stop_sweep(stored: StoredSweep, *, drain: bool) -> None:
    """Without `drain`, it returns once another driver could take the study."""
    facts, asked, answer = stored.facts(), None, None
    while facts.driver_alive and (answer is None or facts.driver != asked):
        asked = facts.driver  # A driver that has only just begun is not named yet.
        started = asked.started if asked else None
        request = SweepRequest(action="drain" if drain else "stop", driver_started=started)
        answer, facts = ask(stored, request), stored.facts()
    say(answer or "No driver is running, so there is nothing to stop.")
    deadline = time.monotonic() + _EXIT_PATIENCE_S
    while not drain and facts.driver_alive and facts.driver == asked:
        if time.monotonic() > deadline:
            raise FreshsweepError(f"The driver ({asked}) has still not exited.")
        time.sleep(_POLL_S)
        facts = stored.facts()


def change(stored: StoredSweep, arguments: Sequence[str]) -> None:
    config = (stored.header and stored.header.config) or {}
    values = read_changes(arguments, config.get("gpus", "auto"), config.get("nodes", 1))
    check_not_bred(values, config.get("population"))
    _ask_or_leave(stored, SweepRequest(action="set", values=values), "starts with these values")


def add(stored: StoredSweep, arguments: Sequence[str]) -> None:
    typed: dict[str, str] = {}
    for name, equals, text in (argument.partition("=") for argument in arguments):
        if not (name and equals and text):
            raise Refused(f"{shown(name + equals)} gives no value; write it like lr=0.001.")
        if name in typed:
            raise Refused(f"{shown(name)} is given twice; each add is one parameter set.")
        typed[name] = text
    request = SweepRequest(action="add", values=_checked_point(stored, typed))
    _ask_or_leave(stored, request, "starts with these parameters")


def _checked_point(stored: StoredSweep, typed: Mapping[str, str]) -> dict[str, Any]:
    """Against `space`, and else against what the objective has asked for so far."""
    with backends.refusing(stored.url):
        header, trials = stored.header, stored.study.get_trials(deepcopy=False)
    config = Config.restore({**header.config, "env": {}}) if header and header.config else None
    space, is_closed = (config.space, config.command is not None) if config else ({}, False)
    asked = {name: span for trial in trials for name, span in trial.distributions.items()}
    asked |= {name: parameter.distribution() for name, parameter in space.items()}
    point = {name: _value(name, text, asked.get(name)) for name, text in typed.items()}
    point = refusing(lambda: check_point(space, point, closed=is_closed))
    for name in (name for name in point if name not in space):
        if name in asked:
            _check_asked(name, point[name], asked[name])
        elif any(trial.values for trial in trials):
            problem = unknown("parameter", name, asked)
            say(f"Warning: no trial has asked for it so far, and it may go unused: {problem}")
    return point


def _value(name: str, text: str, span: BaseDistribution | None) -> Any:
    """A choice that is text may look like a number."""
    if isinstance(span, CategoricalDistribution) and text in span.choices:
        return text
    return refusing(lambda: under(choice, parse_value(text), name))


def _check_asked(name: str, value: Any, span: Any) -> None:
    is_held = optuna_compat.holds(span, value)
    if isinstance(span, CategoricalDistribution):
        if not is_held:
            choices = ", ".join(map(quoted, span.choices[:10]))
            raise Refused(
                f"{name}: {quoted(value)} is not among the choices; use one of {choices}."
            )
    elif isinstance(value, bool) or not isinstance(value, int | float):
        raise Refused(f"{name}: {quoted(value)} is not a number.")
    elif (span.log and value <= 0) or (isinstance(span.low, int) and value % 1):
        raise Refused(f"{name}: {value} is not a value of {span}.")
    elif not is_held:  # An objective may compute its ranges.
        say(f"Warning: {name}={value} lies outside the latest trial's {span}.")
