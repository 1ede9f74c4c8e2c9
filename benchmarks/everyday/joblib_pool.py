"""Next to no work, in a pool of new interpreters."""

from sklearn import datasets, model_selection, svm

FEATURES, LABELS = datasets.load_iris(return_X_y=True)


def objective(trial):
    model = svm.SVC(C=trial.suggest_float("c", 0.1, 10, log=True))
    return model_selection.cross_val_score(model, FEATURES, LABELS, cv=3, n_jobs=2).mean()
