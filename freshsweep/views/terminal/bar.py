"""The progress bar on a terminal, which is gone when the run ends."""

import sys

from rich import progress, table
from rich.console import Console

from freshsweep.model.sweep import Progress
from freshsweep.views.tally import Tally
from freshsweep.views.terminal.printer import GAP, is_terminal


class TerminalBar:
    """What is printed on its console goes above it."""

    def __init__(self, console: Console, target: int | None) -> None:
        # On a narrow terminal the bar gives way first, and then the last facts.
        facts = table.Column(
            no_wrap=True, overflow="crop" if console.options.ascii_only else "ellipsis"
        )
        self._bar = progress.Progress(
            progress.BarColumn(30, complete_style="green"),
            progress.TextColumn("{task.description}", markup=False, table_column=facts),
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=is_terminal(sys.stdout),  # What a callback prints goes above the bar.
        )
        self._task = self._bar.add_task("", total=target)
        self._bar.start()
        console.show_cursor()  # A driver that is killed could not bring it back.

    def draw(self, tally: Tally, now: Progress) -> None:
        facts = GAP.join(tally.facts(now))
        self._bar.update(
            self._task,
            completed=tally.finished,
            total=tally.target,
            description=facts,
            refresh=True,
        )

    def close(self) -> None:
        self._bar.stop()
