"""The workloads as Optuna objectives."""

import workloads


def empty(trial):
    return trial.suggest_float("x", 0, 1)


def chatty(trial):
    """10 parameters and 10 reports, and no work."""
    total = sum(trial.suggest_float(f"x{index}", 0, 1) for index in range(10))
    for step in range(10):
        trial.report(-trial.number - step, step)  # Always the best so far, so never pruned.
        assert not trial.should_prune()
    return total


def trivial(trial):
    return workloads.trivial(trial.suggest_float("lr", 1e-4, 1e-2, log=True))


def cnn(trial):
    return workloads.cnn(trial.suggest_float("lr", 1e-4, 1e-2, log=True))
