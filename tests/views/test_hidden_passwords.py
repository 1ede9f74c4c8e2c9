"""A study stored earlier may hold a password. No view shows it, however the view escapes text."""

import csv
import io
import json
import re

import optuna
import pytest

from freshsweep import passwords
from freshsweep.model.paths import SweepPaths
from freshsweep.storage.pointer import point_to
from freshsweep.views.export import to_csv, to_json
from freshsweep.views.page.report import render
from freshsweep.views.terminal.compare import print_comparison
from freshsweep.views.terminal.live import LiveDisplay
from freshsweep.views.terminal.show import print_trial
from freshsweep.views.terminal.status import print_status, print_summary
from tests.support.sample_sweeps import hostile_sweep

MIDDLES = [" @ ", "'", '"', "'\"\\", "<b>&", "é漢", "\t", "\n", "\x1b", "x" * 400]


@pytest.mark.parametrize("middle", MIDDLES, ids=lambda middle: ascii(middle[:5]))
def test_no_view_shows_either_end_of_a_password(middle, tmp_path, monkeypatch, capsys):
    secret = f"zqzq{middle}jxjx"
    monkeypatch.setattr(passwords, "_spellings", {})
    monkeypatch.setenv("DB_PASSWORD", secret)
    passwords.known()
    text = f"""it's "{secret}" there"""
    sweep = hostile_sweep(tmp_path, text)
    for record in sweep.records:
        record.params["nested"] = record.user_attrs["nested"] = [{text: text}, record.number % 2]

    print_status(sweep)
    print_summary(sweep)
    print_trial(sweep, sweep.records[10])
    print_comparison(sweep.records, [text, "nested"])
    with LiveDisplay() as display:
        display.begin(sweep)
        display.note(text)
        for record in sweep.records:
            display.finished(record)
    page, as_json, as_csv = render(sweep), to_json(sweep.records), to_csv(sweep.records)
    for shown in (*capsys.readouterr(), page, as_json, as_csv):
        assert "***" in shown and not re.findall("(?:zqzq|jxjx).{0,40}", shown)
    hidden = text.replace(secret, "***")
    assert json.loads(as_json)[0]["params"]["nested"] == [{hidden: hidden}, 0]
    assert len(list(csv.DictReader(io.StringIO(as_csv)))) == len(sweep.records)


def test_the_command_line_knows_the_environments_secrets(cli):
    url = f"sqlite:///{cli.folder}/study.db"
    study = optuna.create_study(study_name="old", storage=url)
    study.add_trial(optuna.create_trial(value=1.0, user_attrs={"login": 'me/p@ss "word"'}))
    point_to(SweepPaths(cli.folder), "old", url, None, "id")
    done = cli.ok("export", ".", env={"DB_PASSWORD": 'p@ss "word"'})
    assert json.loads(done.stdout)[0]["user_attrs"] == {"login": "me/***"}
