"""The lines of the caller's code that set a library up, such as `gym.register(...)`."""

import ast
import linecache
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

from freshsweep.audit.names import is_a, is_setter, module_of, words
from freshsweep.audit.source.reach import attribute
from freshsweep.system import user_code
from freshsweep.system.ipython import cell_numbers

_VERBS = ("activate", "autolog", "config", "patch", "setup", "switch")
_BLOCK_NOUNS = ("config", "context", "option", "backend")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
# Their settings are carried in other ways, or are the driver's own.
_ELSEWHERE = {*sys.stdlib_module_names, "absl", "freshsweep", "numpy", "optuna", "ray", "torch"}
_OF_TORCH = ("torch.hub", "torch.multiprocessing", "torch.serialization", "torch._tensor_str")


@dataclass(frozen=True)
class SetupLine:
    place: str
    """As in "train.py:12"."""
    names: tuple[str, ...]
    found: tuple[Any, ...]
    """What the names stand for, as far as that can be seen."""
    is_call: bool
    """Otherwise it assigns to an item or an attribute of the last."""
    is_a_setting: bool
    """Otherwise it starts something that no copy could continue, such as a tracker's run."""
    is_behind: bool
    """It lies on the way to the call of `optimize`, and so has most likely run."""


@dataclass(frozen=True)
class _Source:
    name: str
    tree: ast.Module
    scope: dict[str, Any]
    reached: tuple[int, ...]
    """The lines at which the caller stands. A finished cell stands at its end."""


def setup_lines() -> Iterator[SetupLine]:
    known: dict[int, dict[str, tuple[str, ...]]] = {}  # A notebook's cells share their imports.
    for source in _sources():
        imported = known.setdefault(id(source.scope), {})
        imported |= {name: way for name, way, _ in _imports(source.tree)}
        blocks = set(_open_blocks(source))
        for node, is_behind in _nodes(source.tree, source.reached, is_entered=True):
            target, is_call = _target_of(node)
            if target is None or not (names := _names_in(target)):
                continue
            found = _resolve(names, imported)
            is_a_setting = not is_call or _is_setting(names[-1], is_open=node in blocks)
            starts = node in blocks or names[-1].startswith("init")
            if (is_a_setting or starts) and _is_carried_here(found, names[-1]):
                place = f"{source.name}:{target.lineno}"
                yield SetupLine(place, names, found, is_call, is_a_setting, is_behind)


def imported_for_effect() -> list[str]:
    """Libraries that the script imports and never names, as plugins are."""
    trees = [source.tree for source in _sources() if source.scope is _main()]
    named = {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}
    bound = (one for tree in trees for one in _imports(tree))
    unnamed = {module for name, way, module in bound if name not in named and len(way) == 1}
    return sorted(unnamed & sys.modules.keys() - user_code.user_modules().keys())


def _main() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def _sources() -> Iterator[_Source]:
    stack = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None)]
    cells = cell_numbers()
    scopes = dict.fromkeys(cells, _main()) | {
        str(user_code.module_file(module)): vars(module)
        for module in user_code.user_modules().values()
    }
    for file, scope in scopes.items():
        reached = tuple(line for name, line in stack if name == file)
        with suppress(SyntaxError, ValueError):
            tree = ast.parse("".join(linecache.getlines(file)))
            if file in cells:
                yield _Source(f"In[{cells[file]}]", tree, scope, reached or (sys.maxsize,))
            else:  # A module's top level runs again wherever it is imported.
                yield _Source(os.path.basename(file), tree, scope, reached)


def _open_blocks(source: _Source) -> Iterator[ast.expr]:
    """The context managers around the call of `optimize`."""
    for node in ast.walk(source.tree):
        if isinstance(node, ast.With):
            lines = range(node.body[0].lineno, (node.end_lineno or 0) + 1)
            if any(line in lines for line in source.reached):
                yield from (item.context_expr for item in node.items)


def _nodes(
    parent: ast.AST, reached: tuple[int, ...], *, is_entered: bool
) -> Iterator[tuple[ast.AST, bool]]:
    for node in ast.iter_child_nodes(parent):
        first, last = getattr(node, "lineno", 0), getattr(node, "end_lineno", 0)
        yield node, is_entered and any(first < line for line in reached)
        for decorator in getattr(node, "decorator_list", ()):
            yield ast.Call(decorator, [], []), False
        if isinstance(node, _SCOPES):
            inside = tuple(line for line in reached if first <= line <= last)
            yield from _nodes(node, inside, is_entered=bool(inside))
        else:
            yield from _nodes(node, reached, is_entered=is_entered)


def _target_of(node: ast.AST) -> tuple[ast.expr | None, bool]:
    if isinstance(node, ast.Call):
        return node.func, True
    if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
        return node if isinstance(node, ast.Attribute) else node.value, False
    return None, False


def _names_in(node: ast.expr) -> tuple[str, ...]:
    if isinstance(node, ast.Attribute) and (before := _names_in(node.value)):
        return (*before, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else ()


def _imports(tree: ast.AST) -> Iterator[tuple[str, tuple[str, ...], str]]:
    """Each name that an import binds, the way to its value from `sys.modules`, and the module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name if alias.asname else alias.name.partition(".")[0]
                yield alias.asname or top, (top,), alias.name
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            for alias in node.names:
                yield alias.asname or alias.name, (node.module, alias.name), node.module


def _resolve(names: tuple[str, ...], imported: dict[str, tuple[str, ...]]) -> tuple[Any, ...]:
    """Only what was imported counts: a table or a model is sent with the objective."""
    if (way := imported.get(names[0])) is None:
        return ()
    found = [sys.modules.get(way[0])]
    for name in (*way[1:], *names[1:]):
        if (value := found[-1] if found[-1] is None else attribute(found[-1], name)) is None:
            break
        found.append(value)
    return tuple(found) if found[0] else ()


def _is_setting(name: str, *, is_open: bool) -> bool:
    """Whether a call of this name makes one; `is_open` for that of a `with` block."""
    has_verb = name.islower() and any(word in _VERBS for word in words(name)[:1])
    return is_setter(name) or has_verb or (is_open and any(n in name for n in _BLOCK_NOUNS))


def _is_carried_here(found: tuple[Any, ...], name: str) -> bool:
    if not found:
        return False
    if user_code.is_user_file(user_code.module_file(found[0]) or ""):
        return name.startswith("register")  # `user_globals` has the plain values.
    last = found[-1]
    if is_a(last, ModuleType):
        home = last.__name__
    else:
        home = last.__module__ if type(last) is FunctionType else module_of(type(last))
    package = found[0].__name__.partition(".")[0]
    return package not in _ELSEWHERE or home.startswith(_OF_TORCH)
