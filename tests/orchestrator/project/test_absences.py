"""What a trial is told that has failed on a file that was not sent."""

import json
import re

import pytest

MISSING = "FileNotFoundError: [Errno 2] No such file or directory: "


@pytest.fixture
def sent(shipment):
    shipment.write("data/a b.csv", "old/sweep.json", "old/trials/3/best.pt", "configs/net.yaml")
    shipment.write("examples/extra/net.py", "../corpus/text.txt", "sweeps/s/trials/0/model.pt")
    shipment.write("../lib/tools.py", "py/pyvenv.cfg", "py/bin/python")
    shipment.write(".env", text="export HUB_KEY=s3cret\n")
    shipment.begin("!data/", "!extra").send()
    return shipment


@pytest.mark.parametrize(
    ("error", "reason", "file"),
    [
        (MISSING + "'../data/a b.csv'", "`ship` leaves it", "data/a b.csv"),
        (MISSING + "'{top}/examples/../data'", "`ship` leaves it", "data/a b.csv"),
        ("AssertionError\n\n    assert exists('../data')\n", "`ship` leaves", "data/a b.csv"),
        ("Exit 1\n\ncat: ../old/trials/3/best.pt: not there", "a sweep", "old/trials/3/best.pt"),
        ("ModuleNotFoundError: No module named 'extra'", "`ship`", "examples/extra/net.py"),
        ("ModuleNotFoundError: No module named 'tools'", "outside", "../lib/tools.py"),
        ("OSError: {top}/../corpus/text.txt not found.", "outside", "../corpus/text.txt"),
        ("KeyError: 'HUB_KEY'", "HUB_KEY is set in ../.env", ".env"),
        ("fatal: not a git repository (or any parent): .git", "history", ".git/HEAD"),
    ],
)
def test_it_hears_why_and_a_line_that_sends_the_file(sent, error, reason, file):
    sentence = sent.explain(error.format(top=sent.top))
    assert reason in sentence and "s3cret" not in sentence
    assert file not in sent.sent()
    sent.begin(*json.loads(re.search("`ship: (.*?)` in sweep.yaml", sentence)[1])).send()
    assert file in sent.sent()


def test_a_newer_file_an_environment_and_an_absolute_path_have_other_fixes(sent):
    assert "as in `python`" in sent.explain('"../py/bin/python" is not found.')
    sent.write("configs/late.csv")
    assert "newer than" in sent.explain(MISSING + "'late.csv'")
    assert "`__file__`" in sent.explain(MISSING + f"'{sent.top}/configs/net.yaml'")


@pytest.mark.parametrize(
    "error",
    [
        MISSING + "'../data/nowhere.csv'",
        MISSING + "'{top}/sweeps/s/trials/0/model.pt'",
        "ValueError: {top}/configs/net.yaml is wrong",
        "Exit 1\n\n/bin/sh: 1: cannot open /dev/null or /tmp",
        f"RuntimeError: see {pytest.__file__}",
        "ModuleNotFoundError: No module named 'timm'",
        "KeyError: 'data'",
        "ValueError: '\0/x' " + "y/" * 5000,
        "",
    ],
    ids=range(9),
)
def test_other_errors_are_left_alone(sent, error):
    assert sent.explain(error.format(top=sent.top)) is None
