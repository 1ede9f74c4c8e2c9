"""The project on a node that cannot see it. The dispatcher calls all but `moved` and `close`."""

import fcntl
import hashlib
import os
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from io import BufferedRandom
from pathlib import Path

from freshsweep.errors import Refused
from freshsweep.model.paths import SweepPaths
from freshsweep.model.units import format_bytes
from freshsweep.system import node_store
from freshsweep.system.file_trees import is_out_of_space
from freshsweep.wire.messages import Launch
from freshsweep.wire.plan import Command, FromCaller, Plan, Shipped
from freshsweep.wire.relocation import Relocation, Sight
from freshsweep.workers.files.project_sight import fingerprint
from freshsweep.workers.files.project_unpacking import CODE, FILES, ArchiveLayout, unpack

_OF_THE_NODE = ("HOME", "TMPDIR")


def name_of(archive: BufferedRandom) -> str:
    archive.seek(0)
    digest = hashlib.file_digest(archive, "sha256")
    archive.seek(0)
    return digest.hexdigest()[:12]


class ProjectCopy:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._store = node_store.folder_of(launch.plan.run_id, launch.env)
        self._held, self._receiving = ExitStack(), ExitStack()
        self._name, self._size = "", 0
        self._archive: BufferedRandom

    @property
    def _folder(self) -> Path:
        return Path(os.path.realpath(self._store), f"project-{self._name}")

    def hold_store(self) -> None:
        self._held.enter_context(node_store.hold(self._store))
        node_store.remove_once_unheld(self._store)

    def sees(self, paths: list[str]) -> list[bool]:
        return list(map(os.path.exists, paths))

    def fingerprints(self, paths: list[str]) -> list[str | None]:
        return list(map(fingerprint, paths))

    def wants(self, name: str, size: int) -> bool:
        """Whether the archive has to be sent. It waits while another supervisor receives it."""
        self._name, self._size = name, size
        with self._refusing():
            node_store.check_own(self._store)
            lock = self._receiving.enter_context(self._folder.with_suffix(".lock").open("wb"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self._folder.exists():
                self._receiving.close()
                return False
            self._archive = self._receiving.enter_context(
                tempfile.TemporaryFile(dir=self._store)  # noqa: SIM115
            )
        return True

    def receive(self, chunk: bytes) -> None:
        with self._refusing():
            self._archive.write(chunk)

    def unpack(self) -> None:
        draft = self._folder.with_suffix(".draft")
        with self._refusing(), self._receiving:
            if name_of(self._archive) != self._name:
                raise tarfile.TarError("it has changed on its way")
            shutil.rmtree(draft, ignore_errors=True)  # Of a supervisor that was killed.
            self._receiving.callback(shutil.rmtree, draft, ignore_errors=True)
            unpack(self._archive, draft)
            draft.rename(self._folder)

    def moved(self, sight: Sight) -> Launch:
        """With the node's paths in place of the project's."""
        if not self._name:
            return self._launch
        plan = replace(self._launch.plan, own_code_copy=self._folder / CODE)
        if sight.project:
            return replace(self._launch, plan=plan)
        layout, mirror = ArchiveLayout.read(self._folder), str(self._folder / FILES)
        places = {name: mirror + real for name, real in layout.places.items()}
        needed = [*map(Path, layout.places), *plan.code_folders]
        trials, temporary = SweepPaths(plan.dir).trials, os.path.dirname(self._store)
        for path in map(str, (*layout.environments, sys.prefix, temporary, plan.dir, trials)):
            if not any(one.is_relative_to(path) for one in needed):
                places[path] = path
        plan = _moved_plan(plan, Relocation(places, mirror))
        searched = [mirror + folder for folder in layout.searched]
        with suppress(OSError):  # `ship` may have left all that is in it.
            plan.root.mkdir(parents=True, exist_ok=True)
        return replace(self._launch, plan=plan, env=_moved_env(self._launch.env, plan, searched))

    def close(self) -> None:
        """It lets go of the node's store."""
        with suppress(OSError):
            self._receiving.close()
        self._held.close()
        node_store.remove_unheld(self._launch.env)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, tarfile.TarError) as error:
            self.close()
            base = os.path.dirname(self._store)
            if is_out_of_space(error):
                raise Refused(
                    f"it has no room in {base} for the project, which takes"
                    f" {format_bytes(2 * self._size)} while it is unpacked. Start Ray there with"
                    " TMPDIR on a larger disk, or send less with `ship`"
                ) from None
            raise Refused(f"it cannot unpack the project in {base} ({error})") from None


def _moved_plan(plan: Plan, moved: Relocation) -> Plan:
    return replace(
        plan,
        objective=_moved_objective(plan.objective, moved),
        root=Path(moved.there(str(plan.root))),
        home=plan.home and Path(moved.there(str(plan.home))),
        python_path=tuple(Path(_moved_entry(str(entry), moved)) for entry in plan.python_path),
        moved=moved,
    )


def _moved_objective(
    objective: str | FromCaller | Command, moved: Relocation
) -> str | FromCaller | Command:
    def there(texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(moved.there, texts))

    if isinstance(objective, str):
        return moved.there(objective)
    if isinstance(objective, Command):
        return replace(objective, argv=there(objective.argv))
    assert isinstance(objective, Shipped)
    return replace(
        objective,
        files=there(objective.files),
        sys_path=tuple(_moved_entry(entry, moved) for entry in objective.sys_path),
        main_file=objective.main_file and moved.there(objective.main_file),
        argv=there(objective.argv),
    )


def _moved_entry(entry: str, moved: Relocation) -> str:
    """One of Python's path, which may be the folder above a package that was sent."""
    for name, there in moved.places.items():
        if name != there and name.startswith(f"{entry}/"):
            return there.removesuffix(name.removeprefix(entry))
    return moved.there(entry)


def _moved_env(env: dict[str, str], plan: Plan, searched: list[str]) -> dict[str, str]:
    """What was sent goes before the node's own install of it, and after the key `env`."""
    moved = {k: v if k in _OF_THE_NODE else plan.moved.there(v) for k, v in env.items()}
    if first := [*map(str, plan.python_path), *searched]:
        entries = (*first, *moved.get("PYTHONPATH", "").split(os.pathsep))
        moved["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, entries)))
    return moved
