"""A supervisor's news, with the driver's paths in place of the node's."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from freshsweep.model.record import Finding
from freshsweep.wire.attempt_result import Result
from freshsweep.wire.messages import Down, Ended, Event, Imported, Note
from freshsweep.workers.files.trial_folders import TrialFolders

Back = Callable[[str], str]


def homeward(event: Event, folders: TrialFolders) -> Event:
    moved = folders.relocation(event.key if isinstance(event, Ended) else None)
    if not (moved.places or moved.mirror):
        return event
    back = moved.back
    match event:
        case Ended():
            return replace(event, result=_result(event.result, back))
        case Imported():
            code = {back(path): digest for path, digest in event.code.items()}
            warnings = tuple(map(back, event.warnings))
            hazards = tuple(_findings(event.hazards, back))
            return replace(event, code=code, warnings=warnings, hazards=hazards)
        case Down():
            return replace(event, reason=back(event.reason))
        case Note():
            return replace(event, text=back(event.text))
    return event


def _result(result: Result, back: Back) -> Result:
    if failure := result.failure:
        texts = {name: back(getattr(failure, name)) for name in ("message", "traceback", "origin")}
        result = replace(result, failure=replace(failure, **texts))  # type: ignore[arg-type]
    result = replace(result, files=frozenset(map(back, result.files)))
    return result.measuring(findings=_findings(result.measured.findings, back))


def _findings(findings: Iterable[Finding], back: Back) -> list[Finding]:
    return [
        one.model_copy(update={name: back(text) for name, text in one if isinstance(text, str)})
        for one in findings
    ]
