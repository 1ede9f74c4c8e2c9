"""The command line. Each command imports what it needs, so that `--help` answers at once."""

from __future__ import annotations

import atexit
import gc
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from freshsweep import passwords
from freshsweep.cli.arguments import (
    ExportFormat,
    FormatOption,
    Number,
    OutputFormat,
    Overrides,
    SweepPlace,
    Target,
)
from freshsweep.cli.ending import OwnStatus, RedactingGroup, exit_status
from freshsweep.model.paths import SweepPaths

if TYPE_CHECKING:
    from freshsweep.storage.lookup import StoredSweep

app = typer.Typer(
    cls=RedactingGroup,
    help="Hyperparameter sweeps for PyTorch in which no trial is changed by the ones before it.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # Its tracebacks can show variables, and with them passwords.
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _find(place: str) -> StoredSweep:
    from freshsweep.storage.lookup import find_sweep

    return find_sweep(place)


def _keep_garbage() -> None:
    """A short command makes little garbage, and would spend a third of its time looking for it."""
    gc.disable()
    atexit.register(gc.freeze)  # Python collects once more as it exits.


def _show_version(asked: bool) -> None:
    if asked:
        import freshsweep

        print(f"freshsweep {freshsweep.__version__}", flush=True)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def run(target: Target, overrides: Overrides = None) -> None:
    """Start, resume or extend a sweep, up to `trials` in all."""
    from freshsweep.config import load_config
    from freshsweep.orchestrator.pool.ray.client import RayPool
    from freshsweep.orchestrator.pool.threads import with_callers_threads

    config = with_callers_threads(load_config(target, overrides or []))
    with closing(RayPool(config, config.folder)) as pool:
        pool.prepare()
        from freshsweep.cli import running

        raise OwnStatus(running.run(config, [target, *(overrides or [])], pool))


@app.command()
def status(sweep: SweepPlace) -> None:
    """Show outcomes, the best trial, running trials, memory and findings."""
    _keep_garbage()
    from freshsweep.storage.backends import refusing
    from freshsweep.storage.notices.glimpse import glimpse_of
    from freshsweep.storage.notices.requests import unanswered
    from freshsweep.views.terminal.status import print_status
    from freshsweep.views.terminal.under_way import StatusNotices
    from freshsweep.views.terminal.verdict import kept_verdict

    stored = _find(sweep)
    outline = stored.outline()
    with refusing(stored.url):
        verdict = kept_verdict(stored.study, len(outline.records))
        notices = StatusNotices(glimpse_of(stored.study), unanswered(stored.study), verdict)
    print_status(outline, notices)


@app.command()
def show(sweep: SweepPlace, number: Number) -> None:
    """Show one trial, with the end of its log."""
    _keep_garbage()
    from freshsweep.views.digest import pick
    from freshsweep.views.terminal.show import print_trial

    stored = _find(sweep)
    facts = stored.facts()
    print_trial(facts, pick(stored.trials, facts.directions, number), stored.trials.record)


@app.command("list")
def list_sweeps(
    folder: Annotated[Path, typer.Argument(help="[default: the current one]")] = Path(),
) -> None:
    """Show the sweeps below a folder: progress, best value, driver and size on disk."""
    from freshsweep.views.terminal.sweep_list import print_sweeps

    print_sweeps(folder)


@app.command()
def logs(
    sweep: SweepPlace,
    number: Number,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until the trial ends.")] = False,
) -> None:
    """Print a trial's output."""
    from freshsweep.views.terminal.logs import print_log

    print_log(_find(sweep), number, follow=follow)


@app.command()
def best(sweep: SweepPlace, form: FormatOption = OutputFormat.text) -> None:
    """Show the best trial's exact parameters and its folder."""
    _keep_garbage()
    from freshsweep.views.terminal.best_trial import print_best

    print_best(_find(sweep), as_json=form == OutputFormat.json)


@app.command()
def stop(
    sweep: SweepPlace,
    number: Annotated[str | None, typer.Argument(help="The trial to end.")] = None,
    drain: Annotated[bool, typer.Option("--drain", help="Let the running trials finish.")] = False,
) -> None:
    """End one trial for good, or stop the sweep as Ctrl-C does."""
    from freshsweep.cli import requesting

    if number is None:
        requesting.stop_sweep(_find(sweep), drain=drain)
    elif drain:
        raise typer.BadParameter("--drain is for the whole sweep; give it no trial's number.")
    else:
        requesting.stop_trial(_find(sweep), number)
    raise OwnStatus(0)


@app.command("set")
def set_keys(
    sweep: SweepPlace, changes: Annotated[list[str], typer.Argument(metavar="KEY=VALUE...")]
) -> None:
    """Change trials, parallel, per_gpu or trial_timeout of a running sweep."""
    from freshsweep.cli import requesting

    requesting.change(_find(sweep), changes)
    raise OwnStatus(0)


@app.command()
def add(
    sweep: SweepPlace, values: Annotated[list[str], typer.Argument(metavar="NAME=VALUE...")]
) -> None:
    """Enqueue a parameter set. What it leaves out is sampled."""
    from freshsweep.cli import requesting

    requesting.add(_find(sweep), values)
    raise OwnStatus(0)


@app.command()
def retry(
    sweep: SweepPlace,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[NUMBER]... [KEY=VALUE]...")
    ] = None,
) -> None:
    """Run the parameters of the failed trials, or of those named, as new trials."""
    from freshsweep.cli import retrying

    raise OwnStatus(retrying.retry(sweep, arguments or []))


@app.command()
def export(
    sweep: SweepPlace,
    form: Annotated[ExportFormat, typer.Option("--format")] = ExportFormat.json,
    steps: Annotated[
        bool, typer.Option("--steps", help="CSV with a row for each reported or logged value.")
    ] = False,
) -> None:
    """Print every trial's record."""
    from freshsweep.views.export import to_csv, to_json
    from freshsweep.views.terminal.printer import write_stdout

    read = _find(sweep).read()
    records, names = read.records, read.metric_names
    as_csv = steps or form == ExportFormat.csv
    write_stdout(to_csv(records, names, steps=steps) if as_csv else to_json(records, names))


@app.command()
def report(
    sweep: SweepPlace,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="[default: report.html in the folder]")
    ] = None,
) -> None:
    """Write one HTML page that opens offline."""
    from freshsweep.storage.backends import file_of
    from freshsweep.views.page.destination import is_stdout
    from freshsweep.views.page.report import write_report
    from freshsweep.views.terminal.printer import write_stdout

    stored = _find(sweep)
    output = output or SweepPaths(stored.folder).report
    write_report(stored.read(), output, file_of(stored.url))
    if not is_stdout(output):
        write_stdout(f"{output}\n")
        raise OwnStatus(0)


@app.command()
def check(
    target: Target, overrides: Overrides = None, form: FormatOption = OutputFormat.text
) -> None:
    """Run the objective twice in one worker, and name what it leaves behind."""
    from freshsweep.cli import solo_commands

    raise OwnStatus(solo_commands.check(target, overrides or [], as_json=form == OutputFormat.json))


@app.command()
def compare(
    target: Target,
    settings: Annotated[
        list[str],
        typer.Argument(metavar="PARAM=A,B...", help="Values to compare, or config keys to set."),
    ],
    form: FormatOption = OutputFormat.text,
) -> None:
    """Run each setting in a fresh process with the same seed, and show memory side by side."""
    from freshsweep.cli import solo_commands

    raise OwnStatus(solo_commands.compare(target, settings, as_json=form == OutputFormat.json))


@app.command()
def replay(
    sweep: SweepPlace,
    number: Number,
    variables: Annotated[
        list[str] | None,
        typer.Argument(metavar="[env.NAME=VALUE]...", help="Values of env, which are not stored."),
    ] = None,
) -> None:
    """Run a trial again with its seed, and say whether the value is the same."""
    from freshsweep.cli import solo_commands

    raise OwnStatus(solo_commands.replay(sweep, number, variables or []))


@app.command()
def confirm(
    sweep: SweepPlace,
    overrides: Overrides = None,
    top: Annotated[int, typer.Option(help="How many of the best trials to run.")] = 3,
    seeds: Annotated[int, typer.Option(help="How many new seeds each of them gets.")] = 5,
    form: FormatOption = OutputFormat.text,
) -> None:
    """Run the best trials on the same new seeds, and say whether the leader really leads."""
    from freshsweep.cli import confirming

    as_json = form == OutputFormat.json
    raise OwnStatus(confirming.confirm(sweep, overrides or [], top, seeds, as_json=as_json))


@app.command()
def convert(
    file: Annotated[str, typer.Argument(help="A W&B sweep file, or a Hydra Optuna sweeper's.")],
) -> None:
    """Print the config for another tool's sweep file; on stderr, what has no counterpart."""
    from freshsweep.config.converting import converter

    draft = converter.convert(file)
    sys.stdout.buffer.write(draft.config_text().encode())  # A config is UTF-8 in any locale.
    sys.stdout.flush()
    print(draft.explanation(), end="", file=sys.stderr)


def main() -> None:
    passwords.known()  # The environment's secrets are hidden from here on.
    for word in sys.argv[1:]:
        passwords.know_url(word.removeprefix("storage="))
    sys.exit(exit_status(lambda: app(prog_name="freshsweep")))
