"""What a storage can hold, and making freshsweep's own attributes fit."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy
from optuna.storages import BaseStorage, GrpcStorageProxy, InMemoryStorage

from freshsweep.storage import optuna_compat
from freshsweep.storage.attrs import MAX_VALUE_BYTES

SURE_BYTES = (1 << 16) - 1
"""MySQL's TEXT, the least that Optuna's schema has anywhere."""
_SHORTEST_CUT = 400
_MYSQL_COLUMNS = (
    "SELECT table_name, least(character_maximum_length, @@max_allowed_packet DIV 3)"
    " FROM information_schema.columns WHERE table_schema = database()"
    " AND column_name IN ('value_json', 'distribution_json')"
)


@dataclass(frozen=True)
class Capacity:
    last_step: float = math.inf
    """That of Optuna's column for steps."""
    tables: Mapping[str, int] = field(default_factory=dict)
    is_hidden: bool = False
    """Behind a proxy, only a write can tell whether more than `SURE_BYTES` fits."""
    appends: bool = False
    """Whether an attribute that is written again may take its room again, as in a journal."""

    def bytes_in(self, table: str) -> int:
        return min(self.tables.get(table, MAX_VALUE_BYTES), MAX_VALUE_BYTES)

    def surely_in(self, table: str) -> int:
        return SURE_BYTES if self.is_hidden else self.bytes_in(table)


def capacity_of(storage: BaseStorage) -> Capacity:
    if isinstance(storage, GrpcStorageProxy):
        return Capacity(2**31 - 1, is_hidden=True, appends=True)
    if (database := optuna_compat.database_of(storage)) is None:
        return Capacity(appends=not isinstance(storage, InMemoryStorage))
    if database.engine.dialect.name == "sqlite":
        return Capacity(2**63 - 1)
    if database.engine.dialect.name not in ("mysql", "mariadb"):
        return Capacity(2**31 - 1)
    with database.engine.connect() as connection:  # Its owner may have widened the columns.
        columns = connection.execute(sqlalchemy.text(_MYSQL_COLUMNS))
        return Capacity(2**31 - 1, {table: int(size) for table, size in columns})


def fitted(text: str, room: int) -> str:
    """A trial's entry or the study's header, with as little left out as will make it fit."""
    if len(json.dumps(text)) <= room:
        return text
    fields = json.loads(text)
    for _ in _cuts(fields, room):
        text = json.dumps(fields, separators=(",", ":"))
        if len(json.dumps(text)) <= room:
            break
    return text


def _cuts(fields: dict[str, Any], room: int) -> Iterator[None]:
    """Each makes the fields smaller. What matters least goes first."""
    findings, history = fields.get("findings", []), fields.get("history", [])
    whole = [(fields, "error"), *((f, key) for f in findings for key in ("detail", "where"))]
    texts = [(owner, key, owner[key]) for owner, key in whole if owner.get(key)]
    length = room // 2
    while length >= _SHORTEST_CUT:
        for owner, key, text in texts:
            owner[key] = _shortened(text, length if key != "error" else max(length, room // 32))
        yield None
        length //= 2
    for attempt in history[:-1]:
        attempt.pop("worker", None)
    yield None
    lists = [findings, fields.get("ranks", []), history]
    while len(longest := max(lists, key=lambda items: len(json.dumps(items)))) > 1:
        count = -(-len(longest) // 8)
        del longest[slice(count) if longest is history else slice(-count, None)]
        yield None
    while spare := [key for key, value in fields.items() if isinstance(value, str | list | dict)]:
        del fields[max(spare, key=lambda key: len(json.dumps(fields[key])))]
        yield None


def _shortened(text: str, length: int) -> str:
    """An error's first line names it, and its last lines say where it was raised."""
    if len(text) <= length:
        return text
    left_out = f" [{len(text) - length:,} characters did not fit in the database] "
    return text[: length // 2] + left_out + text[-(length - length // 2) :]
