"""Two sections: memory trial by trial, and what value each amount of memory bought."""

import math
import statistics
from collections.abc import Sequence

from freshsweep.model import standings
from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import Direction, Sweep
from freshsweep.prediction.observations import CONTEXT_BYTES
from freshsweep.views import digest, gauges
from freshsweep.views.gauges import Gauge, Sized, measured
from freshsweep.views.page import plots
from freshsweep.views.page.plots import ByteScale, Chart, Section, Table, value
from freshsweep.views.text import counted, format_size, format_value

NOT_MEASURED = "No trial has a measurement of its memory."
NOTABLE_BYTES = 1024**2


def best_known(records: Sequence[TrialRecord], on_gpu: Sequence[Gauge], host: Gauge) -> Gauge:
    """The first of the GPU gauges that most trials have, or the host's where no GPU was used."""
    if not gauges.uses_gpu(record.memory for record in records):
        return host
    return max(on_gpu, key=lambda gauge: len(measured(records, gauge)))


def per_trial(sweep: Sweep) -> Section:
    records = sweep.records
    pairs = [(gauges.HOST_PEAK, gauges.HOST_RETAINED)]
    if gauges.uses_gpu(record.memory for record in records):
        pairs.insert(0, (best_known(records, gauges.GPU_PEAKS, pairs[0][0]), gauges.GPU_RETAINED))
    sentences, charts = [], []
    for (peak, retained), place in zip(pairs, ("gpu", "host")[-len(pairs) :], strict=True):
        peaks, kept = measured(records, peak), measured(records, retained)
        words = [_peak_in_words(peak, peaks), _retained_in_words(kept)]
        if any(words):
            sentences.append(" ".join(filter(None, words)))
        for kind, gauge, sized in (("peak", peak, peaks), ("retained", retained, kept)):
            if sized:
                charts.append(_trial_chart(f"{place}-{kind}", gauge, sized))
    footnote = (
        "Retained memory is what a trial still held after it returned. "
        "The peak of a trial that ran out of memory is only as far as it got."
    )
    return Section(
        "memory",
        "Memory per trial",
        sentences or [NOT_MEASURED],
        charts,
        footnote if charts else "",
    )


def _peak_in_words(gauge: Gauge, peaks: Sized) -> str:
    if not peaks:
        return ""
    record, largest = max(peaks, key=lambda pair: pair[1])
    median = format_size(statistics.median(size for _, size in peaks))
    typical = f"{median} in the median trial, and at most " if len(peaks) > 1 else ""
    return f"The {gauge.label} was {typical}{format_size(largest)} (trial {record.number})."


def _retained_in_words(kept: Sized) -> str:
    if not kept:
        return ""
    notable = [size for _, size in kept if size >= NOTABLE_BYTES]
    if not notable:
        return f"No trial retained as much as {format_size(NOTABLE_BYTES)}."
    return f"{counted(len(notable), 'trial')} retained up to {format_size(max(notable))}."


def _trial_chart(id: str, gauge: Gauge, sized: Sized) -> Chart:
    scale = ByteScale.fitting(size for _, size in sized)
    points = [(record, record.number, scale(size)) for record, size in sized]
    x = plots.trial_axis(sized[0][0].number, sized[-1][0].number)
    y = scale.axis() | {"autorangeoptions": {"include": max(p[2] for p in points) * 1.08 or 1}}
    return Chart(id, gauge.label, plots.by_outcome(points), x, y, height=250)


def memory_front(sized: Sized, objective: int, direction: Direction) -> Sized:
    """From small to large, each trial that is better than all those that need no more memory."""
    sign = standings.sign_of(direction)
    front: Sized = []
    best = math.inf
    for record, size in sorted(sized, key=lambda p: (p[1], sign * value(p[0], objective))):
        if not front or sign * value(record, objective) < best:
            best = sign * value(record, objective)
            front.append((record, size))
    return front


def against_value(sweep: Sweep) -> Section:
    title = "Value against peak memory"
    eligible = standings.eligible(sweep.records, sweep.directions)
    gauge = gauges.needed(record.memory for record in eligible)
    sized = measured(eligible, gauge)
    if not sized:
        return Section("value", title, ["No feasible, complete trial has a measured peak."])
    sentences: list[str] = []
    blocks: list[Chart | Table] = []
    left_out = False
    for index, direction in enumerate(sweep.directions):
        name = digest.objective_name(sweep, index)
        front = memory_front(sized, index, direction)
        sentences.append(_front_in_words(sweep, index, gauge, front))
        drawn = measured(plots.drawable([record for record, _ in sized], index, direction), gauge)
        left_out |= len(drawn) < len(sized)
        if drawn:
            blocks.append(_value_chart(f"{name} ({direction})", index, gauge, drawn, front))
        rows = [
            [str(record.number), format_size(size), format_value(value(record, index))]
            for record, size in reversed(front)
        ]
        blocks.append(Table(["trial", gauge.label, name], rows, "What each size can reach"))
    footnote = "Only complete, feasible trials with a measured peak count."
    if gauge is gauges.GPU_NEEDED:
        footnote += " The memory needed is the peak that nvidia-smi shows."
        if any(size != record.memory.gpu_peak_process_bytes for record, size in sized):
            context = format_size(CONTEXT_BYTES)
            footnote += f" Where it missed that, it is torch's reserve plus {context} for CUDA."
    return Section("value", title, sentences, blocks, footnote + f" {plots.LEFT_OUT}" * left_out)


def _front_in_words(sweep: Sweep, objective: int, gauge: Gauge, front: Sized) -> str:
    def reached(record: TrialRecord, size: int) -> str:
        return f"reached {format_value(value(record, objective))} in {format_size(size)}"

    best = standings.leader(sweep.records, sweep.directions, objective) or front[-1][0]
    scope = f" in {digest.objective_name(sweep, objective)}" if len(sweep.directions) > 1 else ""
    words = f"The best trial{scope}, number {best.number}, "
    if (size := gauge.read(best.memory)) is None:
        other, size = front[-1]
        words += f"has no measured peak. Trial {other.number} {reached(other, size)}."
    else:
        words += f"{reached(best, size)}."
    equal, equal_size = front[-1]
    if equal_size < size * 0.95:
        words += f" Trial {equal.number} reached the same in {format_size(equal_size)}."
        size = equal_size
    if halves := [pair for pair in front[:-1] if pair[1] <= size / 2]:
        opening, (other, other_size) = "In half of that or less", halves[-1]
    elif front[0][1] < size * 0.95:
        opening, (other, other_size) = "With the least memory", front[0]
    else:
        return f"{words} No other trial needed much less."
    return f"{words} {opening}, trial {other.number} {reached(other, other_size)}."


def _value_chart(name: str, objective: int, gauge: Gauge, sized: Sized, front: Sized) -> Chart:
    scale = ByteScale.fitting(size for _, size in sized)

    def points(pairs: Sized) -> list[plots.Point]:
        return [(record, scale(size), value(record, objective)) for record, size in pairs]

    drawn = {record.number for record, _ in sized}
    steps = points([pair for pair in front if pair[0].number in drawn])
    return Chart(
        f"value-{objective}",
        name,
        [*plots.by_outcome(points(sized)), plots.staircase("unbeaten at its size", steps)],
        scale.axis(gauge.label) | {"rangemode": "normal"},
        plots.value_axis([value(record, objective) for record, _ in sized]),
    )
