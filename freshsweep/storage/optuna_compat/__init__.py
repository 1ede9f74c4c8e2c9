"""The one place that uses Optuna's private names, and knows how its versions differ."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BruteForceSampler, GridSampler, PartialFixedSampler
from optuna.storages import BaseStorage, GrpcStorageProxy, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from freshsweep.errors import Refused

TESTED = ("4.5", "4.6", "4.7", "4.8", "4.9", "5.0", "5.1")
_CONSTRAINTS = "constraints"
"""The system attribute for a `constraints_func`'s list. "constraints:NAME" holds a named one."""


def is_tested() -> bool:
    return ".".join(optuna.__version__.split(".")[:2]) in TESTED


def check_optuna() -> None:
    """Refuses an Optuna that lacks what freshsweep relies on. Every run starts with this."""
    if not is_tested():
        from freshsweep.storage.optuna_compat.checks import check_all

        with quiet_optuna():
            check_all()


@contextmanager
def needed_for(purpose: str) -> Iterator[None]:
    """What goes wrong inside is, on an untested Optuna, a reason to install another."""
    try:
        yield
    except Exception as error:
        if is_tested():
            raise
        raise Refused(
            f"freshsweep has not been tested with Optuna {optuna.__version__}, which lacks what it"
            f" needs to {purpose} ({type(error).__name__}: {error}). Upgrade freshsweep, or run:"
            f" pip install 'optuna=={TESTED[-1]}.*'"
        ) from None


@contextmanager
def quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(level, optuna.logging.WARNING))
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


def storage_of(study: optuna.Study) -> BaseStorage:
    return study._storage


def study_id(study: optuna.Study) -> int:
    return study._study_id


def trial_id(trial: optuna.Trial | FrozenTrial) -> int:
    return trial._trial_id


def set_trial_id(trial: FrozenTrial, new_id: int) -> None:
    trial._trial_id = new_id


def database_of(storage: BaseStorage) -> RDBStorage | None:
    inner = storage._backend if isinstance(storage, optuna.storages._CachedStorage) else storage
    return inner if isinstance(inner, RDBStorage) else None


def journal_file(storage: BaseStorage) -> str | None:
    if isinstance(storage, JournalStorage) and isinstance(storage._backend, JournalFileBackend):
        return storage._backend._file_path
    return None


@contextmanager
def journal_locked(storage: Any) -> Iterator[None]:
    """By the lock that the storage of a `journal_file` was given."""
    with needed_for("mend a journal"):
        lock = storage._backend._lock
    lock.acquire()
    try:
        yield
    finally:
        lock.release()


@needed_for("lock a study behind a gRPC proxy")
def proxy_address(storage: BaseStorage) -> str | None:
    return f"{storage._host}:{storage._port}" if isinstance(storage, GrpcStorageProxy) else None


def reconnect(proxy: GrpcStorageProxy) -> None:
    """It ends the calls that hang. gRPC's own reconnection waits for up to two minutes."""
    proxy.close()
    proxy.__setstate__(proxy.__getstate__())


def set_up_study(
    study: optuna.Study, name: str, its_id: int, ways: list[StudyDirection], storage: BaseStorage
) -> None:
    """In place of `Study.__init__`, which reads the storage and makes a sampler."""
    state = {"study_name": name, "_study_id": its_id, "_directions": ways, "_storage": storage}
    study.__setstate__(state | {"_stop_flag": False})


def set_up_trial(trial: optuna.Trial, study: optuna.Study, frozen: FrozenTrial) -> None:
    """In place of `Trial.__init__`, which consults the sampler."""
    trial.study, trial.storage = study, study._storage
    trial._trial_id, trial._cached_frozen_trial = frozen._trial_id, frozen


def redirect_suggestions(
    trials: type[optuna.Trial], to: Callable[[optuna.Trial, str, BaseDistribution], Any]
) -> None:
    """Every `suggest_*` of this class checks its arguments, and then calls `to`."""
    trials._suggest = to  # type: ignore[method-assign, assignment]


def known_of(trial: optuna.Trial) -> FrozenTrial:
    """The trial's own copy, from which it answers `params`, `user_attrs` and the like."""
    return trial._cached_frozen_trial


@contextmanager
def optimizing(study: optuna.Study, through: BaseStorage) -> Iterator[None]:
    """The study is as it is inside `Study.optimize`, and uses another storage."""
    storage = study._storage
    study._storage, study._stop_flag = through, False
    study._thread_local.in_optimize_loop = True
    try:
        yield
    finally:
        study._storage, study._thread_local.in_optimize_loop = storage, False
        forget_trials(study)
        storage.remove_session()


def is_optimizing(study: optuna.Study) -> bool:
    return study._thread_local.in_optimize_loop


def was_stopped(study: optuna.Study) -> bool:
    return study._stop_flag


def forget_trials(study: optuna.Study) -> None:
    """The sampler's next look at the trials goes to the storage."""
    study._thread_local.cached_all_trials = None


def suggest(trial: optuna.Trial, name: str, distribution: BaseDistribution) -> Any:
    return trial._suggest(name, distribution)


def suggest_as_optuna_does(trial: optuna.Trial, name: str, distribution: BaseDistribution) -> Any:
    """For a class whose suggestions are redirected."""
    return optuna.Trial._suggest(trial, name, distribution)


def offer(trial: optuna.Trial, name: str, value: Any) -> None:
    """The suggestion of that name gives this value, unless the user has fixed another."""
    sampler = trial.study.sampler
    if not (isinstance(sampler, PartialFixedSampler) and name in sampler._fixed_params):
        trial._fixed_params = {name: value, **trial._fixed_params}


def system_attrs_of(study: optuna.Study) -> dict[str, Any]:
    return storage_of(study).get_study_system_attrs(study_id(study))


def holds(distribution: BaseDistribution, value: Any) -> bool:
    """Whether a sampler could give this value."""
    try:
        internal = distribution.to_internal_repr(value)
    except (TypeError, ValueError):
        return False
    return bool(distribution._contains(internal))


def own_form(distribution: BaseDistribution, value: Any) -> Any:
    """Of a value that it `holds`, such as 1.0 for 1."""
    return distribution.to_external_repr(distribution.to_internal_repr(value))


def same_point(trial: FrozenTrial) -> dict[str, Any]:
    """The system attributes of a waiting trial that gets this one's parameters, and those that it
    was given and did not live to ask for."""
    attrs = trial.system_attrs
    of_a_grid = {key: attrs[key] for key in ("grid_id", "search_space") if key in attrs}
    return of_a_grid | {"fixed_params": attrs.get("fixed_params", {}) | trial.params}


def violate(trial: optuna.Trial, constraint: str) -> None:
    """Mark the trial as infeasible, as Optuna 5 does. Optuna 4's samplers pass over the mark."""
    trial.storage.set_trial_system_attr(trial._trial_id, f"{_CONSTRAINTS}:{constraint}", 1.0)


def violates(trial: FrozenTrial, constraints: Iterable[str]) -> bool:
    return any(f"{_CONSTRAINTS}:{name}" in trial.system_attrs for name in constraints)


def copy_constraints(source: FrozenTrial, target: FrozenTrial) -> None:
    """In place of its own: GPSampler wants the same names in every complete trial."""
    own = {k: v for k, v in target.system_attrs.items() if k.partition(":")[0] != _CONSTRAINTS}
    given = {k: v for k, v in source.system_attrs.items() if k.partition(":")[0] == _CONSTRAINTS}
    target.system_attrs = own | given


def is_exhaustive(study: optuna.Study) -> bool:
    """Whether its sampler visits each point once."""
    return isinstance(study.sampler, GridSampler | BruteForceSampler)


@contextmanager
def not_stopped_by_sampler(study: optuna.Study) -> Iterator[None]:
    """Around `tell`. An exhaustive sampler stops the study there, though trials may be waiting;
    `sampler_is_spent` says the same."""
    before = study._stop_flag
    try:
        yield
    finally:
        study._stop_flag = before if is_exhaustive(study) else study._stop_flag


def names_to_give(study: optuna.Study) -> set[str]:
    """The parameters that its sampler cannot fill in for an enqueued trial."""
    return set(study.sampler._param_names) if isinstance(study.sampler, GridSampler) else set()


def is_feasible(trial: FrozenTrial) -> bool:
    """Optuna 5's answer, which Optuna 4 has no way to give."""
    attrs = trial.system_attrs
    named = [value for key, value in attrs.items() if key.startswith(f"{_CONSTRAINTS}:")]
    return all(value <= 0 for value in [*(attrs.get(_CONSTRAINTS) or ()), *named])


@needed_for("tell when a GridSampler or a BruteForceSampler has no point left")
def sampler_is_spent(study: optuna.Study, trials: list[FrozenTrial]) -> bool:
    """Asked once more, Optuna's two exhaustive samplers would hand out a duplicate."""
    sampler = study.sampler
    if isinstance(sampler, GridSampler):
        taken = {
            trial.system_attrs["grid_id"]
            for trial in trials
            if "grid_id" in trial.system_attrs
            and sampler._same_search_space(trial.system_attrs["search_space"])
        }
        return len(taken) >= sampler._n_min_trials
    if isinstance(sampler, BruteForceSampler):
        tree = optuna.samplers._brute_force._TreeNode()
        begun = [trial for trial in trials if trial.params and trial.state != TrialState.WAITING]
        sampler._populate_tree(tree, begun, {})
        return tree.count_unexpanded(exclude_running=True) == 0
    return False
