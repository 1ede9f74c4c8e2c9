"""`check`, `compare` and `replay`, which run trials without storing them. Each gives its status."""

from typing import Any

from freshsweep.cli.running import stoppable, to_stderr
from freshsweep.config import Config, load_config, parse_value
from freshsweep.errors import Refused
from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import Observer
from freshsweep.orchestrator import solo
from freshsweep.storage.lookup import find_sweep
from freshsweep.views import digest
from freshsweep.views.export import to_json
from freshsweep.views.terminal.compare import print_comparison
from freshsweep.views.terminal.findings import print_findings
from freshsweep.views.terminal.printer import Printer, write_stdout
from freshsweep.views.text import format_params


class _StderrNotes(Observer):
    """The observer of a few trials whose result is all that counts."""

    def __init__(self, *, each_trial: bool = False) -> None:
        self._each_trial = each_trial

    def note(self, text: str) -> None:
        to_stderr(text)

    def finished(self, record: TrialRecord) -> None:
        if self._each_trial:
            to_stderr(f"{format_params(record.params)}: {record.outcome}")


@stoppable
def check(target: str, overrides: list[str], *, as_json: bool) -> int:
    config = load_config(target, overrides)
    records = solo.check(config, _StderrNotes())
    findings = [one for one in digest.first_findings(records) if not one.matches(config.ignore)]
    failed = next(filter(digest.has_failed, records), None)
    if as_json:
        write_stdout(to_json(findings))
    elif findings or not failed:
        print_findings(findings)
    if failed:
        to_stderr(f"Run {failed.number + 1} of 2 ended as {failed.outcome}. {failed.error}")
    return int(failed is not None or any(finding.is_leak for finding in findings))


@stoppable
def compare(target: str, arguments: list[str], *, as_json: bool) -> int:
    space = load_config(target).space
    values: dict[str, list[Any]] = {}
    overrides = []
    for argument in arguments:
        name, equals, text = argument.partition("=")
        if not (name and equals and text):
            raise Refused(f'"{argument}" gives no values; write it as name=a,b,c.')
        if name in values:
            raise Refused(f'"{name}" is given twice; list its values once, as {name}=a,b,c.')
        is_key = name.partition(".")[0] in Config.model_fields and name not in space
        if is_key and ("," not in text or text[0] in "[{"):
            overrides.append(argument)
        else:
            values[name] = _listed_values(text)
    records = solo.compare(load_config(target, overrides), values, _StderrNotes(each_trial=True))
    if as_json:
        write_stdout(to_json(records))
    else:
        print_comparison(records, [name for name in values if len(values[name]) > 1] or [*values])
    return 0 if any(record.state == "COMPLETE" for record in records) else 1


def _listed_values(text: str) -> list[Any]:
    """A comma inside brackets or quotes belongs to its value."""
    if any(item.lstrip().startswith(("[", "{", "'", '"')) for item in text.split(",")):
        return list(parse_value(f"[{text}]"))
    return [parse_value(item) for item in text.split(",")]


@stoppable
def replay(place: str, number: str, overrides: list[str]) -> int:
    stored = find_sweep(place)
    before = digest.pick(stored.trials, stored.facts().directions, number)
    if not digest.is_finished(before):
        raise Refused(f"Trial {before.number} has not finished, so there is nothing to compare.")
    line = solo.replay(stored, before.number, _StderrNotes(), overrides)
    after, out = line[-1], Printer.stdout()
    for again in (one for one in line if one.number != before.number):
        if (ancestor := stored.trials.record(again.number)) and _differ(ancestor, again):
            out.line(f"The lineage first differs at trial {again.number}: {_both(ancestor, again)}")
            break
    same = after.number == before.number and not _differ(before, after)
    if same:
        out.line(f"Trial {before.number} gave the same result again: {_result(after)}.", "green")
    elif after.number == before.number:
        out.line(f"Trial {before.number} differs: {_both(before, after)}")
    else:
        out.line(f"Trial {before.number} cannot run, since trial {after.number} did not complete.")
    if after.error:
        to_stderr(after.error)
    return 0 if same else 1


def _differ(before: TrialRecord, after: TrialRecord) -> bool:
    return (before.outcome, before.values) != (after.outcome, after.values)


def _both(before: TrialRecord, after: TrialRecord) -> str:
    return f"{_result(before)} then, {_result(after)} now."


def _result(record: TrialRecord) -> str:
    values = ", ".join(map(repr, record.values or ()))
    return values if record.outcome == "complete" else f"{record.outcome} {values}".strip()
