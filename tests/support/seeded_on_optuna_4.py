"""The seeded study of tests/runs, in the words that Optuna 4 has for a constraint.

`make test-versions` runs this on the oldest combination.
"""

from tests.runs import test_optimize

IN_OPTUNA_4 = {
    'set_constraint("small"': 'set_system_attr("constraints:small"',
    "t.constraints": '{k: v for k, v in t.system_attrs.items() if k.startswith("constraints")}',
}


def test_a_seeded_study_gets_exactly_the_trials_of_optuna_4(cli, monkeypatch):
    for new, old in IN_OPTUNA_4.items():
        monkeypatch.setattr(test_optimize, "PARITY", test_optimize.PARITY.replace(new, old))
    test_optimize.test_a_seeded_study_gets_exactly_optunas_trials(cli)
