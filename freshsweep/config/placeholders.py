"""A command's argument list: its placeholders, and the text that takes their place."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from freshsweep.config.mistakes import Mistake, closest, shown
from freshsweep.config.other_spellings import macro_hint
from freshsweep.config.spelling import as_text, hydra_text

_LISTS = ("args", "values", "overrides")
_BUILT_IN = (*_LISTS, "trial_dir", "seed", "trial")
_PLACEHOLDER = re.compile(r"\{([+~]{0,2}[^\W\d][\w./@-]*)\}")
_FORMATTED = re.compile(r"(?<!\{)\{([\w./-]+):\d*\.?\d*[defg]\}")
_GROWING = re.compile(r"(?<!\{)\{([0-9]{1,15}) ?\* ?segments\}")
_OPTION = re.compile(r"--?[^\W\d][\w.-]*")


@dataclass(frozen=True)
class _Slot:
    name: str


def render_command(
    command: Sequence[str],
    params: Mapping[str, Any],
    *,
    trial_dir: Path,
    seed: int,
    trial: int = 0,
    declared: Collection[str] = (),
    generation: int = 0,
) -> list[str]:
    """One trial's argument list. A name that `params` lacks is an inactive parameter.

    One that is `declared` as `trial` or `values` hides that placeholder even while it is inactive.
    """
    values = {"trial_dir": trial_dir, "seed": seed, **params}
    if "trial" not in declared:
        values.setdefault("trial", trial)
    rendered: list[str] = []
    follows_option = False
    for argument in command:
        parts = _split(_GROWING.sub(lambda n: str(int(n[1]) * (generation + 1)), argument))
        match parts:
            case [_Slot("args")] if "args" not in params:
                rendered += [
                    f"--{name}" if value is True else f"--{name}={as_text(value)}"
                    for name, value in params.items()
                    if value is not False and value is not None
                ]
            case [_Slot("values")] if "values" not in {*params, *declared}:
                rendered += [f"--{name}={as_text(value)}" for name, value in params.items()]
            case [_Slot("overrides")] if "overrides" not in params:
                rendered += [f"{name}={hydra_text(value)}" for name, value in params.items()]
            case [_Slot(name)] if name not in values:
                if follows_option:
                    rendered.pop()
            case [str(key), _Slot(name)] if name not in values and re.fullmatch(r"\S+=", key):
                pass
            case _:
                texts = (
                    p if isinstance(p, str) else as_text(values.get(p.name, "")) for p in parts
                )
                rendered.append("".join(texts))
        follows_option = _OPTION.fullmatch(argument) is not None
    return rendered


def check_command(value: object) -> list[str]:
    if not isinstance(value, list | tuple) or not value:
        raise Mistake('expected a list with one item per argument: [python, train.py, "{args}"]')
    arguments = []
    for index, item in enumerate(value):
        if isinstance(item, Mapping) and list(item.values()) in ([None], [""]):
            item = f"{{{next(iter(item))}}}"  # YAML reads an unquoted {args} as a mapping.
        if not isinstance(item, str | int | float | Path):
            raise Mistake(f"expected one argument, not {shown(item)}; put it in quotes", index)
        if "\0" in str(item):
            raise Mistake("holds a NUL character; remove it", index)
        arguments.append(as_text(item))
    if not arguments[0].strip() or re.match(r"(python[\d.]*|torchrun|bash|sh) ", arguments[0]):
        raise Mistake('must be the program alone, as in [python, train.py, "{args}"]', 0)
    return arguments


def check_placeholders(command: Sequence[str], parameters: Collection[str]) -> None:
    for index, argument in enumerate(command):
        parts = _split(argument)
        for name in (part.name for part in parts if isinstance(part, _Slot)):
            if name in parameters:
                continue
            if f"${{{name}}}" in argument and (hint := macro_hint(name)):
                raise Mistake(hint, index)
            if name in _LISTS and len(parts) > 1:
                raise Mistake(f"{{{name}}} becomes several arguments; make it its own item", index)
            if name not in _BUILT_IN:
                meant = closest(name, [*parameters, *_BUILT_IN])
                fix = f"did you mean {{{meant}}}?" if meant else "add it to space."
                problem = f"unknown placeholder {{{name}}}; {fix} As text, write {{{{{name}}}}}"
                raise Mistake(problem, index)
        for name in _FORMATTED.findall(argument):
            if name in parameters:
                raise Mistake(f"a placeholder takes no format; write {{{name}}}", index)


def check_passable(command: Sequence[str], choices: Sequence[Any] | None) -> None:
    """Refuse a choice that cannot become an argument of this command."""
    spell = hydra_text if "{overrides}" in command else as_text
    if any("\0" in spell(choice) for choice in choices or ()):
        raise Mistake("no argument can hold a NUL character; remove it")


def placeholders_in(command: Sequence[str]) -> set[str]:
    parts = (part for argument in command for part in _split(argument))
    return {part.name for part in parts if isinstance(part, _Slot)}


def has_placeholder(argument: str) -> bool:
    return _split(argument) != [argument]


def _split(argument: str) -> list[str | _Slot]:
    """Text and placeholders. A "}}" that closes two single braces, as in JSON, stays as it is."""
    parts: list[str | _Slot] = []
    text: list[str] = []
    opened: list[str] = []
    position = 0
    while position < len(argument):
        token = argument[position]
        if argument.startswith("{{", position):
            opened.append(token := "{{")
        elif slot := _PLACEHOLDER.match(argument, position):
            parts += ["".join(text), _Slot(slot[1])]
            text, position = [], slot.end()
            continue
        elif token == "{":
            opened.append(token)
        elif token == "}":
            closes_single = bool(opened) and opened.pop() == "{"
            if not closes_single and argument.startswith("}}", position):
                token = "}}"
        text.append(token[0])
        position += len(token)
    return [part for part in (*parts, "".join(text)) if part != ""]
