import textwrap
from types import SimpleNamespace

import pytest

from freshsweep.config import load_config
from freshsweep.config.converting.converter import convert
from freshsweep.errors import ConfigError


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The current folder, with a train.py in it."""
    (tmp_path / "train.py").write_text("def objective(trial): ...\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def load(project):
    """Save a config and read it. A YAML one is given an objective if it has nothing to run."""

    def load(content, *overrides, name="digits.yaml", **values):
        if isinstance(content, str):
            if name.endswith(".yaml") and "objective:" not in content and "command:" not in content:
                content += "\nobjective: train.py:objective\n"
            content = content.encode()
        (project / name).write_bytes(content)
        return load_config(name, overrides, **values)

    return load


@pytest.fixture
def refusal(load):
    """The message that a config is refused with."""

    def refusal(*args, **kwargs):
        with pytest.raises(ConfigError) as caught:
            load(*args, **kwargs)
        assert caught.value.exit_status == 2
        assert str(caught.value).isprintable()
        return str(caught.value)

    return refusal


@pytest.fixture
def converted(project, load):
    """Convert another tool's file, and load what is printed."""

    def converted(content, name="theirs.yaml"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(textwrap.dedent(content))
        draft = convert(name)
        config, text = load(draft.config_text()), draft.config_text()
        space = {k: v.model_dump(exclude_defaults=True) for k, v in config.space.items()}
        return SimpleNamespace(config=config, space=space, text=text, said=draft.explanation())

    return converted
