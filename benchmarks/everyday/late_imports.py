"""No work, but libraries that are imported inside the objective."""


def objective(trial):
    import matplotlib.pyplot  # noqa: F401
    import sklearn.ensemble  # noqa: F401

    return trial.suggest_float("x", 0, 1)
