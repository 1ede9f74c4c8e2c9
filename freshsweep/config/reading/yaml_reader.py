"""Reads YAML from the parser's events, so that no word is typed and no alias is expanded."""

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
_FIXES = {  # By what the line of a syntax error holds.
    r"^ *\t": "indent with spaces, not tabs",
    r"\\": "put text that holds a backslash in single quotes",
    r"[^\s\[,\"']\{|\}[^\s,\]}\"']": 'quote a value that holds braces, as in "--lr={lr}"',
    "": "check the indentation, the brackets and the quotes, and put a space after a colon",
}


def read_yaml(text: str) -> Any:
    """Dicts, lists, quoted text and Bare words. Keys are always text."""
    try:
        return _TreeBuilder(yaml.parse(text, Loader=_LOADER)).document()
    except RecursionError:
        raise Mistake(limits.TOO_DEEP) from None
    except yaml.MarkedYAMLError as error:
        # str(error) quotes the line, which may hold a password.
        raise Mistake(_explain(error, text)) from None
    except (yaml.YAMLError, UnicodeError):
        raise Mistake("holds a character that YAML forbids; save it as plain UTF-8 text") from None


class _TreeBuilder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, Any] = {}

    def document(self) -> Any:
        found: Any = Bare("")
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (node := self._node(event)) != Bare(""):
                if found != Bare(""):
                    raise _at(event, "a second document starts here; remove the --- before it")
                found = node
        return found

    def _node(self, event: Any) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _at(event, "this alias has no finished anchor; quote text that starts with *")
            return self._anchors[event.anchor]
        if event.tag not in _TAGS:
            raise _at(event, "YAML tags are not supported; quote text that starts with !")
        node: Any
        if isinstance(event, yaml.ScalarEvent):
            bare = event.tag in _TYPE_TAGS or (event.tag is None and not event.style)
            node = Bare(event.value) if bare else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            node = [self._node(item) for item in self._children()]
        else:
            node = self._mapping()
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _mapping(self) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for event in self._children():
            key, value = self._node(event), self._node(next(self._events))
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


def _at(event: Any, problem: str) -> Mistake:
    return Mistake(f"line {event.start_mark.line + 1}: {problem}")


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    index = error.problem_mark.line if error.problem_mark else 0
    line = "".join(text.split("\n")[index : index + 1])
    problem = error.problem
    if error.context_mark and error.context_mark.line != index:
        problem = f"{problem} {error.context} from line {error.context_mark.line + 1}"
    fix = next(fix for pattern, fix in _FIXES.items() if re.search(pattern, line))
    return f"line {index + 1}: not valid YAML ({problem}); {fix}"
