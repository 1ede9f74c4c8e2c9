"""No work, but an import that starts a thread, which no fork can take along."""

import threading

import matplotlib.pyplot  # noqa: F401
import sklearn.ensemble  # noqa: F401

threading.Thread(target=threading.Event().wait, daemon=True).start()


def objective(trial):
    return trial.suggest_float("x", 0, 1)
