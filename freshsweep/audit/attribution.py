"""All that the probes know of who did what: the user's code, or a library by itself."""

from collections.abc import Iterable

from freshsweep.audit.heap.owners import Owners
from freshsweep.audit.origins import Origins
from freshsweep.audit.source.dealings import Dealings
from freshsweep.model.record import SOME_LIBRARY


class Attribution:
    def __init__(self, objective: object, is_a_librarys: bool) -> None:
        self.owners = Owners(objective, is_a_librarys)
        self.dealings = Dealings(self.owners)
        self.origins = Origins(self.owners)
        self.has_imported = False
        """Whether a trial has loaded a library."""

    def loaded(self, module: str) -> None:
        """A trial's import of a library has ended."""
        self.origins.importing = None
        self.has_imported |= self.owners.library(module) is not None
        if module in self.owners.vocabulary.imported:
            self.dealings.is_stale = True

    def names(self, names: Iterable[str]) -> bool:
        """Whether the user's code has any of these names, such as `chdir` or `os.open`."""
        used, dotted = self.owners.vocabulary.used, self.dealings.dotted
        return any(name in used or name in dotted for name in names)

    def unwitnessed(self, is_named: bool) -> str | None:
        """For what nobody was seen to do. It is the user's if no library could have done it."""
        could_have = bool(self.dealings.libraries) or self.has_imported
        could_have |= "compile" in self.owners.vocabulary.used  # torch's compiler is one too.
        return SOME_LIBRARY if could_have and not is_named else None
