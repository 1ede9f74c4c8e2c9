"""The arguments and options that the commands share."""

from enum import StrEnum
from typing import Annotated

import typer


class ExportFormat(StrEnum):
    json = "json"
    csv = "csv"


class OutputFormat(StrEnum):
    text = "text"
    json = "json"


Target = Annotated[
    str, typer.Argument(help="A config file, file.py:function or package.module:function.")
]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Config keys to override.")
]
SweepPlace = Annotated[str, typer.Argument(help="A sweep's folder or its config file.")]
Number = Annotated[str, typer.Argument(help='A trial\'s number, or "best".')]
FormatOption = Annotated[OutputFormat, typer.Option("--format")]
