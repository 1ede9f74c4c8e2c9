"""The objective of tests/support/workers.py: it runs the cases that its trial names."""

import importlib
import os
import sys

import cloudpickle
import optuna

for _name in os.environ["CASE_MODULES"].split():
    importlib.import_module(_name)

if os.environ.get("CASE_HAZARD"):  # Each worker then imports this, and takes its own baseline.
    SHARED = os.pipe()

_SHIPPED = """
HISTORY = []

class Objective:
    def __init__(self):
        self.calls, self.best = 0, (lambda kept: lambda: kept)([])

    def __call__(self, trial):
        import any_case

        cases = trial.user_attrs["cases"]
        if cases == ["globals"]:
            HISTORY.append(1)
        elif cases == ["closure"]:
            self.best().append(1)
        elif cases == ["instance"]:
            self.calls += 1
        else:
            return any_case.run(cases)
        return 0.0
"""


def __getattr__(name):
    """As after `optimize`, no module holds the objective, and its globals belong to none."""
    if name != "objective":
        raise AttributeError(name)
    script = {"__name__": "__main__"}
    exec(_SHIPPED, script)
    return cloudpickle.loads(cloudpickle.dumps(script["Objective"]()))


def run(cases):
    for case in cases:
        module, _, name = case.partition(".")
        value = getattr(sys.modules[module], name)(optuna.trial.FixedTrial({"lr": 1e-3}))
    return value


def auditor():
    frame = sys._getframe()
    while "program" not in frame.f_locals:
        frame = frame.f_back
    return frame.f_locals["program"].auditor
