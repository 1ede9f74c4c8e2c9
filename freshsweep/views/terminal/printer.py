"""Lines and tables for a terminal or a pipe. Nothing is ever cut, and a pipe gets no wrapping."""

from __future__ import annotations

import os
import sys
import textwrap
from collections.abc import Sequence
from functools import cached_property
from typing import IO, TYPE_CHECKING

from freshsweep.views.text import clean

if TYPE_CHECKING:
    from rich.console import Console

GAP = "  "


def is_terminal(stream: IO[str] | None) -> bool:
    """Whether the stream understands escape codes."""
    try:
        return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"
    except (AttributeError, OSError, ValueError):
        return False


def encoding_of(stream: IO[str] | None) -> str:
    return getattr(stream, "encoding", None) or "utf-8"


def encodable(text: str, stream: IO[str] | None) -> str:
    """The text, with escapes for the characters that the stream's encoding lacks."""
    return text.encode(encoding_of(stream), "backslashreplace").decode(encoding_of(stream))


def write_stdout(text: str) -> None:
    """Write to stdout, whatever its encoding."""
    print(encodable(text, sys.stdout), end="", flush=True)


class Printer:
    """Everything it is given is plain text: the only escape codes are its own styles."""

    def __init__(self, stream: IO[str], styled: bool) -> None:
        self._stream = stream
        self._styled = styled

    @classmethod
    def stdout(cls) -> Printer:
        return cls(sys.stdout, is_terminal(sys.stdout))

    @cached_property
    def console(self) -> Console:
        from rich.console import Console  # Slow to import, and plain lines don't need it.

        return Console(
            file=self._stream,
            force_terminal=self._styled,
            force_jupyter=False,
            color_system=None if os.environ.get("NO_COLOR") else "auto",
            soft_wrap=True,
            markup=False,
            emoji=False,
            highlight=False,
        )

    def line(self, text: str = "", style: str = "", indent: int = 0) -> None:
        text = encodable(textwrap.indent(clean(text), " " * indent), self._stream)
        if self._styled:
            self.console.print(text, style=style)
        else:
            print(text + "\n", end="", file=self._stream, flush=True)

    def heading(self, text: str) -> None:
        self.line()
        self.line(text, "bold")

    def prose(self, text: str, indent: int = 0) -> None:
        """Sentences, broken between words on a terminal and left whole for a pipe."""
        if is_terminal(self._stream):
            width = max(self.console.width - indent - 1, 20)
            text = textwrap.fill(clean(text), width, break_long_words=False, break_on_hyphens=False)
        self.line(text, indent=indent)

    def table(
        self,
        rows: Sequence[Sequence[str]],
        *,
        header_rows: int = 0,
        figures: bool = False,
        indent: int = 2,
        fold: bool = True,
    ) -> None:
        """With `figures`, all columns but the first align right. What is copied must not `fold`."""
        from rich.table import Table

        table = Table.grid(padding=(0, len(GAP), 0, 0))
        for column in range(len(rows[0]) if rows else 0):
            table.add_column(justify="right" if figures and column else "left", overflow="fold")
        for row in rows:
            table.add_row(*(encodable(clean(cell), self._stream) for cell in row))
        width = max(self.console.width - indent, 20) if fold and self._styled else sys.maxsize
        options = self.console.options.update_width(width)
        for index, line in enumerate(self.console.render_lines(table, options, pad=False)):
            text = "".join(segment.text for segment in line).rstrip()
            self.line(text, "bold" if index < header_rows else "", indent)
