"""`freshsweep report`: one HTML file that opens offline."""

import base64
import hashlib
import sys
from datetime import datetime
from importlib import resources
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from freshsweep.model.sweep import Sweep
from freshsweep.views import digest, text
from freshsweep.views.page import (
    answer,
    destination,
    memory_use,
    parameters,
    plots,
    table,
    timeline,
)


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
    sections = [
        memory_use.per_trial(sweep),
        memory_use.against_value(sweep),
        parameters.section(sweep),
        timeline.section(sweep),
    ]
    charts = {chart.id: chart.figure() for section in sections for chart in section.charts}
    scripts = [*([get_plotlyjs()] if charts else []), _asset("report.js")]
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
        text=text,
        sections=sections,
        colours=plots.COLOURS,
        written=f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}",
        style=_asset("report.css"),
        scripts=scripts,
        script_hashes=[_sha256(script) for script in scripts],
        data={
            "charts": charts,
            "hovers": {record.number: plots.hover(record) for record in sweep.records},
            "table": table.of(sweep),
        },
    )


def _asset(name: str) -> str:
    return (resources.files("freshsweep.views.page") / name).read_text(encoding="utf-8")


def _clean_text(value: object) -> object:
    """Applied to all that the template prints, except what is already marked as markup."""
    return value if hasattr(value, "__html__") else text.clean(str(value))


def _sha256(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
