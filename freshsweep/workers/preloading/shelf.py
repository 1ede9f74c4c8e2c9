"""Preloaded modules, which a trial cannot see until it imports them. Their imports then replay."""

import os
import sys
from dataclasses import dataclass, field
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from freshsweep.trials.pools.inheritance import APPLIED_VARIABLES
from freshsweep.workers.preloading import effects
from freshsweep.workers.preloading.edit import Edit, Site, merged
from freshsweep.workers.preloading.effects import Differs, Edits, Undo
from freshsweep.workers.preloading.late import Unrepeatable
from freshsweep.workers.preloading.recorded import RecordedImport, set_by_imports, with_dependents
from freshsweep.workers.preloading.recorder import Recorder


@dataclass
class _Replay:
    """One import of a trial's, with all that it imports in turn."""

    modules: list[RecordedImport] = field(default_factory=list)
    running: list[RecordedImport] = field(default_factory=list)
    undoing: list[Undo] = field(default_factory=list)


class Shelf:
    def __init__(self, recorder: Recorder) -> None:
        self.dropped: set[str] = set()
        """Those that this process imports in the ordinary way after all."""
        self._journal, self._mentions = recorder.log.journal, recorder.mentions
        self._switches = recorder.switches
        self._by_name = {module.name: module for module in recorder.modules if not module.failed}
        self._waiting = set(recorder.modules)
        self._set_by_imports = set_by_imports(recorder.modules)
        self._adders = recorder.log.adders
        self._redone: set[Edit] = set()
        self._replayed: dict[tuple[Site, Any], list[Edit]] = {}  # Since the journal was read.
        self._journal.narrow(self._mentions.reaching)
        self._trials_edits: dict[tuple[Site, Any], tuple[Edit, int]] = {}
        self._touched = 0  # The mask of the modules that could read one of those.
        self._switches_now: dict[str, object] | None = None
        self._variables_now: dict[str, str] | None = None
        # What libraries do around a fork, such as replacing their locks, is not the trial's doing.
        forget = self._journal.take
        os.register_at_fork(
            before=self._note_the_trials_edits, after_in_parent=forget, after_in_child=forget
        )

    def take(self, spec: ModuleSpec) -> Any:
        """The module, or None if it has to be imported in the ordinary way."""
        module = self._by_name.get(spec.name)
        if module is None or module not in self._waiting:
            return None
        self._note_the_trials_edits()
        self._switches_now = self._variables_now = None
        replay = _Replay()
        try:
            if module.origin != spec.origin:
                replay.running.append(module)
                raise Differs("another file")
            self._replay(module, replay)
            self._check_partners(replay)
        except Differs as reason:
            for undo in reversed(replay.undoing):
                undo()
            self._waiting.update(replay.modules)
            self._replayed.clear()
            self._drop(replay.running[-1], str(reason))
            return self.take(spec)
        return sys.modules[spec.name]

    def _replay(self, module: RecordedImport, replay: _Replay) -> None:
        self._waiting.remove(module)
        replay.modules.append(module)
        replay.running.append(module)
        for step in module.script:
            if isinstance(step, RecordedImport):
                if step in self._waiting:
                    self._replay(step, replay)
            elif not isinstance(step, Edits):
                replay.undoing.append(step.redo())
            else:
                for edit in (edit for edit in step.edits if edit not in self._redone):
                    replay.undoing += effects.redo_edit(edit), partial(self._redone.remove, edit)
                    self._redone.add(edit)
                    self._replayed.setdefault((edit.site, edit.key), []).append(edit)
        for edit, was_made in module.edits_seen:
            if (edit in self._redone) != was_made:
                raise Differs(edit.place)
        self._check_surroundings(module)
        replay.running.pop()

    def _check_partners(self, replay: _Replay) -> None:
        for module in replay.modules:
            for partner, edit in module.partners.items():
                if partner in self._waiting:
                    replay.running.append(module)
                    raise Differs(edit.place)

    def _check_surroundings(self, module: RecordedImport) -> None:
        if self._touched >> module.number & 1:
            edits = self._trials_edits.values()
            raise Differs(next(edit.place for edit, mask in edits if mask >> module.number & 1))
        if module.switches is not None:
            now = self._switches_now = self._switches_now or self._switches.read()
            if now != module.switches:
                raise Differs(next(key for key in now if now[key] != module.switches.get(key)))
        if module.argv not in (None, sys.argv):
            raise Differs("sys.argv")
        if module.folder is not None and module.folder != os.getcwd():
            raise Differs("the working folder")
        if module.variables is not None:
            for name, _ in module.variables.items() ^ self._variables().items():
                is_settled = name in self._set_by_imports or name in APPLIED_VARIABLES
                if not is_settled and module.may_read(name):
                    raise Differs(name)
        if sys.path != module.path and (others := list({*sys.path} ^ {*module.path})):
            specs = (PathFinder.find_spec(package, others) for package in module.packages)
            if any(spec and spec.origin for spec in specs):
                raise Differs("sys.path")

    def _variables(self) -> dict[str, str]:
        """As the import began. What imports set themselves is compared in their scripts."""
        self._variables_now = self._variables_now or dict(os.environ)
        return self._variables_now

    def _note_the_trials_edits(self) -> None:
        replayed, self._replayed = self._replayed, {}
        for edit in self._journal.take():
            for ours in replayed.get((edit.site, edit.key), ()):
                edit.old = merged(edit.old, ours.old, ours.new) if ours.is_of_members else ours.new
            if earlier := self._trials_edits.pop((edit.site, edit.key), None):
                edit.old = earlier[0].old
            readers = self._mentions.readers(edit)
            if edit.is_of_members:  # To add to a list is not to read it.
                readers &= ~self._adders.get(edit.site, 0)
            if readers:
                self._trials_edits[edit.site, edit.key] = edit, readers
        self._touched = 0
        for _, readers in self._trials_edits.values():
            self._touched |= readers

    def _drop(self, module: RecordedImport, reason: str) -> None:
        dropped = with_dependents([module], self._waiting)
        why = f"may read {reason}, which differs between trials"
        if not all(one.is_repeatable for one in dropped):
            alike = (one.name for one in self._waiting if self._difference(one) == reason)
            raise Unrepeatable(dict.fromkeys((module.name, *alike), why))
        print(f"freshsweep: {module.name} is imported anew, because it {why}.", file=sys.stderr)
        self._waiting -= dropped
        self.dropped |= {one.name for one in dropped}

    def _difference(self, module: RecordedImport) -> str | None:
        try:
            self._check_surroundings(module)
        except Differs as reason:
            return str(reason)
        return None
