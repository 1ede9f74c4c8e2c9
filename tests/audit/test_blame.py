"""Whose a leftover is: the user's code gets a finding, and a library at most one line."""

import re

import pytest

from tests.support.workers import Workers, assert_kept

OWN_STATE = {
    "track": "tracker",
    "compile_a_function": "engine",
    "plot": "matplotlib",
    "raise_a_discount": "engine",
    "raise_a_block_size": "engine",
    "raise_a_count": "engine",
}
THROUGH_A_LIBRARY = {
    "leave_a_run": ("tracker._runs", "Call tracker.end_run()"),
    "leave_a_writer": ("thread writer", "still running"),
    "leave_a_hook": ("tracker._hooks", "leave_a_hook.<locals>.<lambda>"),
    "leave_a_figure": ("matplotlib._pylab_helpers.Gcf.figs", "Call matplotlib.pyplot.close()"),
    "leave_a_late_session": ("noisy._open", "Call noisy.close()"),
    "set_a_variable": ('os.environ["RANK_0"]', "The trial set"),
    "set_a_level": ("logging.getLogger().level", "is 3"),
    "set_a_deep_setting": ("tracker._settings", '["display"]["precision"] is 2'),
    "set_a_pandas_option": ("pandas._config.config._global_config", '["precision"] is 2'),
    "set_native_config": ("engine.set_config", "verbosity is 0 and was 1"),
    "update_native_flags": ("engine.config", "enable_x64 is True"),
    "add_a_token": ("blame_cases.TOKENIZER", "changed the state"),
}


@pytest.fixture(scope="module", params=["template", "each worker"])
def fresh(request):
    hazard = {"CASE_HAZARD": "1"} if request.param == "each worker" else {}
    with Workers("fresh", "blame_cases", **hazard) as started:
        yield started


@pytest.fixture(scope="module")
def checked():
    with Workers("check", "blame_cases") as started:
        yield started


def run(workers, *cases):
    """All in one trial."""
    (trial,) = workers.run([f"blame_cases.{case}" for case in cases])
    assert not (trial.failure or trial.doubts), trial
    return trial


def test_clean_use_of_libraries_gets_no_finding_under_fresh(fresh):
    trial = run(fresh, *OWN_STATE, "join_a_cluster", "only_read", "import_a_noisy_library")
    assert (trial.value, trial.findings) == (1.0, [])


def test_leaks_are_named_under_fresh_among_a_librarys_own(fresh):
    trial = run(fresh, "track", "join_a_cluster", *THROUGH_A_LIBRARY)
    assert {found.where for found in trial.findings} == {w for w, _ in THROUGH_A_LIBRARY.values()}
    for where, words in THROUGH_A_LIBRARY.values():
        assert words in trial.at(where).detail


def test_hidden_leftovers_are_not_clean(fresh):
    assert run(fresh, "only_read", "is_clean").value == 1.0
    assert run(fresh, "track", "is_clean").value == 0.0


def test_the_next_trial_waits_for_the_users_children_but_not_for_a_librarys_helper(fresh):
    assert run(fresh, "track", "join_a_cluster", "holds_gpu").value == 0.0
    assert run(fresh, "leave_a_pool", "holds_gpu").value == 1.0


def test_a_pool_and_a_write_to_a_librarys_table_are_the_users(fresh):
    trial = run(fresh, "leave_a_pool", "set_a_font")
    assert trial.at("child process") and trial.at("blame_cases.POOLS")
    assert any('["font.size"] is 3' in found.detail for found in trial.findings), trial


@pytest.mark.parametrize("case", OWN_STATE)
def test_a_librarys_own_leftovers_are_one_line(checked, case):
    (line,) = run(checked, case).findings
    assert (line.library, line.is_leak) == (OWN_STATE[case], False)
    assert line.where.startswith(line.library)
    assert line.detail.startswith(f"The worker is not reused, because {line.library} keeps")


def test_what_native_code_starts_is_a_librarys(checked):
    (line,) = run(checked, "join_a_cluster").findings
    assert not line.is_leak
    assert "child process" in line.detail and "TRACKER_RANK" in line.detail


@pytest.mark.parametrize("case", THROUGH_A_LIBRARY)
def test_a_full_audit_names_a_leak_through_a_library(checked, case):
    where, words = THROUGH_A_LIBRARY[case]
    (leak,) = [found for found in run(checked, case).findings if found.is_leak]
    assert leak.where == where and words in leak.detail


def test_a_run_that_is_left_after_clean_ones_is_named(checked):
    *_, trial = checked.run("blame_cases.track", "blame_cases.leave_a_run")
    assert trial.at("tracker._runs").is_leak


def test_only_leftovers_cost_the_worker():
    cases = ("only_read", "only_read", "track", "only_read")
    with Workers("audited", "blame_cases") as workers:
        trials = workers.run(*(f"blame_cases.{case}" for case in cases))
    assert_kept(trials[:2])
    assert [trial.trials_before for trial in trials[2:]] == [2, 0]


def test_a_native_setter_that_nothing_reads_back_is_a_doubt(checked):
    (trial,) = checked.run("blame_cases.call_a_native_setter")
    assert len(trial.doubts) == 1 and "engine.set_native_mode" in trial.doubts[0]


def test_a_filled_cache_gets_the_change_and_what_it_saves(fresh):
    trial = run(fresh, "fill_a_cache", "fill_a_recursive_cache")
    data, recursive = trial.at("blame_cases._data"), trial.at("blame_cases._fibonacci")
    assert data.kind == "memory" and "inside the objective" not in data.detail
    assert "@freshsweep.cache in place of @functools.cache" in data.detail
    assert float(re.search(r"saves about ([\d.]+) s", data.detail)[1]) >= 0.05  # It sleeps as long.
    assert "in place of @functools.lru_cache" in recursive.detail
    assert trial.value == 525 + 201
