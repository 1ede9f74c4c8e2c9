"""A config that is being translated, what its reader must be told, and its YAML."""

import math
import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import yaml

from freshsweep.config import scalars
from freshsweep.config.choices import hashable, quoted
from freshsweep.config.mistakes import Mistake, printable, shown
from freshsweep.passwords import redact

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan\b|-?inf\b"
_ORDER = (
    "name",
    "command",
    "env",
    "metric",
    "direction",
    "trials",
    "target",
    "parallel",
    "sampler",
    "pruner",
    "storage",
)
_WIDTH = 100
_COMMENT = textwrap.TextWrapper(
    _WIDTH, "# ", "#   ", break_long_words=False, break_on_hyphens=False
)


class Topic(Enum):
    TO_DO = "To fill in"
    LOST = "No counterpart"
    ASSUMED = "Assumed or changed"


@dataclass(frozen=True)
class Remark:
    topic: Topic
    where: str
    """The key in the file that is translated."""
    text: str

    def __str__(self) -> str:
        return printable(redact(f"{self.where}: {self.text}"))


@dataclass
class Draft:
    keys: dict[str, Any] = field(default_factory=dict)
    space: dict[str, dict[str, Any]] = field(default_factory=dict)
    remarks: list[Remark] = field(default_factory=list)

    def to_do(self, where: str, text: str) -> None:
        self.remarks.append(Remark(Topic.TO_DO, where, text))

    def lost(self, where: str, text: str) -> None:
        self.remarks.append(Remark(Topic.LOST, where, text))

    def assumed(self, where: str, text: str) -> None:
        self.remarks.append(Remark(Topic.ASSUMED, where, text))

    def leave_out(self, keys: Iterable[str], prefix: str = "") -> None:
        for key in keys:
            self.lost(prefix + key, "left out.")

    def note_gpus(self) -> None:
        self.assumed("gpus", "a trial sees one GPU, not all of the machine's; for more, set gpus.")

    def set_name(self, where: str, value: object) -> None:
        name = scalars.under(scalars.text, value, where).strip()
        self.keys["name"] = re.sub(r"[/\x00-\x1f]", "-", name)
        if self.keys["name"] != name:
            self.assumed(where, f"it also names a folder, so it is {shown(self.keys['name'])}.")

    def choices(self, where: str, values: Iterable[Any]) -> dict[str, Any]:
        distinct: dict[Any, Any] = {}
        for value in values:
            if (key := hashable(value)) in distinct:
                self.assumed(where, f"{quoted(value)} equals an earlier value, and is left out.")
            distinct.setdefault(key, value)
        return {"choices": list(distinct.values())}

    def values_of(self, name: str) -> list[Any]:
        """Those that are listed; none for a range."""
        entry = self.space[name]
        return [entry["value"]] if "value" in entry else list(entry.get("choices", []))

    def _under(self, topic: Topic) -> list[Remark]:
        return [remark for remark in dict.fromkeys(self.remarks) if remark.topic is topic]

    def explanation(self) -> str:
        lines = []
        for topic in Topic:
            if remarks := self._under(topic):
                lines += [f"{topic.value}:", *(f"  {remark}" for remark in remarks)]
        return "".join(f"{line}\n" for line in lines)

    def config_text(self) -> str:
        lines = [_COMMENT.fill(f"FILL IN {remark}") for remark in self._under(Topic.TO_DO)]
        for key in sorted(self.keys, key=_ORDER.index):
            line = f"{key}: {_flow(value := self.keys[key])}"
            if isinstance(value, list) and len(line) > _WIDTH:
                line = "\n".join([f"{key}:", *(f"  - {_flow(item)}" for item in value)])
            lines.append(line)
        if self.space:
            lines += ["space:", *(f"  {_flow(k)}: {_flow(v)}" for k, v in self.space.items())]
        return "".join(f"{line}\n" for line in lines)


def constant(value: Any) -> dict[str, Any]:
    """A mapping under `value` could be taken for a group of parameters."""
    return {"choices": [value]} if isinstance(value, Mapping) else {"value": value}


def literal(text: str) -> str:
    """A command's argument that reaches the program as this text."""
    return text.replace("{", "{{").replace("}", "}}")


def metric_pattern(name: str) -> str:
    """Finds `name 0.5`, `name=0.5`, `'name': 0.5` and `name: tensor(0.5)`, but not `val_name`."""
    return rf"""(?<![\w/.-]){re.escape(name)}["']?[\s:=]+(?:[\w.]+\()?({_NUMBER})"""


def mapping(value: object) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise Mistake(f"expected keys with values, not {shown(value)}")
    return dict(value or {})


class _Writer(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, value: str) -> yaml.ScalarNode:
        """PyYAML alone would leave the text 1e-3 bare, which a config reads as a number."""
        style = "'" if scalars.meaning(value) != value else None
        return self.represent_scalar(
            "tag:yaml.org,2002:str", value, style if value.isprintable() else '"'
        )


_Writer.add_representer(str, _Writer.text)


def _flow(value: Any) -> str:
    """On one line, and valid both inside brackets and outside."""
    text = yaml.dump(
        [value],
        Dumper=_Writer,
        default_flow_style=True,
        sort_keys=False,
        width=math.inf,
        allow_unicode=True,
    )
    return text.strip()[1:-1]
