"""The CSV export's table as a pandas DataFrame."""

from collections.abc import Sequence

import pandas
from pydantic import JsonValue

from freshsweep.model.record import TrialRecord
from freshsweep.views import export
from freshsweep.views.text import clean

_WITH_GAPS: dict[type, str] = {bool: "boolean", int: "Int64"}
_INT64_END = 2**63
_EXACT_FLOATS_END = 2**53


def to_frame(
    records: Sequence[TrialRecord], names: export.Names = None, *, steps: bool = False
) -> pandas.DataFrame:
    columns, rows = (export.step_table if steps else export.flat_table)(records, names)
    series = []
    for name, usual in columns.items():
        cells = [export.plain(row.get(name), strict=False) for row in rows]
        series.append(pandas.Series(cells, dtype=_dtype(cells, usual), name=clean(name)))
    return pandas.concat(series, axis="columns")


def _dtype(cells: list[JsonValue], usual: type) -> type | str:
    """pandas by itself would round the integers of a column with a gap, such as seeds."""
    known = [cell for cell in cells if cell is not None]
    kinds = {type(cell) for cell in known} or {usual}
    largest = max((abs(cell) for cell in known if isinstance(cell, int)), default=0)
    if kinds == {int, float} and largest <= _EXACT_FLOATS_END:
        return float
    if len(kinds) > 1 or kinds & {list, dict} or largest >= _INT64_END:
        return object
    (kind,) = kinds
    return _WITH_GAPS.get(kind, kind) if len(known) < len(cells) else kind
