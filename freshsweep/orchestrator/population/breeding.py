"""A run's dealings with its population: what is refused, enrolled and proposed."""

from optuna.trial import FrozenTrial, TrialState

from freshsweep.config import Population
from freshsweep.errors import ConfigError, Refused
from freshsweep.model.paths import SweepPaths
from freshsweep.orchestrator.control import enqueuing
from freshsweep.orchestrator.population.population_state import PopulationState
from freshsweep.orchestrator.population.selection import Selection
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.study import segments
from freshsweep.orchestrator.study.resume import NEW_STUDY
from freshsweep.storage import lookup, optuna_compat
from freshsweep.storage.format import KEY, RETRY_OF, SEGMENT, Segment, segment_of
from freshsweep.system.trial_files import TrialFiles


def check_population(run: Run, keys: Population | None) -> None:
    """Before the run changes anything."""
    members = [one.member for one in map(segment_of, run.mirror.trials) if one]
    size = max((member + 1 for member in members if member is not None), default=0)
    if size > (keys.size if keys else 0):
        now = f"population.size is {keys.size}" if keys else "the key population is not set"
        raise ConfigError(f"This study holds a population of {size}, and {now}. {NEW_STUDY}")
    if keys and optuna_compat.is_exhaustive(run.study):
        raise ConfigError(
            f"population: {type(run.study.sampler).__name__} takes no trial that it has not"
            " chosen. Use another sampler, and enqueue the members that you want."
        )


class Breeding:
    """Its length is the number of segments that have no trial yet."""

    def __init__(self, run: Run, keys: Population) -> None:
        self._run, self._trials = run, run.mirror.trials
        self._state = PopulationState(self._trials, keys.size, lookup.directions_of(run.study)[0])
        self._selection = Selection(keys, self._state, run.seed, self._has_files)
        self._next: Segment | None = None
        self._is_decided = False

    def __len__(self) -> int:
        return self._current().left()

    def in_line(self) -> int:
        """How many members are between two segments."""
        return len(self._current().in_line())

    def needed(self) -> set[int]:
        """The finished trials whose files must stay."""
        return self._current().needed()

    def next(self) -> Segment | None:
        """None while all members run, wait, or are done."""
        selection = self._current()
        if not self._is_decided:
            self._next, self._is_decided = selection.next(), True
        return self._next

    def vacancies(self) -> int:
        """The members that have no first trial, nor an enqueued one to take."""
        return len(self._unfounded()) - len(self._enqueued())

    def begin(self) -> None:
        """Enqueued trials become members, as far as there is room."""
        self._check_checkpoints()
        members, enqueued = self._unfounded(), self._enqueued()
        for member, trial in zip(members, enqueued, strict=False):
            segments.place(self._run.mirror, trial.number, Segment(member, 0))
        if members and enqueued:
            self._state.read_anew()
            self._is_decided = False
        if others := enqueued[len(members) :]:
            self._run.note(
                f"The population is full, so {len(others):,} enqueued trial(s) run outside it,"
                " once and from an empty folder. Raise population.size to make room for members."
            )

    def retry_failures(self) -> None:
        """As the sweep halts. The fault is hardly the members' own, and the best have met it
        first: once it is mended, they must not be replaced by those that had not run yet."""
        self._current()
        latest = (self._state.latest.get(member) for member in self._state.idle_members())
        failed = [n for n in latest if n is not None and self._trials[n].state == TrialState.FAIL]
        if numbers := [n for n in failed if not enqueuing.lacks_its_parent(self._run, n)]:
            enqueuing.retry(self._run, f"halt {len(self._trials)}", numbers)
            self._run.note(f"The next run retries the failed segments of {len(numbers)} member(s).")

    def _current(self) -> Selection:
        self._is_decided &= not self._state.refresh()
        return self._selection

    def _has_files(self, number: int) -> bool:
        return TrialFiles(self._run.folder, number).has_files()

    def _check_checkpoints(self) -> None:
        wanted = self.needed() & self._state.saved
        goes_on = len(self) or self._state.unfinished
        if wanted and goes_on and not any(map(self._has_files, wanted)):
            raise Refused(
                f"The population's checkpoints are not in {SweepPaths(self._run.folder).trials}."
                " Set dir to the folder in which it ran, or start anew under another name."
            )

    def _unfounded(self) -> list[int]:
        return [m for m in self._current().in_line() if self._state.reached[m] == 0]

    def _enqueued(self) -> list[FrozenTrial]:
        waiting = (self._trials[number] for number in sorted(self._run.mirror.waiting))
        return [one for one in waiting if not one.system_attrs.keys() & {KEY, RETRY_OF, SEGMENT}]
