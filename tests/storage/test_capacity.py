"""Steps and attributes that are too many, or too large, for a storage."""

import json
import math

import optuna
import pytest
from optuna import pruners
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from freshsweep.model.record import Attempt, Finding, Worker
from freshsweep.storage import backends, replica
from freshsweep.storage.capacity import SURE_BYTES, fitted
from freshsweep.storage.format import KEY, Header, TrialEntry, study_header
from tests.support.servers import GrpcServer

STEPS = {3: 1.0, 2**31 - 1: 2.0, 2**31: math.inf, 10**12: 0.1, 2**70: 4.0}


def test_large_steps_are_there_after_a_resume(storage, hold):
    with hold(storage) as run:
        trial = run.study.ask()
        for step, value in STEPS.items():
            trial.report(value, step)
            run.mirror.flush()
        run.study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        run.study.add_trial(run.study.trials[0])
    with hold(storage) as run:
        found = [(t.intermediate_values, t.value, t.system_attrs) for t in run.study.trials]
    assert found == [(STEPS, 4.0, {})] * 2


@pytest.mark.parametrize("storage", ["sqlite", "journal"], indirect=True)
def test_optuna_reads_a_large_step_where_its_storage_holds_one(storage, hold):
    with hold(storage) as run:
        run.study.ask().report(1.0, 10**12)
    assert run.study.trials[0].intermediate_values == {10**12: 1.0}


@pytest.mark.parametrize("storage", ["memory"], indirect=True)
@pytest.mark.parametrize(
    "pruner",
    [
        pruners.MedianPruner(n_startup_trials=1),
        pruners.SuccessiveHalvingPruner(),
        pruners.HyperbandPruner(10**12, 2 * 10**12),
        pruners.ThresholdPruner(upper=1.0),
    ],
    ids=lambda pruner: type(pruner).__name__,
)
def test_a_pruner_judges_large_steps(storage, hold, pruner):
    with hold(storage, pruner=pruner) as run:
        for value in (0.0, 0.0, 2.0):
            trial = run.study.ask()
            trial.report(value, 10**12)
            verdict = trial.should_prune()
            run.study.tell(trial, value)
        assert verdict


@pytest.mark.parametrize("storage", ["sqlite", "journal", "memory"], indirect=True)
def test_a_report_does_not_copy_the_earlier_ones(storage, hold, monkeypatch):
    copied, copies, plain = replica.copied, [], []

    def counting(trial, tables):
        copies.extend(table for table in tables if table == "intermediate_values")
        return copied(trial, tables)

    with hold(storage) as run:
        trial = run.study.ask()
        monkeypatch.setattr(replica, "copied", counting)
        for step in range(1000):
            trial.report(step / 2, step)
            if step % 400 == 99:
                run.mirror.flush()
                plain.append(run.study.get_trials(deepcopy=False)[0])
    assert len(copies) == 1 + len(plain)
    assert [len(trial.intermediate_values) for trial in plain] == [100, 500, 900]
    assert run.study.trials[0].intermediate_values == {step: step / 2 for step in range(1000)}


@pytest.mark.parametrize("storage", ["journal"], indirect=True)
def test_optunas_own_journal_reads_steps_that_were_written_together(storage, hold, tmp_path):
    with hold(storage) as run:
        trials = [run.study.ask() for _ in range(2)]
        for step in range(9):
            for trial in trials:
                trial.report(trial.number + step, step)
            if step % 3 == 0:
                run.mirror.flush()
    stock = JournalStorage(JournalFileBackend(str(tmp_path / "study")))
    for reader in (stock, backends.open_storage(f"journal:{tmp_path}/study", create=False)):
        found = optuna.load_study(study_name="a", storage=reader).trials
        assert [t.intermediate_values for t in found] == [
            {step: number + step for step in range(9)} for number in range(2)
        ]


@pytest.mark.parametrize("storage", ["mysql"], indirect=True)
@pytest.mark.parametrize("proxied", [False, True])
def test_what_mysql_cannot_hold_fails_where_it_is_set(storage, hold, proxied):
    with GrpcServer(storage) as server, hold(server.client() if proxied else storage) as run:
        trial = run.study.ask()
        for owner in (trial, run.study):
            for key, value in (("k", "x" * (SURE_BYTES - 1)), ("损失", 1)):
                with pytest.raises(ValueError, match=r"limit is 65,535|refuses"):
                    owner.set_user_attr(key, value)
            owner.set_user_attr("é", "x" * (SURE_BYTES - 2))
        if not proxied:
            with pytest.raises(ValueError, match="choices"):
                trial.suggest_categorical("c", range(20_000))
        run.study.tell(trial, 1.0)
    assert list(optuna.load_study(study_name="a", storage=storage).best_trial.user_attrs) == ["é"]


def test_a_column_that_was_widened_is_used(mysql, hold):
    storage = backends.open_storage(mysql.new_database(), create=True)
    with storage.engine.begin() as connection:
        connection.exec_driver_sql("ALTER TABLE trial_user_attributes MODIFY value_json LONGTEXT")
    with hold(storage) as run:
        run.study.ask().set_user_attr("k", "x" * 100_000)
    assert len(run.study.trials[0].user_attrs["k"]) == 100_000


def long_entry(findings, attempts):
    worker = Worker(id="w", node="n" * 60, pid=1)
    return TrialEntry(
        seed=1,
        sweep_seed=2,
        outcome="error",
        error="ValueError: " + 'ü"\n' * 100_000 + "its last line",
        findings=[Finding(kind="memory", where=f"w{n}", detail="d" * 999) for n in range(findings)],
        history=[Attempt(started=n, end="lost", worker=worker) for n in range(attempts)],
    )


@pytest.mark.parametrize(("findings", "attempts"), [(0, 1), (2000, 1), (3, 600), (3, 9000)])
def test_an_entry_is_cut_to_fit_and_keeps_what_matters(findings, attempts):
    whole = long_entry(findings, attempts)
    text = fitted(whole.stored(), SURE_BYTES)
    entry = TrialEntry.model_validate_json(text)
    assert len(json.dumps(text)) <= SURE_BYTES
    assert (entry.seed, entry.outcome, entry.history[-1]) == (1, "error", whole.history[-1])
    assert entry.error.startswith("ValueError") and entry.error.endswith("its last line")
    assert "did not fit" in entry.error and bool(entry.findings) == bool(findings)
    assert len(entry.history) == attempts or attempts > 1000


@pytest.mark.parametrize("storage", ["mysql"], indirect=True)
def test_our_own_attributes_fit_in_mysql(storage, hold):
    header = Header(seed=5, target=9, code={f"/src/{n}.py": "0" * 32 for n in range(5000)})
    with hold(storage) as run:
        run.mirror.set_study_system_attr(run.mirror.held.study_id, KEY, header.model_dump_json())
        trial = run.study.ask()
        run.mirror.set_trial_system_attr(trial._trial_id, KEY, long_entry(500, 1).stored())
    stored = optuna.load_study(study_name="a", storage=storage)
    assert study_header(stored) == Header(seed=5, target=9)
    assert TrialEntry.model_validate_json(stored.trials[0].system_attrs[KEY]).outcome == "error"
