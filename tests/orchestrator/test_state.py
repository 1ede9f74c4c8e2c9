import itertools

import pytest

from freshsweep.orchestrator.state import ActiveTrial, Phase, TrialTable

ALLOWED = {
    "proposed": {"queued", "finished", "put back"},
    "queued": {"running", "finished", "put back"},
    "running": {"queued", "finished", "put back"},
}


def test_a_trial_moves_only_along_its_life_and_leaves_the_table_at_its_end():
    for before, after in itertools.product(Phase, Phase):
        table, trial = TrialTable(lambda line: None), ActiveTrial(7, None, None, None, before)
        table.add(trial)
        if after in ALLOWED.get(before, ()):
            table.move(trial, after)
            assert table.having(after) == ([trial] if after in ALLOWED else [])
        else:
            with pytest.raises(RuntimeError, match=f"Trial 7 is {before}"):
                table.move(trial, after)
            assert table.having(before) == [trial]
