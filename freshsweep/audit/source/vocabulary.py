"""What the user's code names, read from its bytecode."""

import dis
import sys
from types import CodeType
from typing import Any, NamedTuple

_BY_STRING = frozenset({"setattr", "__setattr__", "__dict__", "patch", "vars"})
_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_WRITES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE_ATTR", "DELETE_SUBSCR")
LONGEST_STRING = 100

Chain = tuple[str, ...]


class Mention(NamedTuple):
    """A global with the attributes that follow it, such as `plt.rcParams.update`."""

    scope: dict[str, Any]
    """Where the first name is found. For what a function imports itself, `sys.modules`."""
    names: Chain
    is_written: bool
    """Whether an item or an attribute of it is assigned, or a variable is made to hold it."""


def _variable(step: dis.Instruction) -> object:
    """The local variable that it loads last. From Python 3.13 on, one may handle two."""
    if "LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF":
        return step.argval[-1] if type(step.argval) is tuple else step.argval
    return None


def _start(step: dis.Instruction) -> object:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


class Vocabulary:
    """The names in the user's code."""

    def __init__(self) -> None:
        self.used: set[str] = set()
        self.assigned: set[str] = set()
        """Attributes that it sets, on anything but `self`."""
        self.strings: set[str] = set()
        self.imported: set[str] = set()
        """The modules that its functions import as they run."""
        self.mentions: list[Mention] = []
        self._mentioned: set[tuple[int, Chain, bool]] = set()

    def learn(
        self, code: CodeType, scope: dict[str, Any], imports: dict[object, Chain] | None = None
    ) -> None:
        """`imports` has the variables that an enclosing function has imported."""
        strings = [text[:LONGEST_STRING] for text in code.co_consts if type(text) is str]
        self.used.update(code.co_names)
        self.strings.update(strings)
        if _BY_STRING.intersection(code.co_names):
            self.used.update(strings)
            self.assigned.update(text.rpartition(".")[2] for text in strings)
        imports = dict(imports or {})
        if code.co_names or imports:
            steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
            imports |= self._imports(steps)
            self._read(steps, scope, imports)
        for inner in code.co_consts:
            if type(inner) is CodeType and code.co_name != "<module>":  # The graph finds those.
                self.learn(inner, scope, imports)

    def _imports(self, steps: list[dis.Instruction]) -> dict[object, Chain]:
        """For each variable that an import sets, the way to its value from `sys.modules`."""
        found: dict[object, Chain] = {}
        module, takes_names = "", False
        value: Chain = ()
        for index, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                module, takes_names = step.argval, steps[index - 1].argval is not None
                value = (module.partition(".")[0],)
                self.imported.add(module)
            elif step.opname == "IMPORT_FROM":
                value = (module, step.argval) if takes_names else (module,)
                self.imported.add(".".join(value))
            elif value and step.opname.startswith("STORE_"):
                found[step.argval[0] if type(step.argval) is tuple else step.argval] = value
                value = ()
        return found

    def _read(
        self, steps: list[dis.Instruction], scope: dict[str, Any], imports: dict[object, Chain]
    ) -> None:
        targets = {_start(step) for step in steps if step.opname in _WRITES}
        names: Chain = ()
        home, start, variable = scope, None, None
        for step in steps:
            if names and step.opname in _ATTRIBUTES:
                names, variable = (*names, step.argval), None
                continue
            if step.opname == "STORE_ATTR" and variable != "self":
                self.assigned.add(step.argval)
            if names:
                self._mention(home, names, start in targets or step.opname.startswith("STORE_"))
            variable, start = _variable(step), _start(step)
            if step.opname in _GLOBALS:
                home, names = scope, (step.argval,)
            else:
                home, names = sys.modules, imports.get(variable, ())

    def _mention(self, scope: dict[str, Any], names: Chain, is_written: bool) -> None:
        if (key := (id(scope), names, is_written)) not in self._mentioned:
            self._mentioned.add(key)
            self.mentions.append(Mention(scope, names, is_written))
