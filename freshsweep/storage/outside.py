"""The record of a trial of ours that somebody else finished, such as optuna-dashboard."""

from freshsweep.model.record import Outcome, TrialRecord

OUTCOMES: dict[str, Outcome] = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "error"}
_STATES = {
    "complete": "COMPLETE",
    "pruned": "PRUNED",
    "oom": "PRUNED",
    "skipped": "PRUNED",
    "stopped": "PRUNED",
}


def state_of(outcome: Outcome) -> str:
    return _STATES.get(outcome, "FAIL")


def outcome_in(state: str, stored: Outcome | None) -> Outcome | None:
    """A finished trial cannot be written to, so its entry may not know how it ended."""
    return stored if stored and state_of(stored) == state else OUTCOMES.get(state)


def as_it_ended(record: TrialRecord) -> TrialRecord:
    if (outcome := outcome_in(record.state, record.outcome)) == record.outcome:
        return record
    history = [attempt.closed() for attempt in record.history]
    error = "Stopped: The trial was set to FAIL from outside." if outcome == "error" else None
    return record.model_copy(update={"outcome": outcome, "error": error, "history": history})
