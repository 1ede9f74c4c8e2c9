"""`optimize`, `isolated` and `run`."""

import functools
import inspect
import math
import os
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.trial import FrozenTrial

from freshsweep.config import Config, load_config, make_settings, with_overrides
from freshsweep.config.mistakes import refusing
from freshsweep.errors import ConfigError, Interrupted
from freshsweep.orchestrator import launch
from freshsweep.orchestrator.goal import Goal
from freshsweep.orchestrator.opening import open_config
from freshsweep.orchestrator.pool.ray.client import RayPool
from freshsweep.orchestrator.pool.threads import with_callers_threads
from freshsweep.trials.function.importing import refuse_if_importing
from freshsweep.views.terminal.live import LiveDisplay


def optimize(
    study: optuna.Study,
    objective: Callable[[optuna.Trial], Any] | None = None,
    n_trials: int | None = None,
    timeout: float | None = None,
    n_jobs: int = 1,
    catch: Iterable[type[Exception]] | type[Exception] = (),
    callbacks: Iterable[Callable[[optuna.Study, FrozenTrial], None]] | None = None,
    gc_after_trial: bool = False,
    show_progress_bar: bool | None = None,
    *,
    func: Callable[[optuna.Trial], Any] | None = None,
    inherit: bool = True,
    **settings: Any,
) -> None:
    """`study.optimize(objective, ...)`, with each trial in a worker process.

    The arguments mean what they mean in Optuna, and `func` is its name for `objective`.
    `gc_after_trial` changes nothing, since garbage is always collected. `settings` are the run
    keys, such as `isolation="audited"` or `trial_timeout="10m"`. A notebook gets a progress bar
    unless `show_progress_bar` is false.

    Trials start as forks of this program where that is safe. With `inherit=False` they never do.
    """
    if not isinstance(study, optuna.Study):
        raise TypeError(f"The first argument must be an optuna.Study, not {type(study).__name__}.")
    function = func if objective is None else objective
    if function is None:
        raise TypeError("optimize() needs an objective.")
    if n_jobs < 1 and n_jobs != -1:
        raise ConfigError(f"n_jobs is {n_jobs}; give 1 or more, or -1 for all that fit.")
    # One at a time, unless the caller asks for trials to share a GPU.
    several = n_jobs == -1 or (n_jobs == 1 and settings.get("per_gpu", 1) != 1)
    settings.setdefault("parallel", "auto" if several else n_jobs)
    checked = with_callers_threads(make_settings(**settings, timeout=timeout))
    refusing(lambda: checked.check_objectives(len(study.directions)))
    goal = Goal(
        trials=math.inf if n_trials is None else max(0, n_trials),
        timeout=checked.timeout,
        halt_after=checked.halt_after,
        catch=tuple(catch) if isinstance(catch, Iterable) else (catch,),
        caught_errors_halt="halt_after" in settings,
        callbacks=list(callbacks or ()),
    )
    refuse_if_importing()
    with _signals_as_usual(), LiveDisplay(show_progress_bar, _optuna_is_chatty()) as display:
        launch.run_function(study, function, checked, goal, display, inherit=inherit)


@contextmanager
def isolated(*, inherit: bool = True, **settings: Any) -> Iterator[None]:
    """Inside it, `optuna.Study.optimize` is `freshsweep.optimize` with these run keys.

    It is for a library that calls the method itself, as `Trainer.hyperparameter_search` does.
    """
    make_settings(**settings)
    caller, before, was_called = os.getpid(), optuna.Study.optimize, False

    @functools.wraps(before)
    def isolating(study: optuna.Study, *args: Any, **kwargs: Any) -> None:
        nonlocal was_called
        if os.getpid() != caller:  # A trial may tune something with a study of its own.
            return before(study, *args, **kwargs)
        was_called = True
        given = inspect.signature(before).bind(study, *args, **kwargs).arguments
        given = {name: value for name, value in list(given.items())[1:] if value is not None}
        return optimize(study, **settings | given, inherit=inherit)

    optuna.Study.optimize = isolating  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        optuna.Study.optimize = before  # type: ignore[method-assign]
    if not was_called:
        message = (
            "Nothing called Study.optimize inside freshsweep.isolated(), so no trial was isolated."
        )
        warnings.warn(message, stacklevel=3)


def run(config: Config | str | os.PathLike[str], **overrides: Any) -> optuna.Study:
    """What `freshsweep run` does: start, resume or extend a sweep, up to `trials` in all."""
    if isinstance(config, Config):
        config = with_overrides(config, **overrides)
    else:
        config = load_config(os.fspath(config), **overrides)
    refuse_if_importing()
    config = with_callers_threads(config)
    pool = RayPool(config, config.folder)
    display = LiveDisplay(trial_lines=_optuna_is_chatty())
    with _signals_as_usual(), display, open_config(config, display) as held:
        launch.run_config(held, config, pool)
    return held.study


def _optuna_is_chatty() -> bool:
    return optuna.logging.get_verbosity() <= optuna.logging.INFO


@contextmanager
def _signals_as_usual() -> Iterator[None]:
    """Once the sweep has stopped in good order, its caller meets the signal as any program does."""
    try:
        yield
    except Interrupted as stop:
        if stop.exit_status == 128 + signal.SIGTERM:
            raise SystemExit(stop.exit_status) from None
        raise KeyboardInterrupt from None
