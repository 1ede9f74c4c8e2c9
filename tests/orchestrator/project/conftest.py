import os
from dataclasses import replace
from pathlib import Path

import pytest

from freshsweep.orchestrator.project import extent
from freshsweep.orchestrator.project.absences import Absences, ProjectPacked
from freshsweep.orchestrator.project.provision import Provision
from freshsweep.orchestrator.run_code import RunCode
from freshsweep.wire.messages import Launch, Note
from freshsweep.workers.files import project_copy
from freshsweep.workers.files.project_copy import ProjectCopy
from tests.support.messages import plan


class BlindCopy(ProjectCopy):
    """That of a node in this process, which is to see only some folders."""

    visible = ()
    received = 0

    def sees(self, paths):
        return [extent.is_within(path, *self.visible) and os.path.exists(path) for path in paths]

    def fingerprints(self, paths):
        found = zip(self.sees(paths), super().fingerprints(paths), strict=True)
        return [fingerprint if is_seen else None for is_seen, fingerprint in found]

    def receive(self, chunk):
        self.received += len(chunk)
        super().receive(chunk)


class Shipment:
    """A project in `top`, with its config in configs/, and the nodes that a run sends it to."""

    def __init__(self, folder):
        self.folder, self.top = folder, folder / "repo"
        self.told, self.copies = [], []
        self.write(".git/HEAD", "configs/sweep.yaml", "examples/train.py")

    def write(self, *names, text="x"):
        for name in names:
            (path := self.top / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return path

    def begin(self, *ship, objective=None, **fields):
        objective = objective or f"{self.top}/examples/train.py:objective"
        first = plan(self.top / "configs", objective, ship=list(ship))
        self.plan = replace(first, **{"dir": self.top / "sweeps/s"} | fields)
        self.plan.dir.mkdir(parents=True, exist_ok=True)
        self.code = RunCode(self.plan, self.told.append)
        self.code.make_copy()
        self.provision = Provision(self.plan, self.told.append)
        return self

    def supervisor(self, node="node", sees=(), **env):
        (scratch := self.folder / "nodes" / node).mkdir(parents=True, exist_ok=True)
        self.copies.append(BlindCopy(Launch(self.plan, {"TMPDIR": str(scratch)} | env, node)))
        self.copies[-1].visible = list(map(str, sees))
        return self.copies[-1]

    def send(self, **options):
        """The launch that the node's supervisor gets."""
        self.sight = self.provision.provide("node", copy := self.supervisor(**options))
        self.launch = copy.moved(self.sight)
        return self.launch

    def there(self, name=""):
        return Path(self.launch.plan.moved.mirror + os.path.normpath(self.top / name))

    def sent(self):
        """The files on the node, but for those of every project here."""
        files = (Path(at, name) for at, _, names in os.walk(self.there("/")) for name in names)
        found = {os.path.relpath(file, self.there()) for file in files if not file.is_symlink()}
        return found - {"configs/sweep.yaml", "examples/train.py"}

    @property
    def notes(self):
        return [news.text for news in self.told if isinstance(news, Note)]

    def explain(self, error):
        absences = Absences(self.plan, self.top / "configs/sweep.yaml")
        for news in self.told:
            if isinstance(news, ProjectPacked):
                absences.packed(news)
        return absences.explain(error)


@pytest.fixture
def shipment(tmp_path, monkeypatch):
    monkeypatch.setattr(extent.Extent, "_editable", [])
    monkeypatch.setattr(project_copy.node_store, "remove_once_unheld", lambda folder: None)
    yield (shipment := Shipment(tmp_path))
    for copy in shipment.copies:
        copy.close()
