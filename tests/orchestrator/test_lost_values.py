"""What is said before the first trial of values that a command would not get."""

import pytest

from freshsweep.config import Config
from freshsweep.orchestrator.lost_values import warnings_for

SPACE = {
    "amp": {"choices": [True, False]},
    "clip": {"value": None},
    "layers": {"value": [False]},
    "depth": {"choices": [0, 1]},
}


def warnings(folder, *arguments, source="", space=SPACE):
    (folder / "train.py").write_text("import options")
    (folder / "options.py").write_text(source)
    config = Config(command=["python", "train.py", *arguments], space=space, root=folder)
    return list(warnings_for(config.command, config.space, folder))


def test_args_names_what_it_leaves_out(tmp_path):
    [warning] = warnings(tmp_path, "{args}")
    assert "leaves out amp=false, clip=null, so" in warning and "{values}" in warning
    assert "leaves out clip=null, so" in warnings(tmp_path, "{args}", "--use-amp={amp}")[0]


@pytest.mark.parametrize("argument", ["{values}", "{overrides}", "{amp}", "{{args}}"])
def test_nothing_is_said_where_nothing_is_left_out(tmp_path, argument):
    assert warnings(tmp_path, argument) == []


def test_a_parameter_named_args_is_no_cause(tmp_path):
    assert warnings(tmp_path, "{args}", space=SPACE | {"args": {"value": 1}}) == []


def test_a_quoted_list_for_hydra_is_named(tmp_path):
    space = {"layers": {"choices": ["[8,8]", "[4]"]}, "real": {"value": [8, 8]}}
    [warning] = warnings(tmp_path, "{overrides}", space=space)
    assert '"[8,8]" of layers is text' in warning


def test_a_type_that_misreads_a_value_is_named(tmp_path):
    source = "\n".join(
        f"parser.add_argument('-x', '--{name}', type={kind})"
        for name, kind in {"amp": "bool", "other": "bool", "layers": "list", "clip": "f"}.items()
    )
    first, second = warnings(tmp_path, "{values}", source=source)
    assert first.startswith("options.py, line 1: with type=bool") and "json.loads" in first
    assert second.startswith("options.py, line 3: with type=list")
    assert warnings(tmp_path, "{values}", source=f"import jsonargparse\n{source}") == []
