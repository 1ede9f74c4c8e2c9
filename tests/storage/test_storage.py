"""The mirror, the locks, and studies that earlier releases stored."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import optuna
import pytest

import freshsweep
from freshsweep.storage import backends
from freshsweep.storage.format import KEY, Header
from freshsweep.storage.held import HeldStudy
from freshsweep.storage.locking.locks import lock_for
from freshsweep.storage.lookup import find_sweep
from freshsweep.storage.mirror import Mirror
from freshsweep.storage.notices import requests
from freshsweep.storage.notices.confirmations import kept_confirmation
from freshsweep.views.export import to_json

FORMAT_1 = Path(__file__).parents[1] / "stored" / "format-1"
FORMAT_2 = FORMAT_1.with_name("format-2")


@pytest.fixture
def mirrored(storage):
    study = optuna.create_study(
        study_name="a", storage=storage, sampler=optuna.samplers.TPESampler(seed=0)
    )
    lock = lock_for(storage, "a")
    assert lock.acquire()
    study._storage = Mirror(HeldStudy(study._storage, "a", lock, pytest.fail))
    yield study
    lock.release()


def objective(trial):
    x = trial.suggest_float("x", -1, 1) + trial.suggest_int("n", 1, 64, log=True)
    trial.suggest_categorical("c", [None, "a'; --", 2.5])
    for step, value in enumerate([x, float("inf"), x / 2]):
        trial.report(value, step)
    trial.set_user_attr("note", "first")
    trial.set_user_attr("note", {"list": [1, "é"]})
    if trial.number % 4 == 1:
        raise optuna.TrialPruned
    return {2: float("nan"), 3: -float("inf")}.get(trial.number, x)


def essence(study):
    names = (
        "number",
        "state",
        "params",
        "distributions",
        "values",
        "intermediate_values",
        "user_attrs",
    )
    return [[getattr(trial, name) for name in names] for trial in study.trials]


@pytest.mark.parametrize(
    ("storage", "either_optuna"),
    [
        *(
            (kind, "tested")
            for kind in ("sqlite", "journal", "postgres", "mysql", "grpc", "memory")
        ),
        *((kind, "untested") for kind in ("sqlite", "postgres", "other")),
    ],
    indirect=True,
)
def test_the_database_ends_up_as_optuna_would_have_written_it(either_optuna, storage, mirrored):
    plain = optuna.create_study(
        study_name="b", storage=storage, sampler=optuna.samplers.TPESampler(seed=0)
    )
    for study in (mirrored, plain):
        study.enqueue_trial({"x": 0.5}, user_attrs={"why": 1})
        study.set_user_attr("title", "t")
        study.optimize(objective, n_trials=13)
    mirrored._storage.flush()
    stored = optuna.load_study(study_name="a", storage=storage)
    assert essence(stored) == essence(mirrored) == essence(plain)
    assert stored.user_attrs == {"title": "t"}
    for ours, theirs in zip(mirrored.trials, stored.trials, strict=True):
        assert abs((ours.datetime_complete - theirs.datetime_complete).total_seconds()) < 600


def test_a_trial_that_another_program_enqueues_is_taken_up(storage, mirrored):
    optuna.load_study(study_name="a", storage=storage).enqueue_trial({"x": 0.25})
    mirrored.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=2)
    assert [trial.number for trial in mirrored.trials] == [0, 1]
    assert mirrored.trials[0].value == 0.25


def test_a_write_that_is_repeated_after_an_outage_does_no_harm(either_optuna, storage, mirrored):
    mirror, trial = mirrored._storage, mirrored.ask()
    begun = mirror.trials[0]
    objective(trial)
    for _ in range(2):
        mirror.held.writer.save([(begun, mirror.trials[0])])
    assert essence(optuna.load_study(study_name="a", storage=storage)) == essence(mirrored)


def test_a_study_has_one_holder_at_a_time(cli, storage):
    for name in "ab":
        optuna.create_study(study_name=name, storage=storage)
    first, second, other = (lock_for(storage, name) for name in "aab")
    assert not second.is_taken()
    assert first.acquire() and other.acquire()
    assert second.is_taken() and not second.acquire() and first.confirm()
    first.release()
    cli.until(second.acquire)  # PostgreSQL lets go once it has noticed the closed connection.
    second.release()
    other.release()


def test_a_driver_that_has_lost_its_lock_stops_writing(either_optuna, postgres):
    storage = backends.open_storage(postgres.new_database(), create=True)
    study = optuna.create_study(study_name="a", storage=storage)
    lock = lock_for(storage, "a")
    assert lock.acquire()
    held = HeldStudy(storage, "a", lock, lambda cause: None)
    pid = lock.connection.connection.dbapi_connection.info.backend_pid
    with storage.engine.connect() as connection:
        connection.exec_driver_sql(f"SELECT pg_terminate_backend({pid}, 5000)")
    successor = Header(seed=0, driver=held.driver.model_copy(update={"started": 9e9}))
    storage.set_study_system_attr(study._study_id, KEY, successor.model_dump_json())
    with pytest.raises(freshsweep.Halted, match="lost its lock"):
        Mirror(held).create_new_trial(study._study_id)
    assert study.trials == []


@pytest.mark.parametrize("storage", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("key", "value", "said"),
    [("k", "x" * (17 << 20), "the limit is"), ("k" * 600, 1, "at most 512"), ("a\0b", 1, "NUL")],
    ids=["large", "long", "nul"],
)
def test_an_attribute_past_the_limits_is_refused_at_once(mirrored, key, value, said):
    with pytest.raises(ValueError, match=said):
        mirrored.ask().set_user_attr(key, value)


@pytest.fixture
def format_1(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "sweep")


def within(old, new):
    """A later release may add fields."""
    if isinstance(old, dict):
        return all(within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def test_a_study_of_format_1_opens_whole(format_1):
    stored = find_sweep(format_1)
    expected = json.loads((FORMAT_1 / "export.json").read_text())
    assert within(expected, json.loads(to_json(stored.read().records)))
    assert freshsweep.Config.restore(stored.header.config).trials == stored.header.target


def move_here(folder):
    with closing(sqlite3.connect(folder / "study.db")) as database, database:
        moved = "UPDATE study_system_attributes SET value_json = replace(value_json, ?, ?)"
        database.execute(moved, ["/tmp/project", str(folder)])


def test_a_study_of_format_1_resumes_and_changes_are_said(cli, format_1):
    move_here(format_1)
    with open(format_1 / "train.py", "a") as file:
        file.write("# A remark.\n")
    said = cli.ok("run", format_1 / "sweep.yaml", "space.lr.high=0.5", "trials=7").stderr
    assert 'range of "lr"' in said and "code has changed" in said
    assert None not in [record["outcome"] for record in cli.records(format_1)]
    assert find_sweep(format_1).header.format == 2


@pytest.mark.parametrize(("name", "unanswered"), [("search", ["add"]), ("population", [])])
def test_a_study_of_format_2_opens_whole(tmp_path, name, unanswered):
    stored = find_sweep(shutil.copytree(FORMAT_2 / name, tmp_path / name))
    expected = json.loads((FORMAT_2 / name / "export.json").read_text())
    assert within(expected, json.loads(to_json(stored.read().records)))
    assert stored.header.format == 2 and freshsweep.Config.restore(stored.header.config).seed == 1
    assert [request.action for request in requests.unanswered(stored.study)] == unanswered
    if name == "search":
        assert [one.number for one in kept_confirmation(stored.study).candidates] == [10, 8]


def test_a_population_of_format_2_resumes_from_its_checkpoints(cli):
    folder = shutil.copytree(FORMAT_2 / "population", cli.folder / "sweep")
    move_here(folder)
    cli.without_ray().ok("run", folder / "sweep.yaml")
    last = cli.records(folder)[-1]
    assert (last["number"], last["attempts"], int(last["values"][0])) == (9, 2, 2)


def test_a_newer_format_is_refused_by_name(format_1):
    with closing(sqlite3.connect(format_1 / "study.db")) as database, database:
        header = json.dumps(json.dumps({"format": 3, "unheard of": True}))
        database.execute("UPDATE study_system_attributes SET value_json = ?", [header])
    with pytest.raises(freshsweep.Refused, match="format version 3"):
        find_sweep(format_1).read()
    with pytest.raises(freshsweep.Refused, match="format version 3"):
        freshsweep.run(format_1 / "sweep.yaml")
