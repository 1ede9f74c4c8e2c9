"""What a node is sent."""

import json
import os
import re
import sys

import optuna
import pytest

from freshsweep import ConfigError, Refused
from freshsweep.config import Settings
from freshsweep.orchestrator.project import extent, tree_walk
from freshsweep.wire.plan import Command

EDITABLE = extent.Extent._editable
FILES = {"data/a.csv", "data/raw/b.csv", "data/raw/c.json", "src/data/load.py", "w[1].pt"}
LEFT_OUT = {".env", "py/pyvenv.cfg", "py/lib/d.json", "old/sweep.json", "old/trials/0/model.pt"}


def test_it_is_the_repository_without_what_no_trial_needs(shipment):
    needed = {"data/rows", "env/cartpole.py", "tuning/sweep.json", ".env.example", "rows.db"}
    shipment.write(*needed, ".env.local", "c/conda-meta/history", "src/__pycache__/a.pyc")
    shipment.write(*LEFT_OUT, "study.1d53bbdc.driver", ".mypy_cache/CACHEDIR.TAG", "../beside/file")
    shipment.write(".gitignore", text="data/\n")
    optuna.create_study(storage=f"sqlite:///{shipment.top}/study")
    journal = optuna.storages.journal.JournalFileBackend(str(shipment.top / "study.log"))
    optuna.create_study(storage=optuna.storages.JournalStorage(journal))
    shipment.begin().send()
    assert shipment.sent() == {*needed, ".gitignore"}
    (note,) = shipment.notes
    assert "8 files, 13 B" in note
    assert "Left out: ../.env, ../.env.local, ../c/, ../py/, ../.git/, ../old/" in note


@pytest.mark.parametrize(
    ("patterns", "fewer", "more"),
    [
        (["!data/"], FILES - {"w[1].pt"}, ()),
        (["!/data"], FILES - {"w[1].pt", "src/data/load.py"}, ()),
        (["!../data/raw", "!w\\[1\\].pt"], {"data/raw/b.csv", "data/raw/c.json", "w[1].pt"}, ()),
        (["!data/raw/", "data/raw/b.csv"], {"data/raw/c.json"}, ()),
        (["data/raw/b.csv", "!data/raw/"], {"data/raw/b.csv", "data/raw/c.json"}, ()),
        (["!/data", "*.json"], {"data/a.csv", "data/raw/b.csv"}, ()),
        (["!*", "*.py"], FILES - {"src/data/load.py"}, ()),
        (["!{top}/**/*.csv", "!repo"], {"data/a.csv", "data/raw/b.csv"}, ()),
        (["**", "../"], (), ()),
        ([".env", "old/trials/0"], (), {".env", "old/trials/0/model.pt"}),
        (["py"], (), {"py/pyvenv.cfg", "py/lib/d.json"}),
        (["../../other"], (), {"../other/x.pt", "../other/y"}),
        (["{top}/../other/*.pt"], (), {"../other/x.pt"}),
    ],
)
def test_the_last_pattern_that_matches_counts(shipment, patterns, fewer, more):
    shipment.write(*FILES, *LEFT_OUT, "../other/x.pt", "../other/y", "../other/.env")
    shipment.begin(*(pattern.format(top=shipment.top) for pattern in patterns)).send()
    assert shipment.sent() == FILES - set(fewer) | set(more)


def test_a_pattern_that_matches_nothing_is_named(shipment):
    shipment.begin("!*.yaml", "../wieghts.pt").send()
    assert "matches '../wieghts.pt' of `ship`" in shipment.notes[0]


@pytest.mark.parametrize("pattern", ["!", "", None, 1.10, "a, b", "data\\raw", "[a, !b]"])
def test_a_mistaken_pattern_is_refused(pattern):
    with pytest.raises(ConfigError, match="ship"):
        Settings(ship=["data", pattern])


def test_without_a_repository_it_is_the_folder_around_config_and_code(shipment):
    (shipment.top / ".git/HEAD").unlink()
    (shipment.top / ".git").rmdir()
    shipment.write("data/rows", "../beside/file")
    shipment.begin().send()
    assert shipment.sent() == {"data/rows"}


def test_a_home_folder_is_no_repository(shipment, monkeypatch):
    monkeypatch.setenv("HOME", str(shipment.top))
    shipment.write("letters/private", ".bash_history")
    shipment.begin().send()
    assert shipment.sent() == set()
    launch = shipment.begin(root=shipment.top).send(HOME=str(shipment.top))
    assert shipment.sent() == {"letters/private"}
    assert launch.env["HOME"] == str(shipment.top)


def test_a_project_may_be_its_own_environment_and_sweep(shipment):
    shipment.write("pyvenv.cfg", "lib/torch.py", "sweep.json", "trials/0/log", "data/rows")
    assert shipment.begin(dir=shipment.top).send().plan.root == shipment.there("configs")
    assert shipment.sent() == {"data/rows"}


def test_modules_and_arguments_from_elsewhere_go_along(shipment, monkeypatch):
    package = {"../lib/src/mine/__init__.py", "../lib/src/mine/net.yaml"}
    others = {"../path/any/file", "../rows/a.csv"}
    shipment.write(*package, *others, "../lib/src/other.txt")
    record = json.dumps({"dir_info": {"editable": True}})
    shipment.write("../site/mine-1.dist-info/direct_url.json", text=record)
    shipment.write("../site/mine-1.dist-info/top_level.txt", text="mine\n")
    monkeypatch.setattr(extent.Extent, "_editable", EDITABLE)
    monkeypatch.setattr(sys, "path", [str(shipment.folder / name) for name in ("site", "lib/src")])
    command = Command(("python", "../examples/train.py", "--rows=../../rows"), (), "last")
    shipment.begin(objective=command, python_path=(shipment.folder / "path",))
    launch = shipment.send(PYTHONPATH=f"{shipment.folder}/path:/own")
    assert shipment.sent() == package | others
    expected = [shipment.there("../path"), shipment.there("../lib/src"), "/own"]
    assert launch.env["PYTHONPATH"] == ":".join(map(str, expected))


def test_files_arrive_as_they_are(shipment):
    names = {"a b\n*.txt", os.fsdecode(b"caf\xe9"), "\N{SNOWMAN}/" + "n" * 200, "run.sh"}
    shipment.write(*names, "../shared/util.py", "../staged/rows")
    (shipment.top / "run.sh").chmod(0o750)
    os.utime(shipment.top / "run.sh", (1000, 1000))
    (shipment.top / "empty").mkdir()
    os.mkfifo(shipment.top / "pipe")
    links = {"in": shipment.top / "run.sh", "up": "..", "loop": "loop", "broken": "none"}
    for name, target in (links | {"util": "../shared", "rows": "../staged"}).items():
        (shipment.top / name).symlink_to(target)
    shipment.begin().send(sees=[shipment.folder / "staged"])
    assert shipment.sent() == {*names, "../shared/util.py"}
    status = shipment.there("run.sh").stat()
    assert (status.st_mode & 0o777, status.st_mtime) == (0o750, 1000)
    assert shipment.there("empty").is_dir()
    assert shipment.there("in").resolve() == shipment.there("run.sh")
    assert shipment.there("util").resolve() == shipment.there("../shared")
    assert shipment.there("rows").resolve() == shipment.folder / "staged"
    assert "../pipe (unreadable)" in shipment.notes[0]


def test_what_is_left_out_is_the_nodes_own_where_it_has_that(shipment):
    shipment.write("data/small", "data/large", "../beside/rows")
    shipment.begin("!data", "data/small").send()
    assert shipment.sent() == {"data/small"}
    for name in ("data/large", "../beside"):
        assert shipment.there(name).readlink() == (shipment.top / name).resolve()
    assert not os.path.lexists(shipment.there(".git"))


@pytest.mark.parametrize("is_by_count", [False, True])
def test_too_much_is_refused_with_a_line_that_mends_it(shipment, monkeypatch, is_by_count):
    monkeypatch.setattr(tree_walk, "MOST_FILES", 30 if is_by_count else 1000)
    shipment.write("data/labels", *(f"data/images/{n}" for n in range(60)))
    large = shipment.write("examples/w[1].pt")
    os.truncate(large, 2 if is_by_count else 5 << 30)
    with pytest.raises(Refused, match=r"The largest are \.\./examples/w\[1\]\.pt") as refusal:
        shipment.begin("!*.tmp").send()
    assert ("30 files" if is_by_count else "5 GiB, and the limit is 1 GiB") in str(refusal.value)
    patterns = json.loads(re.search("`ship: (.*?)`", str(refusal.value))[1])
    assert patterns[0] == "!*.tmp"
    shipment.begin(*patterns).send()
    assert ("examples/w[1].pt" in shipment.sent()) == is_by_count
    assert ("data/images/0" in shipment.sent()) != is_by_count


def test_many_files_beside_the_code_are_left_by_their_kind(shipment):
    for number in range(30):
        os.truncate(shipment.write(f"examples/{number}.ckpt"), 100 << 20)
    with pytest.raises(Refused, match=re.escape('`ship: ["!*.ckpt"]`')):
        shipment.begin().send()


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_disk_that_is_mounted_inside_is_sent_only_if_the_node_lacks_it(
    shipment, monkeypatch, is_shared
):
    disk = shipment.write("data/rows").parent
    monkeypatch.setattr(extent.Extent, "mounts", {str(disk)})
    shipment.begin().send(sees=[disk] * is_shared)
    assert shipment.sent() == (set() if is_shared else {"data/rows"})
    assert shipment.there("data/rows").exists()


def test_the_folder_above_may_be_on_the_path_without_being_sent(shipment):
    shipment.write("examples/train.py", text="import beside")
    shipment.write("../beside/__init__.py", "../unrelated/file")
    launch = shipment.begin(python_path=(shipment.folder,)).send()
    assert shipment.sent() == {"../beside/__init__.py"}
    assert launch.env["PYTHONPATH"].split(":")[0] == str(shipment.there(".."))
