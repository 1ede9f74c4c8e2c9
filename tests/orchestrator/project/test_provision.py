"""Which nodes are sent the project, and how they use it."""

import errno
import io
import os
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import optuna
import pytest

from freshsweep import Refused
from freshsweep.orchestrator.project import archive as archiving
from freshsweep.system import node_store
from freshsweep.system.kept_code import KeptCode
from freshsweep.trials.shipping.pickling import ScriptUnpickler, pickled
from freshsweep.wire.plan import Command, Shipped
from freshsweep.wire.relocation import Relocation, Sight
from freshsweep.workers.files import project_copy
from freshsweep.workers.files.project_sight import fingerprint
from freshsweep.workers.files.project_unpacking import unpack
from freshsweep.workers.files.project_writes import stray_files
from tests.support.waiting import until


def test_a_node_that_sees_the_project_is_sent_nothing_however_large(shipment):
    os.truncate(shipment.write("data"), 5 << 30)
    before = set(shipment.begin().top.rglob("*"))
    assert shipment.send(sees=[shipment.top]).plan == shipment.plan
    assert shipment.sight == Sight(project=True, sweep=True)
    assert not shipment.told and not shipment.copies[0].received
    assert set(shipment.top.rglob("*")) == before


def test_one_that_lacks_only_the_sweeps_folder_gets_the_runs_code(shipment):
    os.truncate(shipment.write("data"), 5 << 30)
    shipment.begin(dir=shipment.folder / "sweep")
    script = shipment.write("examples/train.py", text="edited")
    plan = shipment.send(sees=[shipment.top]).plan
    assert shipment.sight == Sight(project=True, sweep=False)
    assert (plan.root, plan.moved) == (shipment.plan.root, Relocation())
    assert plan.code_copy.is_relative_to(shipment.folder / "nodes")
    assert Path(KeptCode(str(plan.code_copy)).copy_of(str(script))).read_text() == "x"


def test_a_folder_at_the_same_path_is_not_taken_for_the_project(shipment):
    copy = shipment.begin().supervisor(sees=[shipment.top])
    copy.sees = lambda paths: [os.path.isdir(path) for path in paths]
    copy.fingerprints = lambda paths: list(map(fingerprint, paths))
    assert shipment.provision.provide("node", copy) == Sight(project=False, sweep=False)


@pytest.mark.parametrize("is_old", [False, True])
def test_a_read_only_project_is_compared(shipment, monkeypatch, is_old):
    def refuse(path):
        raise OSError(errno.EROFS, "Read-only file system")

    copy = shipment.begin().supervisor()
    theirs = {path: fingerprint(path) for path in map(str, shipment.top.iterdir())}
    copy.fingerprints = lambda paths: list(map(theirs.get, paths))
    shipment.write("examples/train.py", text="y" if is_old else "x")
    monkeypatch.setattr(Path, "touch", refuse)
    assert shipment.provision.provide("node", copy).project != is_old


def test_each_node_gets_one_snapshot_once_and_removes_it(shipment, monkeypatch):
    monkeypatch.setattr(archiving, "_CHUNK_BYTES", 4096)
    shipment.begin()
    copies = [shipment.supervisor(node) for node in "aaabbb"]
    with ThreadPoolExecutor(6) as threads:
        sights = list(threads.map(partial(shipment.provision.provide, "node"), copies))
    sizes = [copy.received for copy in copies]
    assert sum(sizes[:3]) == sum(sizes[3:]) == max(sizes) > 4096
    roots = {copy.moved(sight).plan.root for copy, sight in zip(copies, sights, strict=True)}
    assert len(roots) == 2 and len(shipment.notes) == 1
    for copy in copies:
        assert any(root.exists() for root in roots)
        copy.close()
    assert not list(shipment.folder.glob("nodes/*/*"))


def test_the_store_of_a_supervisor_that_has_died_is_removed(tmp_path):
    store = node_store.folder_of("run", {"TMPDIR": str(tmp_path)})
    with node_store.hold(store):  # As by a template, which dies later.
        node_store.remove_once_unheld(store)
        assert os.path.isdir(store)
    until(lambda: not os.listdir(tmp_path))


def test_a_full_disk_rules_the_node_out_and_leaves_nothing(shipment, monkeypatch):
    def fill(archive, folder):
        folder.mkdir()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(project_copy, "unpack", fill)
    with pytest.raises(Refused, match=r"no room in .*/nodes/node .* TMPDIR"):
        shipment.begin().send()
    assert not list(shipment.folder.glob("nodes/*/*"))


@pytest.mark.parametrize(("name", "kind"), [("../x", tarfile.REGTYPE), ("x", tarfile.SYMTYPE)])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, name, kind):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, ".."
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        tar.addfile(member)
    with pytest.raises(tarfile.TarError):
        unpack(io.BytesIO(archive.getvalue()), tmp_path / "copy")
    assert not list(tmp_path.iterdir())


def test_the_code_is_that_of_the_runs_start_and_has_one_hash(shipment):
    shipment.write("examples/train.py", text="import helper")
    helper, plugin = shipment.write("examples/helper.py"), shipment.write("plugins/a.py", text="a")
    shipment.begin()
    shipment.write("examples/train.py", text="edited")
    helper.unlink()
    shipment.send()
    plugin.write_text("edited after it was sent")
    assert shipment.there("examples/train.py").read_text() == "import helper"
    assert shipment.there("examples/helper.py").read_text() == "x"
    loaded = shipment.launch.plan.moved.back(str(shipment.there("plugins/a.py")))
    on_the_node = shipment.code.hash_for([loaded])
    shipment.write("examples/train.py", text="import helper")
    shipment.write("examples/helper.py")
    plugin.write_text("a")
    until(lambda: shipment.write("tick").stat().st_ctime_ns > plugin.stat().st_ctime_ns)
    code = shipment.begin().code
    assert code.hash_for([]) != code.hash_for([str(plugin)]) == on_the_node


def test_the_projects_paths_are_translated_and_no_others(shipment):
    top = shipment.write("env/pyvenv.cfg").parents[1]
    (alias := shipment.folder / "alias").symlink_to(top)
    same = (f"{top}/sweeps/s/x", f"{top}/env/bin", f"{top}2", f"${{A}}{top}", f"s3:/{top}")
    command = Command(("sh", f"--in={alias}/data", *same), (), "last")
    launch = shipment.begin(objective=command, root=alias / "configs").send(A=f"/a:{top}/b")
    assert launch.plan.objective.argv == ("sh", f"--in={shipment.there('data')}", *same)
    assert launch.env["A"] == f"/a:{shipment.there('b')}"
    assert (launch.plan.root, launch.plan.dir) == (shipment.there("configs"), shipment.plan.dir)
    text = f"'{shipment.there('a')}', {shipment.there('../b')}"
    assert launch.plan.moved.back(text) == f"'{top}/a', {shipment.folder}/b"


def test_so_are_those_that_the_caller_of_optimize_holds(shipment, monkeypatch):
    script, data = str(shipment.top / "examples/train.py"), shipment.write("data/rows", text="7")
    names = {"__name__": "__main__", "DATA": data, "FILES": {"rows": [str(data)]}}
    source = "f = lambda a: (lambda: DATA.read_text() + open(FILES['rows'][0]).read() + a)()"
    exec(compile(source, script, "exec"), names)
    payload = pickled(partial(names["f"], str(data)), study := optuna.create_study())
    shipped = Shipped((script,), "", False, payload, (os.path.dirname(script),), script, (script,))
    plan = shipment.begin(objective=shipped).send().plan
    shutil.rmtree(shipment.top)
    monkeypatch.setattr(ScriptUnpickler, "moved", plan.moved)
    objective = ScriptUnpickler(plan.objective.payload, study).load()
    assert objective() == f"77{shipment.there('data/rows')}"
    copy = shipment.there("examples/train.py")
    assert objective.func.__code__.co_filename == plan.objective.main_file == str(copy)
    assert plan.objective.sys_path == (str(copy.parent),)


@pytest.mark.parametrize("name", ["configs/out/model.pt", "examples/train.py", "../result.txt"])
def test_what_a_trial_writes_into_the_copy_is_named(shipment, name):
    plan = shipment.begin().send().plan
    unpacked = (plan.code_copy / "site").stat().st_ctime_ns
    until(lambda: shipment.write("tick").stat().st_ctime_ns > unpacked)
    shipment.write(shipment.there("examples/__pycache__/train.pyc"))
    assert stray_files(plan) is None and stray_files(shipment.plan) is None
    shipment.write(shipment.there(name))
    warning = stray_files(plan)
    assert f"wrote {os.path.relpath(name, 'configs')} " in warning and "trial_dir()" in warning
