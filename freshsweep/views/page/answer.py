"""The top of the report: the best trials, and what to copy in order to train one again."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from freshsweep.config.spelling import as_text
from freshsweep.model import standings
from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import Sweep
from freshsweep.system.trial_files import TrialFiles
from freshsweep.views import digest, gauges
from freshsweep.views.export import plain
from freshsweep.views.page.plots import Table
from freshsweep.views.text import (
    counted,
    first_line,
    format_duration,
    format_params,
    format_trials,
    format_value,
    shorten,
)

MOST_FRONT_ROWS = 200


@dataclass(frozen=True)
class ExactParameter:
    """The name and the value as JSON, and the two as one word of a shell."""

    name: str
    value: str
    argument: str


def facts_of(record: TrialRecord) -> list[str]:
    # The peak of a trial that was cut short says only how far it got.
    is_whole = record.outcome in ("complete", "pruned")
    facts = [(gauges.need_in_words if is_whole else gauges.one_peak)(record.memory)]
    if record.duration_s is not None:
        facts.append(format_duration(record.duration_s))
    if record.seed is not None:
        facts.append(f"seed {record.seed}")
    return list(filter(None, facts))


def tie_in_words(sweep: Sweep, best: TrialRecord) -> str:
    loss = standings.losses(best, sweep.directions)
    equal = (r.number for r in sweep.records if standings.losses(r, sweep.directions) == loss)
    if not (others := [number for number in equal if number != best.number]):
        return ""
    return f"{format_trials(others, 5).capitalize()} reached the same value; the earliest counts."


def front_table(sweep: Sweep, front: list[TrialRecord]) -> Table:
    ways = enumerate(sweep.directions)
    names = [f"{digest.objective_name(sweep, index)} ({way})" for index, way in ways]
    rows = [
        [str(record.number), *map(format_value, record.values or ()), format_params(record.params)]
        for record in front[:MOST_FRONT_ROWS]
    ]
    caption = f"{counted(len(front), 'trial')} that no other beats in every objective"
    if len(front) > len(rows):
        caption += f"; the first {len(rows)} are listed"
    return Table(["trial", *names, "parameters"], rows, caption)


def latest_reasons(sweep: Sweep) -> dict[str, str]:
    """By outcome, for those that are no failures."""
    ended = (record for record in sweep.records if record.error and not digest.has_failed(record))
    return {digest.outcome_label(r): shorten(first_line(r.error), 300) for r in ended}


def exact_parameters(record: TrialRecord) -> list[ExactParameter]:
    """The arguments are those of the placeholder `{values}`."""
    return [
        ExactParameter(
            _literal(name),
            _literal(value),
            shell_word(f"--{plain(name)}={as_text(plain(value, strict=False))}"),
        )
        for name, value in record.params.items()
    ]


def to_copy(sweep: Sweep, record: TrialRecord) -> dict[str, str]:
    """By label. The page's script puts the same together for the other trials.

    The parameters of a trial that continues another would not train it again.
    """
    exact, texts = exact_parameters(record), {}
    if record.parent is not None:
        if command := _command(sweep, "best"):
            texts["schedule"] = f"{command} --format json"
    elif exact:
        texts["JSON"] = "{" + ", ".join(f"{one.name}: {one.value}" for one in exact) + "}"
        texts["arguments"] = " ".join(one.argument for one in exact)
    if folder := folder_of(sweep, record):
        texts["folder"] = shell_word(str(folder))
    if (command := replay_command(sweep)) and can_replay(record):
        texts["replay"] = f"{command} {record.number}"
    return texts


def folder_of(sweep: Sweep, record: TrialRecord) -> Path | None:
    if sweep.dir is None or record.log is None:
        return None
    return TrialFiles(sweep.dir.absolute(), record.number).folder


def replay_command(sweep: Sweep) -> str | None:
    """Without the trial's number."""
    return _command(sweep, "replay")


def _command(sweep: Sweep, name: str) -> str | None:
    """No other process can read a study that is in memory."""
    if sweep.dir is None or sweep.storage is None:
        return None
    return f"freshsweep {name} {shell_word(str(sweep.dir.absolute()))}"


def can_replay(record: TrialRecord) -> bool:
    return record.seed is not None and digest.has_run(record)


def shell_word(text: str) -> str:
    """What a page cannot show is escaped inside $'...', which bash and zsh read back."""
    if text.isprintable():
        return shlex.quote(text)
    data = text.encode(errors="surrogateescape")
    return "$'" + "".join(map(_in_shell_escapes, data)) + "'"


def _in_shell_escapes(byte: int) -> str:
    return chr(byte) if 32 <= byte < 127 and chr(byte) not in "\\'!" else f"\\x{byte:02x}"


def _literal(value: object) -> str:
    text = json.dumps(plain(value), ensure_ascii=False)
    return text if text.isprintable() else json.dumps(plain(value))
