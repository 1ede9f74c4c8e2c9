"""Lines and tables for a terminal or a pipe. Nothing is ever cut, and only prose is wrapped."""

from __future__ import annotations

import os
import sys
import textwrap
from collections.abc import Callable, Sequence
from typing import TextIO

from rich.cells import cell_len
from rich.style import Style

from freshsweep.views.text import clean

DEFAULT_WIDTH = 80
GAP = "  "


def is_terminal(stream: TextIO | None) -> bool:
    """Whether the stream understands escape codes."""
    try:
        return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"
    except (AttributeError, OSError, ValueError):
        return False


def encoding_of(stream: TextIO | None) -> str:
    return getattr(stream, "encoding", None) or "utf-8"


def encodable(text: str, stream: TextIO | None) -> str:
    """The text, with escapes for the characters that the stream's encoding lacks."""
    encoding = encoding_of(stream)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def write_stdout(text: str) -> None:
    """Write to stdout, whatever its encoding."""
    print(encodable(text, sys.stdout), end="", flush=True)


def pad(text: str, width: int, *, right: bool = False) -> str:
    spaces = " " * (width - cell_len(text))
    return spaces + text if right else text + spaces


class Printer:
    """Everything it is given is plain text: the only escape codes are its own styles."""

    def __init__(self, stream: TextIO | None, write: Callable[[str], None], styled: bool) -> None:
        self._stream = stream
        self._write = write
        self._styled = styled and not os.environ.get("NO_COLOR")

    @classmethod
    def stdout(cls) -> Printer:
        return cls(sys.stdout, write_stdout, is_terminal(sys.stdout))

    @property
    def width(self) -> int:
        try:
            if self._stream is not None and self._stream.isatty():
                return os.get_terminal_size(self._stream.fileno()).columns or DEFAULT_WIDTH
        except (AttributeError, OSError, ValueError):
            pass
        columns = os.environ.get("COLUMNS", "")
        return max(int(columns), 20) if columns.isdecimal() else DEFAULT_WIDTH

    def paint(self, text: str, style: str) -> str:
        return Style.parse(style).render(text) if style and self._styled else text

    def line(self, text: str = "", style: str = "", indent: int = 0) -> None:
        text = textwrap.indent(clean(text), " " * indent)
        self._write(self.paint(text, style) + "\n")

    def heading(self, text: str) -> None:
        self.line()
        self.line(text, "bold")

    def prose(self, text: str, indent: int = 0) -> None:
        """Sentences, broken between words on a terminal and left whole for a pipe."""
        if is_terminal(self._stream):
            width = max(self.width - indent - 1, 20)
            text = "\n".join(
                textwrap.fill(part, width, break_long_words=False, break_on_hyphens=False)
                for part in clean(text).split("\n")
            )
        self.line(text, indent=indent)

    def table(
        self,
        rows: Sequence[Sequence[str]],
        *,
        header_rows: int = 0,
        figures: bool = False,
        indent: int = 2,
    ) -> None:
        """Rows of equal length. With `figures`, all columns but the first align right."""
        cells = [[encodable(clean(cell), self._stream) for cell in row] for row in rows]
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        for index, row in enumerate(cells):
            padded = (
                pad(cell, widths[column], right=figures and column > 0)
                for column, cell in enumerate(row)
            )
            self.line(GAP.join(padded).rstrip(), "bold" if index < header_rows else "", indent)
