"""The leak corpus, in real workers. What it expects is the same for every Python and torch."""

from __future__ import annotations

import ast
import random
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.workers import Workers, assert_kept

CASES = Path(__file__).parents[1] / "cases"
RESEEDED = ("leaks.global_rng_seeded", "leaks.native_rng_seeded")


def _listed() -> tuple[dict[str, str], list[str]]:
    """Read without importing them, since importing changes the process."""
    leaky, clean = {}, []
    for node in ast.parse((CASES / "leaks.py").read_text()).body:
        name = node.target.id if isinstance(node, ast.AnnAssign) else None
        if name == "LEAKY":
            leaky = {f"leaks.{case}": kind for case, kind in ast.literal_eval(node.value).items()}
        elif name == "CLEAN":
            clean = [f"leaks.{case}" for case in ast.literal_eval(node.value)]
    for node in ast.parse((CASES / "more_leaks.py").read_text()).body:
        for decorator in map(ast.unparse, getattr(node, "decorator_list", ())):
            if decorator == "control":
                clean.append(f"more_leaks.{node.name}")
            elif decorator.startswith("leak("):
                leaky[f"more_leaks.{node.name}"] = ast.literal_eval(decorator[4:])
    return leaky, clean


LEAKY, CLEAN = _listed()
NAMED = [case for case in LEAKY if case not in RESEEDED]


MODULES = ("special_cases", "leaks", "more_leaks")


@pytest.fixture(scope="module")
def checked() -> Iterator[Workers]:
    with Workers("check", *MODULES) as started:
        yield started


@pytest.fixture(scope="module")
def audited() -> Iterator[Workers]:
    with Workers("audited", *MODULES) as started:
        yield started


@pytest.fixture(scope="module")
def fresh() -> Iterator[Workers]:
    with Workers("fresh", *MODULES) as started:
        yield started


@pytest.mark.parametrize("case", NAMED)
def test_a_leak_is_real_and_is_named_at_once(checked: Workers, case: str) -> None:
    first, second = checked.run(case, case)
    assert (first.value, second.value) == (0.0, 1.0)
    assert LEAKY[case] in {finding.kind for finding in first.findings if finding.is_leak}, first
    assert not first.doubts
    assert {found.where for found in first.findings} & {found.where for found in second.findings}


@pytest.mark.parametrize("case", RESEEDED)
def test_reseeding_undoes_a_seeded_generator(checked: Workers, case: str) -> None:
    assert [(trial.value, trial.clean) for trial in checked.run(case, case)] == [(0.0, True)] * 2


@pytest.mark.parametrize("case", CLEAN)
def test_a_control_keeps_its_worker(audited: Workers, case: str) -> None:
    assert_kept(audited.run(case, case, case))


@pytest.mark.parametrize("case", [case for case in NAMED if case.startswith("leaks.")])
def test_the_quick_audit_names_the_common_leaks(fresh: Workers, case: str) -> None:
    (trial,) = fresh.run(case)
    assert LEAKY[case] in {finding.kind for finding in trial.findings if finding.is_leak}, trial


@pytest.mark.parametrize("seed", range(3))
def test_a_result_is_the_same_after_any_trials_that_passed(checked: Workers, seed: int) -> None:
    chooser = random.Random(seed)
    cases = [*chooser.sample([*CLEAN, *RESEEDED], 6), "special_cases.witness"]
    (alone,) = checked.run(cases[-1], seed=seed)
    *reused, leak = checked.run(*cases, chooser.choice(NAMED), seed=seed)
    assert all(trial.clean for trial in reused), reused
    assert reused[-1].value == alone.value
    assert leak.findings


@pytest.mark.parametrize(
    ("case", "where", "words"),
    [
        ("leaks.retained_loss_graph", "leaks._LOSSES", "4 MiB on the host"),
        ("leaks.retained_loss_graph", "leaks._LOSSES", "leaks._LOSSES[0].grad_fn."),
        ("more_leaks.optimizer_in_registry", "more_leaks.Registry.runs", '.runs["opt"][0].'),
        ("more_leaks.optimizer_in_registry", "more_leaks.Registry.runs", "AdamW"),
        ("more_leaks.traceback_holds_activations", "more_leaks._ERRORS", "<local activations>"),
        ("more_leaks.tensor_in_closure", "more_leaks._keep", "<closure kept>[0]"),
        ("more_leaks.array_in_default_argument", "more_leaks._remember", "<default history>[0]"),
        ("leaks.atexit_holds_model", "atexit", "_Checkpointer.close"),
        ("leaks.shared_grad_scaler", "leaks._SCALER", "Create the GradScaler inside"),
        ("leaks.config_dict_mutated", "leaks._DEFAULTS", '["optimizer"]["lr"] is 0.001'),
        ("leaks.class_counter", "leaks._Patience.bad_epochs", "is 1 after the trial, and was 0"),
        ("more_leaks.dynamo_config_changed", "torch._dynamo.config.suppress_errors", "is True"),
        ("special_cases.write_one_row", "special_cases.ROWS", '[4321]["tokens"][0] is -1'),
        ("special_cases.write_large", "special_cases.LARGE", "contents"),
        ("globals", "__main__.HISTORY", "added 1"),
        ("closure", "objective.best", "<closure kept>"),
        ("instance", "objective.calls", "is 1"),
        ("special_cases.write_late_helper", "late_helper.TABLE", "contents"),
        ("special_cases.import_late_switch", "torch.set_grad_enabled", "is False"),
        ("special_cases.library_setting", "late_library._mode", "was None"),
        ("special_cases.library_singleton", "late_library._instance", "was None"),
        ("special_cases.library_list", "late_library._events", "added a str"),
        ("special_cases.library_relabels", "by_address._roles", "replaced"),
        ("special_cases.leak_then_import", "sys.path", "added a str"),
    ],
)
def test_a_finding_says_where_and_what(checked: Workers, case: str, where: str, words: str) -> None:
    (trial,) = checked.run(case)
    assert [finding.where for finding in trial.findings] == [where]
    assert words in trial.at(where).detail


def test_a_view_counts_the_storage_that_it_pins(checked: Workers) -> None:
    (trial,) = checked.run("more_leaks.slice_pins_its_storage")
    assert trial.at("more_leaks._SLICES").bytes == pytest.approx(4 << 20, rel=0.01)


@pytest.mark.parametrize(
    "case",
    [
        "read_large",
        "write_large_and_restore",
        "read_late_helper",
        "library_caches",
        "convolve_new_shapes",
    ],
)
def test_reading_and_first_use_are_clean(checked: Workers, case: str) -> None:
    trials = checked.run(*[f"special_cases.{case}"] * 3)
    assert all(trial.clean for trial in trials), trials


def test_a_change_after_clean_trials_is_still_seen(checked: Workers) -> None:
    cases = ["more_leaks.clean_globals_restored"] * 2 + ["special_cases.library_caches"]
    *clean, leak = checked.run(*cases, "special_cases.library_setting")
    assert all(trial.clean for trial in clean), clean
    assert leak.at("late_library._mode")


@pytest.mark.parametrize("first", ["read_large", "hide_proc"])
def test_slow_growth_adds_up(checked: Workers, first: str) -> None:
    trials = checked.run(f"special_cases.{first}", *["special_cases.grow_slowly"] * 10)
    assert trials[1].clean, trials[1]
    assert trials[-1].at("host memory").bytes > 40 << 20


def test_large_data_is_compared_without_a_page_map(checked: Workers) -> None:
    _, read, written = checked.run(
        *(f"special_cases.{case}" for case in ("hide_proc", "read_large", "write_large"))
    )
    assert read.clean, read
    assert written.at("special_cases.LARGE")


def test_an_audit_out_of_time_vouches_for_nothing(audited: Workers) -> None:
    late, following = audited.run("special_cases.spend_the_budget", "special_cases.read_large")
    assert "longer than starting a new worker" in late.log
    assert (late.doubts, following.trials_before) == ((), 0)


def test_a_failing_probe_vouches_for_nothing(audited: Workers) -> None:
    broken, following = audited.run("special_cases.break_a_probe", "special_cases.read_large")
    assert len(broken.doubts) == 1 and "Kernel failed (OSError" in broken.doubts[0]
    assert following.trials_before == 0


def test_an_entry_at_a_dead_objects_address_is_new(audited: Workers, fresh: Workers) -> None:
    for workers in (audited, fresh):
        (trial,) = workers.run("special_cases.library_reuses_an_address")
        assert trial.value == 1.0 and trial.clean, trial


def test_the_accelerator_changes_no_finding(checked: Workers) -> None:
    cases = [case for case in NAMED if LEAKY[case] in ("module-state", "amp") and "more" in case]
    (quick,) = checked.run(cases)
    (portable,) = checked.run([*cases, "special_cases.compare_everything"])
    assert len(quick.findings) > 40
    assert (portable.findings, portable.doubts) == (quick.findings, ())


def test_findings_show_no_secrets(checked: Workers) -> None:
    (trial,) = checked.run("special_cases.keep_secrets")
    assert trial.at('os.environ["HF_TOKEN"]') and trial.at("special_cases.TOKENS")
    assert "s3cr3t" not in repr(trial)


def test_the_quick_audit_passes_the_controls(fresh: Workers) -> None:
    (trial,) = fresh.run([case for case in CLEAN if "profiler" not in case])
    assert trial.clean, trial
