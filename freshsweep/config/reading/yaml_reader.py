"""Reads YAML from the parser's events, so that limits apply before anything is expanded."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import yaml

from freshsweep.config import limits
from freshsweep.config.mistakes import Mistake, shown
from freshsweep.config.scalars import Bare

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_CORE = "tag:yaml.org,2002:"
_TYPE_TAGS = {_CORE + name for name in ("int", "float", "bool", "null")}
_TAGS = {None, "!", _CORE + "str", _CORE + "seq", _CORE + "map", *_TYPE_TAGS}


def read_yaml(text: str) -> Any:
    """Dicts, lists, quoted text and Bare words. Keys are always text."""
    try:
        return _TreeBuilder(yaml.parse(text, Loader=_LOADER)).document()
    except yaml.MarkedYAMLError as error:
        # str(error) quotes the line, which may hold a password.
        raise Mistake(_explain(error, text)) from None
    except (yaml.YAMLError, UnicodeError):
        raise Mistake("holds a character that YAML forbids; save it as plain UTF-8 text") from None


class _TreeBuilder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._count = 0

    def document(self) -> Any:
        found: Any = Bare("")
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (node := self._node(event, 0)) != Bare(""):
                if found != Bare(""):
                    raise _at(event, "a second document starts here; remove the --- before it")
                found = node
        return found

    def _node(self, event: Any, depth: int) -> Any:
        if depth > limits.MAX_DEPTH:
            raise _at(event, limits.TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _at(event, "this alias has no finished anchor; quote text that starts with *")
            node, size = self._anchors[event.anchor]
            self._spend(size, event)
            return node
        if event.tag not in _TAGS:
            raise _at(event, "YAML tags are not supported; quote text that starts with !")
        before = self._count
        self._spend(1, event)
        if isinstance(event, yaml.ScalarEvent):
            bare = event.tag in _TYPE_TAGS or (event.tag is None and not event.style)
            node = Bare(event.value) if bare else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            node = [self._node(item, depth + 1) for item in self._children()]
        else:
            node = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = (node, self._count - before)
        return node

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for event in self._children():
            key, value = self._node(event, depth), self._node(next(self._events), depth)
            name = key.text if isinstance(key, Bare) else key
            if key == Bare("<<"):
                for base in value if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise _at(event, "<< merges mappings only")
                    merged = base | merged
            elif not isinstance(name, str):
                raise _at(event, "a key must be text; quote a value that starts with { or [")
            elif name in own:
                raise _at(event, f"repeated key {shown(name)}; keep one of the two")
            else:
                own[name] = value
        return merged | own

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _spend(self, values: int, event: Any) -> None:
        self._count += values
        if self._count > limits.MAX_VALUES:
            raise _at(event, limits.TOO_MANY_VALUES)


def _at(event: Any, problem: str) -> Mistake:
    return Mistake(f"line {event.start_mark.line + 1}: {problem}")


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    lines = text.split("\n")
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    problem, context = error.problem or "", error.context or ""
    if "nesting depth" in problem:  # libyaml reads ahead, and may meet its own limit first.
        return f"line {index + 1}: {limits.TOO_DEEP}"
    if "escape" in problem or "hexdecimal" in problem:
        fix = "put text that holds a backslash in single quotes"
    elif re.match(r" *\t", lines[index]):
        fix = "indent with spaces, not tabs"
    elif "flow" in context and re.search(r"[^\s\[,\"']\{|\}[^\s,\]}\"']", lines[index]):
        fix = 'quote a value that holds braces, as in "--lr={lr}"'
    elif error.context_mark and ("flow" in context or "quoted" in context):
        fix = f"check the commas, and close what line {error.context_mark.line + 1} opens"
    elif error.context_mark and "simple key" in context:
        index, fix = error.context_mark.line, 'write "key: value", with a space after the colon'
    else:
        fix = 'check the indentation, and quote a value that holds ": " or starts with a symbol'
    return f"line {index + 1}: not valid YAML ({problem}); {fix}"
