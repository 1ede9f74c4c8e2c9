"""`status` and `show` read a part of a study, and print what they would print from all of it."""

import math
import random
import shutil
import uuid
from dataclasses import replace
from pathlib import Path

import optuna
import pytest
import sqlalchemy
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.study import StudyDirection
from optuna.trial import TrialState

from freshsweep import Refused
from freshsweep.model.sweep import TrialOutline
from freshsweep.storage import backends, optuna_compat, trial_sources
from freshsweep.storage.format import KEY, SEGMENT, Header, Segment, TrialEntry
from freshsweep.storage.lookup import StoredSweep, find_sweep
from freshsweep.views import digest
from freshsweep.views.terminal.show import print_trial
from freshsweep.views.terminal.status import print_status
from tests.support.sample_sweeps import training_sweep

SPACE = {"x": FloatDistribution(0, 1), "kind": CategoricalDistribution(["a", None, 3])}
CONSTRAINTS = [{"constraints": [0, 2.0]}, {"constraints:size": 1}, {"constraints:size": -1}]
CONSTRAINTS += [{"constraints": None}, {"constraints_of_mine": 1}, {}]
STUDIES = {
    "minimize, with ties": (["minimize"], [0.5, 0.25, 1.0]),
    "maximize, with ties": (["maximize"], [0.5, -0.25, 1.0]),
    "two objectives": (["maximize", "minimize"], [-math.inf, math.inf, *range(30)]),
}


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def url(request, tmp_path_factory):
    """Every test's studies share one database."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database()
    return f"sqlite:///{tmp_path_factory.mktemp('quick')}/study.db"


def trials(count, objectives, values):
    """Ours and plain Optuna's, in every state."""
    rng = random.Random(count)
    for record in training_sweep(count).records:
        state, attrs = TrialState[record.state], dict(rng.choice(CONSTRAINTS))
        if record.number % 6 == 5:
            state = list(TrialState)[record.number // 6 % len(TrialState)]
        if record.number % 5 != 4:
            attrs[KEY] = TrialEntry(sweep_seed=0, **dict(record)).stored()
        if record.number % 3 == 1:
            attrs[SEGMENT] = Segment(member=0, generation=record.number // 3).stored(record.number)
        has_values = state == TrialState.COMPLETE or (state == TrialState.PRUNED and attrs)
        yield optuna.create_trial(
            state=state,
            values=[rng.choice(values) for _ in range(objectives)] if has_values else None,
            params={"x": rng.random(), "kind": rng.choice(SPACE["kind"].choices)},
            distributions=SPACE,
            user_attrs={"note": [record.number], "freshsweep.outcome": "x"},
            system_attrs=attrs,
        )


def stored_sweep(url, directions, made):
    """Another study's trials lie between its own."""
    storage, name = backends.open_storage(url, create=True), uuid.uuid4().hex
    ways = [StudyDirection[way.upper()] for way in directions]
    other, ours = (storage.create_new_study(ways, each) for each in (f"{name}-other", name))
    storage.set_study_system_attr(ours, KEY, Header(seed=0, target=50).model_dump_json())
    for index, trial in enumerate(made):
        if index % 8 == 0:
            unbeatable = [-math.inf if way == "minimize" else math.inf for way in directions]
            storage.create_new_trial(other, optuna.create_trial(values=unbeatable))
        storage.create_new_trial(ours, trial)
    return StoredSweep(optuna.load_study(study_name=name, storage=storage), Path("/sweep"), url)


def picked(source, directions, name):
    try:
        return digest.pick(source, directions, name)
    except Refused as error:
        return str(error)


def assert_agreement(stored, capsys):
    def printed(view, *arguments):
        view(*arguments)
        return capsys.readouterr().out

    whole, outline = stored.read(), stored.outline()
    fields = [[getattr(r, name) for name in TrialOutline._fields] for r in whole.records]
    assert [list(one._replace(findings=list(one.findings))) for one in outline.records] == fields
    for alive in (False, True):
        quick, slow = (replace(sweep, driver_alive=alive) for sweep in (outline, whole))
        assert printed(print_status, quick) == printed(print_status, slow)
    source, loaded = stored.trials, trial_sources.LoadedSource(stored.study, stored.url)
    for name in ("best", "last", str(len(whole.records)), "99999999999"):
        assert picked(source, whole.directions, name) == picked(loaded, whole.directions, name)
    for record in whole.records[::8]:
        alone = digest.pick(source, whole.directions, str(record.number))
        assert alone == record
        assert printed(print_trial, stored.facts(), alone) == printed(print_trial, whole, record)


@pytest.mark.parametrize(("directions", "values"), STUDIES.values(), ids=STUDIES)
def test_the_quick_way_agrees_with_the_whole_load(url, directions, values, capsys, monkeypatch):
    monkeypatch.setattr(trial_sources, "LEADERS", 3)
    assert_agreement(stored_sweep(url, directions, trials(31, len(directions), values)), capsys)


@pytest.mark.parametrize(
    ("violations", "best"),
    [
        ([1, 1, 1, 1, 0, 0], 4),
        ([1, 1], "There is no best trial: every complete trial violates a constraint."),
        ([], "There is no best trial: none has completed."),
    ],
)
def test_the_best_when_the_leaders_are_infeasible(url, violations, best, capsys, monkeypatch):
    monkeypatch.setattr(trial_sources, "LEADERS", 3)
    made = [
        optuna.create_trial(value=value, system_attrs={"constraints": [violation]})
        for value, violation in enumerate(violations)
    ]
    stored = stored_sweep(url, ["minimize"], made)
    found = picked(stored.trials, ["minimize"], "best")
    assert getattr(found, "number", found) == best
    assert_agreement(stored, capsys)


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
@pytest.mark.parametrize("values", [[-1e300, -math.inf, -math.inf], [math.inf, 3, 3]])
def test_infinite_values_take_their_place(url, direction, sign, values, monkeypatch):
    monkeypatch.setattr(trial_sources, "LEADERS", 1)
    made = [optuna.create_trial(value=sign * value) for value in values]
    assert picked(stored_sweep(url, [direction], made).trials, [direction], "best").number == 1


def test_the_stored_format_1(tmp_path, capsys):
    shutil.copytree(Path(__file__).parents[1] / "stored/format-1", tmp_path / "sweep")
    assert_agreement(find_sweep(tmp_path / "sweep"), capsys)


@pytest.mark.parametrize("kind", ["journal", "untested Optuna"])
def test_other_storages_and_optunas_are_loaded_whole(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(optuna_compat, "is_tested", lambda: kind == "journal")
    url = f"journal:{tmp_path}/study" if kind == "journal" else f"sqlite:///{tmp_path}/study"
    stored = stored_sweep(url, ["minimize"], [optuna.create_trial(value=v) for v in (2, 1)])
    assert stored.outline().records == stored.read().records
    assert picked(stored.trials, ["minimize"], "best").number == 1
    assert picked(stored.trials, ["minimize"], "2").endswith("trials are 0 to 1.")


def test_the_work_of_showing_a_trial_does_not_grow_with_the_study(tmp_path):
    def steps_of_sqlite(count):
        url, steps = f"sqlite:///{tmp_path}/{count}.db", []
        stored = stored_sweep(url, ["minimize"], [])
        study = optuna_compat.study_id(stored.study)
        engine = optuna_compat.database_of(optuna_compat.storage_of(stored.study)).engine
        with engine.begin() as connection:
            insert = "INSERT INTO trials (number, study_id, state) VALUES (?, ?, 'WAITING')"
            connection.exec_driver_sql(insert, [(number, study) for number in range(count)])

        @sqlalchemy.event.listens_for(engine, "checkout")
        def count_steps(connection, *_):
            connection.set_progress_handler(lambda: steps.append(1), 1)

        record = digest.pick(stored.trials, stored.facts().directions, str(count - 1))
        assert record.number == count - 1
        return len(steps)

    assert steps_of_sqlite(2000) == steps_of_sqlite(20)
