"""The progress bar in a notebook: one output of the cell, which is replaced and stays at the end.

It is plain HTML, since widgets need an extension and are lost when the notebook is saved.
"""

import html
import time
import uuid
from collections import deque

from freshsweep.model.sweep import Progress
from freshsweep.system.ipython import running_shell
from freshsweep.views.tally import Tally
from freshsweep.views.text import shorten

UPDATE_S = 0.5
"""Jupyter drops output that comes too fast, and keeps all of it for a browser that is away."""
LATEST_TRIALS = 5
_LONGEST_LINE = 500
_PLAIN_WIDTH = 30


def in_notebook() -> bool:
    """IPython in a terminal has no kernel."""
    return getattr(running_shell(), "kernel", None) is not None


class NotebookBar:
    def __init__(self) -> None:
        self._id = uuid.uuid4().hex
        self._latest: deque[str] = deque(maxlen=LATEST_TRIALS)
        self._shown: dict[str, str] = {}
        self._next_update = 0.0

    def add_trial(self, line: str) -> None:
        """The latest few stand below the bar."""
        self._latest.append(shorten(line, _LONGEST_LINE))

    def draw(self, tally: Tally, progress: Progress) -> None:
        if (now := time.monotonic()) >= self._next_update:
            self._next_update = now + UPDATE_S
            self._show(tally.facts(progress), _share(tally))

    def close(self, tally: Tally, *, stopped: bool) -> None:
        if self._shown:
            # A bar without a value would move for ever in the saved notebook.
            share = float(not stopped) if tally.target is None else _share(tally)
            self._show([*tally.facts(None), "stopped" if stopped else "done"], share)

    def _show(self, facts: list[str], share: float | None) -> None:
        from IPython.display import display

        text = "\n".join(["  ".join(facts), *self._latest])
        value = "" if share is None else f' value="{share:.4g}"'
        filled = "#" * int((share or 0) * _PLAIN_WIDTH)
        forms = {
            "text/plain": f"[{filled:-<{_PLAIN_WIDTH}}] {text}",
            # Outside <pre>, a notebook would typeset what stands between two dollar signs.
            "text/html": '<pre style="white-space: pre-wrap; word-break: normal">'
            f'<progress max="1"{value} style="width: 18em; vertical-align: middle"></progress>'
            f" {html.escape(text)}</pre>",
        }
        if forms != self._shown:
            display(forms, raw=True, display_id=self._id, update=bool(self._shown))
            self._shown = forms


def _share(tally: Tally) -> float | None:
    return min(tally.finished / tally.target, 1) if tally.target else None
