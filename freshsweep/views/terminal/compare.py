"""Settings side by side: `freshsweep compare`."""

from collections.abc import Sequence

from freshsweep.model.record import TrialRecord
from freshsweep.views import digest, gauges
from freshsweep.views.terminal.findings import print_finding
from freshsweep.views.terminal.printer import GAP, Printer
from freshsweep.views.text import (
    first_line,
    format_duration,
    format_params,
    format_size,
    format_value,
    format_values,
    one_line,
)

Rows = list[list[str]]

HOST_PEAKS = (gauges.HOST_ADDED, gauges.HOST_PEAK)
GPU_FOOTNOTE = "allocated = tensors; reserved = that + cache; nvidia-smi = that + CUDA context"
HOST_FOOTNOTE = "No GPU was used; the host peak includes Python and what it imported."


def print_comparison(records: Sequence[TrialRecord], varied: Sequence[str]) -> None:
    """One column for each record, labelled by its values of the `varied` parameters."""
    out = Printer.stdout()
    if not records:
        out.line("There is nothing to compare.")
        return
    on_gpu = gauges.uses_gpu(record.memory for record in records)
    header = [
        [one_line(name), *(format_value(record.params.get(name, "-")) for record in records)]
        for name in varied
    ] or [["setting", *(str(record.number) for record in records)]]
    rows = list(header)
    for section in (
        gauges.profile_rows([record.profile for record in records]),
        _memory_rows(records, gauges.GPU_PEAKS if on_gpu else HOST_PEAKS),
        _result_rows(records),
    ):
        if section:
            rows += [[""] * (len(records) + 1), *section]
    labels, *columns = (max(map(len, column)) for column in zip(*rows, strict=True))
    at_once = max((out.console.width - labels) // (max(columns) + len(GAP)), 1)
    for start in range(1, len(records) + 1, at_once):  # What does not fit continues below.
        part = [[row[0], *row[start : start + at_once]] for row in rows]
        out.table(part, header_rows=len(header), figures=True, indent=0)
        out.line()
    out.line(GPU_FOOTNOTE if on_gpu else HOST_FOOTNOTE, "dim")
    _print_remarks(out, records, varied)


def _memory_rows(records: Sequence[TrialRecord], shown: Sequence[gauges.Gauge]) -> Rows:
    rows = []
    for gauge in shown:
        rows.append([gauge.label, *(format_size(gauge.read(r.memory)) for r in records)])
        for rank in range(max(len(record.ranks) for record in records)):
            cells = (
                format_size(gauge.read(record.ranks[rank])) if rank < len(record.ranks) else "-"
                for record in records
            )
            rows.append([f"  rank {rank}", *cells])
    return rows


def _result_rows(records: Sequence[TrialRecord]) -> Rows:
    rows = [
        ["time", *(format_duration(record.duration_s) for record in records)],
        ["value", *(format_values(record.values) if record.values else "-" for record in records)],
    ]
    if any(record.state != "COMPLETE" for record in records):
        rows.append(["outcome", *map(digest.outcome_label, records)])
    return rows


def _print_remarks(out: Printer, records: Sequence[TrialRecord], varied: Sequence[str]) -> None:
    def setting(record: TrialRecord) -> str:
        params = {name: record.params[name] for name in varied if name in record.params}
        return format_params(params) or f"setting {record.number}"

    if failed := [r for r in records if digest.has_failed(r)]:
        out.heading("Failures")
    for record in failed:
        out.line(f"{setting(record)}: {digest.outcome_label(record)}", "red", 2)
        if record.error:
            out.line(first_line(record.error), indent=4)
    # Settings run outside a study, so their numbers need not be distinct.
    numbered = [record.model_copy(update={"number": i}) for i, record in enumerate(records)]
    if groups := digest.group_findings(numbered):
        out.heading("Findings")
    for group in groups:
        everywhere = len(group.trials) == len(records) > 1
        settings = "; ".join(setting(records[index]) for index in group.trials)
        print_finding(out, group.finding, "every setting" if everywhere else settings)
