"""Simulated sweeps whose trials have real folders."""

import json
from collections import Counter

from freshsweep.system.trial_files import TrialFiles
from freshsweep.wire.messages import Task
from tests.support.simulation import Job
from tests.support.steered import Steered

UNIT = {"low": 0.0, "high": 1.0}


class WithFolders(Steered):
    """It prepares a trial's folder as a supervisor does. An objective gets it as `trial.dir`."""

    def __init__(self, objective, folder, script=(), **options):
        def in_its_folder(trial):
            trial.dir = TrialFiles(folder, trial.number).folder
            return objective(trial)

        super().__init__(in_its_folder, folder, script, **options)

    def send(self, supervisor, order):
        if isinstance(order, Task):
            files = TrialFiles(self.folder, order.key[0])
            files.open_log(order.key[1]).close()
            if descent := order.descent:
                parent = None if descent.source is None else TrialFiles(self.folder, descent.source)
                list(files.starting_from(parent))
        super().send(supervisor, order)

    def sweep_with(self, *work, **keys):
        """A journal is quicker to create than a database."""
        self.folder.mkdir(exist_ok=True)
        return super().sweep_with(*work, **{"storage": f"journal:{self.folder}/log"} | keys)


def trained(trial, value=None, seconds=1.0):
    """Adds the trial's number to the list in its checkpoint. Its value is `x` unless given, and
    improves a little with each segment."""
    line = [*line_in(trial.dir), trial.number]
    (trial.dir / "line.json").write_text(json.dumps(line))
    return Job((trial.params["x"] if value is None else value) - len(line) / 1000, seconds=seconds)


def line_in(folder):
    file = folder / "line.json"
    return json.loads(file.read_text()) if file.exists() else []


def with_files(folder):
    """The trials that have more than a log."""
    found = (path.relative_to(folder / "trials").parts for path in folder.glob("trials/*/*"))
    return sorted({int(number) for number, name in found if name != "log.txt"})


def assert_whole(records, size, generations):
    places = Counter((r.member, r.generation) for r in records if r.outcome != "skipped")
    assert places == Counter((m, g) for m in range(size) for g in range(generations))


def assert_descent(records, folder):
    """Every trial that still has a checkpoint has trained once, on top of its parent's."""
    for record in (one for one in records if one.outcome == "complete"):
        line, number = [], record.number
        while number is not None:
            line, number = [number, *line], records[number].parent
        assert line_in(TrialFiles(folder, record.number).folder) in (line, []), record.number
