"""Findings, as `check` and the other commands print them."""

from collections.abc import Sequence

from freshsweep.model.record import ADVICE, Finding
from freshsweep.views.terminal.printer import Printer
from freshsweep.views.text import counted, one_line


def print_finding(out: Printer, finding: Finding, remark: str = "", indent: int = 2) -> None:
    if finding.library:
        out.prose(finding.detail, indent)
        return
    title = f"{finding.kind}: {one_line(finding.where)}" + (f" ({remark})" if remark else "")
    out.line(title, "yellow" if finding.is_leak else "cyan", indent)
    out.prose(finding.detail, indent + 2)


def print_findings(findings: Sequence[Finding]) -> None:
    """The result of `freshsweep check`: leaks, then libraries' own leftovers, then advice."""
    out = Printer.stdout()
    leaks = [finding for finding in findings if finding.is_leak]
    advice = [finding for finding in findings if finding.kind in ADVICE]
    libraries = [finding for finding in findings if finding.library]
    if leaks:
        out.line(f"The objective leaves {counted(len(leaks), 'leak')} behind", "bold red")
    elif libraries:
        out.line("No leaks: the audit found nothing that your code left behind.", "bold green")
    else:
        out.line("No leaks: the audit found nothing left behind.", "bold green")
    for finding in leaks:
        print_finding(out, finding)
    if libraries:
        out.heading("With isolation=audited")
    for finding in libraries:
        print_finding(out, finding)
    if advice:
        out.heading("Advice")
    for finding in advice:
        print_finding(out, finding)
