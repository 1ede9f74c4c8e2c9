"""Warnings of values that the study would record, and that a command would not get."""

import ast
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from freshsweep.config.choices import quoted
from freshsweep.config.placeholders import placeholders_in
from freshsweep.config.space import Space
from freshsweep.system import import_graph

_MOST_NAMED = 5


def warnings_for(command: Sequence[str], space: Space, root: Path) -> Iterator[str]:
    used = placeholders_in(command)
    built_in = used - space.keys()
    spelled_out = space.keys() if built_in & {"values", "overrides"} else space.keys() & used
    if "args" in built_in:
        yield from _left_out({name: space[name] for name in space if name not in spelled_out})
    if "overrides" in built_in:
        yield from _quoted_lists(space)
    misread = {
        (name, "bool")
        for name in spelled_out
        if any(choice is False for choice in space[name].choices or ())
    }
    passed = space if "args" in built_in else spelled_out
    misread |= {(name, "list") for name in passed if space[name].has_containers}
    if misread:
        yield from _misread_by_argparse(command, root, misread)


def _left_out(space: Space) -> Iterator[str]:
    lost = [
        f"{name}={quoted(choice)}"
        for name, parameter in space.items()
        for choice in parameter.choices or ()
        if choice is False or choice is None
    ]
    if lost:
        named = ", ".join(lost[:_MOST_NAMED]) + ", ..." * (len(lost) > _MOST_NAMED)
        yield (
            f"{{args}} leaves out {named}, so the program uses its own default while the study"
            " records that value. Unless the two are the same, as for a store_true flag, write"
            " {values}, which passes false and null too."
        )


def _quoted_lists(space: Space) -> Iterator[str]:
    for name, parameter in space.items():
        texts = (choice for choice in parameter.choices or () if isinstance(choice, str))
        if text := next((text for text in texts if re.fullmatch(r"\[.*\]", text)), None):
            yield (
                f"The choice {quoted(text)} of {name} is text, and Hydra gets it as text. If it is"
                " meant as a list, write it without the quotes."
            )


def _misread_by_argparse(
    command: Sequence[str], root: Path, misread: set[tuple[str, str]]
) -> Iterator[str]:
    """`misread` has parameters with the `type=` that would take their text for another value."""
    files = import_graph.files_named_by(command, root)
    for file, source in import_graph.reachable(files, root).items():
        if b"add_argument" not in source or b"jsonargparse" in source:  # That one reads them.
            continue
        for line, name, kind in _typed_options(source):
            if (name, kind) in misread:
                reading = '"false" as True' if kind == "bool" else "a list as its characters"
                yield (
                    f"{Path(file).name}, line {line}: with type={kind}, argparse reads {reading},"
                    f" so the program will not get the {name} that the study records. Use"
                    " type=json.loads."
                )


def _typed_options(source: bytes) -> Iterator[tuple[int, str, str]]:
    for node in import_graph.nodes_of(source):
        match node:
            case ast.Call(func=ast.Attribute(attr="add_argument"), args=flags, keywords=keywords):
                kinds = [ast.unparse(one.value) for one in keywords if one.arg == "type"]
                names = [str(flag.value) for flag in flags if isinstance(flag, ast.Constant)]
                for name in _names_for(names):
                    yield from ((node.lineno, name, kind) for kind in kinds)


def _names_for(flags: list[str]) -> set[str]:
    """--use-amp may be given {use-amp} or {use_amp}."""
    return {flag.lstrip("-").replace("-", mark) for flag in flags for mark in "-_"}
