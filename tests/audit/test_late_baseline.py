"""The audit where each worker imports the objective, and so takes its own baseline."""

from tests.audit.test_audit import CLEAN
from tests.support.workers import Workers, assert_kept


def test_a_full_baseline_vouches_for_the_worker():
    cases = ["clean_amp_training", "clean_lazy_import", "array_written_through_view"]
    with Workers("audited", "leaks", CASE_HAZARD="1") as workers:
        *clean, leak = workers.run(*(f"leaks.{case}" for case in cases))
    assert_kept(clean)
    assert [finding.where for finding in leak.findings] == ["leaks._FEATURES"]


def test_a_ranks_baseline_names_leaks_and_nothing_else():
    controls = [case for case in CLEAN if "profiler" not in case]
    leaks = ["more_leaks.descriptor_left_open", "leaks.retained_loss_graph"]
    with Workers("fresh", "leaks", "more_leaks", ranks=1) as workers:
        clean, leak = workers.run(controls, leaks)
    assert clean.clean, clean
    assert leak.at("leaks._LOSSES")
    assert "resource" not in {finding.kind for finding in leak.findings}
