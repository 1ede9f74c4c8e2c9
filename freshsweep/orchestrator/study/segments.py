"""Giving a trial its place in a population, and reading from that what it starts from."""

from collections.abc import Sequence

from optuna.trial import FrozenTrial

from freshsweep.storage.format import SEGMENT, Segment, has_left_files, segment_of
from freshsweep.storage.mirror import Mirror
from freshsweep.storage.optuna_compat import trial_id
from freshsweep.wire.messages import Descent


def create_trial(mirror: Mirror, template: FrozenTrial, segment: Segment | None) -> int:
    """Gives its number. It has its place from its first moment in the database."""
    expected = len(mirror.trials)
    if segment:
        template.system_attrs[SEGMENT] = segment.stored(expected)
    number = mirror.get_trial(mirror.create_new_trial(mirror.held.study_id, template)).number
    if segment and number != expected and not template.state.is_finished():
        place(mirror, number, segment)  # Another program has added trials.
    return number


def place(mirror: Mirror, number: int, segment: Segment) -> None:
    mirror.set_trial_system_attr(trial_id(mirror.trials[number]), SEGMENT, segment.stored(number))


def descent_of(trials: Sequence[FrozenTrial], number: int) -> Descent | None:
    """None outside a population."""
    if (segment := segment_of(trials[number])) is None:
        return None
    if segment.parent is None:
        return Descent(generation=segment.generation)
    parent = trials[segment.parent]
    numbers = {name: value for name, value in parent.params.items() if type(value) in (int, float)}
    return Descent(parent.number, has_left_files(parent), numbers, segment.generation)
