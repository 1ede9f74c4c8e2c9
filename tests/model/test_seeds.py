from freshsweep.model.seeds import derive_seed


def test_the_formula_of_seeds_never_changes():
    assert derive_seed(0, "trial", 0) == 1725501518
