"""`freshsweep report`: one HTML file that opens offline."""

import base64
import hashlib
import sys
from dataclasses import replace
from datetime import datetime
from importlib import resources
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from freshsweep.model import standings
from freshsweep.model.sweep import Sweep
from freshsweep.views import digest, text
from freshsweep.views.page import (
    answer,
    destination,
    failure_causes,
    family_tree,
    memory_use,
    parameters,
    plots,
    schedule_charts,
    search_progress,
    step_charts,
    table,
    timeline,
)
from freshsweep.views.page.trial_details import DetailWriter

SCRIPTS = ("elements.js", "filter.js", "table.js", "charts.js", "trial.js", "page.js")


def write_report(sweep: Sweep, output: Path, database: Path | None = None) -> None:
    try:
        destination.check(output, sweep.dir, database)
        page = render(sweep).encode()
        if destination.is_stdout(output):
            sys.stdout.buffer.write(page)
            sys.stdout.flush()
        else:
            destination.save(page, output)
    except OSError as error:
        raise destination.refusal(output, error.strerror) from error


def render(sweep: Sweep) -> str:
    tree = family_tree.FamilyTree(sweep)
    sections = [
        *_on_values(sweep, tree),
        step_charts.section(sweep, tree.winning_line),
        parameters.section(sweep),
        memory_use.per_trial(sweep),
        timeline.section(sweep),
    ]
    charts = {chart.id: chart.figure() for section in sections for chart in section.charts}
    failures = failure_causes.group_failures(sweep.records)
    scripts = [*([get_plotlyjs()] if charts else []), "\n".join(map(_asset, SCRIPTS))]
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_clean_text,
    )
    environment.policies["json.dumps_kwargs"] = {"allow_nan": False, "separators": (",", ":")}
    return environment.from_string(_asset("report.html.j2")).render(
        sweep=sweep,
        answer=answer,
        digest=digest,
        standings=standings,
        text=text,
        sections=sections,
        failures=failures,
        colours=plots.COLOURS,
        written=f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}",
        style=_asset("report.css"),
        scripts=scripts,
        script_hashes=[_sha256(script) for script in scripts],
        data={"charts": charts, "table": table.of(sweep, failures)},
        details=DetailWriter(sweep).write(),
    )


def _on_values(sweep: Sweep, tree: family_tree.FamilyTree) -> list[plots.Section]:
    """In a population a value depends on the generation, so trials are not set side by side."""
    if not tree:
        return [search_progress.section(sweep), memory_use.against_value(sweep)]
    sections = [family_tree.section(sweep, tree), schedule_charts.section(sweep, tree)]
    outside = [record for record in sweep.records if record.generation is None]
    if standings.best_trials(outside, sweep.directions):
        search = search_progress.section(replace(sweep, records=outside))
        sections.append(replace(search, title="The trials outside the population"))
    return sections


def _asset(name: str) -> str:
    return (resources.files("freshsweep.views.page") / "assets" / name).read_text(encoding="utf-8")


def _clean_text(value: object) -> object:
    """Applied to all that the template prints, except what is already marked as markup."""
    return value if hasattr(value, "__html__") else text.clean(str(value))


def _sha256(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
