"""The section on which parameters drive memory, and where running out of it begins."""

from collections.abc import Sequence

import numpy as np

from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import Sweep
from freshsweep.prediction.observations import Figure, observed, thinned
from freshsweep.prediction.peaks import PeakFit
from freshsweep.prediction.predictor import Predictor
from freshsweep.views import gauges
from freshsweep.views.gauges import Gauge, Sized, measured
from freshsweep.views.page import plots
from freshsweep.views.page.columns import Column, columns, distinct_labels
from freshsweep.views.page.memory_use import best_known
from freshsweep.views.page.oom_rule import oom_rule
from freshsweep.views.page.plots import ByteScale, Chart, Plotly, Section
from freshsweep.views.text import counted, format_params, format_size

FEWEST_TRIALS = 6
MOST_CAUSES = 8
MOST_COMPARED = 200
MOST_CHARTS = 4
MOST_LEVELS = 8
FLAT_SHARE = 0.05
FLAT_BYTES = 1024**2


def section(sweep: Sweep) -> Section:
    # A trial that failed for another reason says nothing about what its parameters need.
    tried = [record for record in sweep.records if observed(record)]
    predictor, by_name = Predictor(tried), {column.name: column for column in columns(tried)}
    fitted = [record for record in tried if record.outcome != "oom"]
    gauge = best_known(fitted, (gauges.GPU_ALLOCATED, gauges.GPU_PROCESS), gauges.HOST_ADDED)
    sized = measured(fitted, gauge)
    fit = predictor.peaks(Figure.HOST_ADDED if gauge is gauges.HOST_ADDED else Figure.GPU_NEEDED)
    in_causes, sentences = _causes(fit, sized, gauge)
    in_rule: list[str] = []
    if len(fitted) < len(tried):
        in_rule, words = _oom_in_words(predictor, tried, by_name)
        sentences.append(words + _largest_in_words(sized, gauge))
    elif sized:
        sentences.append("No trial ran out of memory.")

    charts = []
    if sized:
        shown = list(dict.fromkeys(in_causes + in_rule)) or list(by_name)
        for index, name in enumerate(shown[:MOST_CHARTS]):
            charts.append(_peak_chart(f"parameter-{index}", by_name[name], tried, gauge))
    if len(fitted) < len(tried) and by_name:
        axes = list(dict.fromkeys([*in_rule, *in_causes, *by_name]))[:2]
        charts.append(_oom_map([by_name[name] for name in axes], tried))
    footnote = (
        "These figures come from the model that predicts each trial's peak. A parameter is named "
        "only if it helps to predict trials that the fit has not seen."
    )
    title = "What drives memory, and where OOM begins"
    return Section("parameters", title, sentences, charts, footnote if in_causes else "")


def _causes(fit: PeakFit | None, sized: Sized, gauge: Gauge) -> tuple[list[str], list[str]]:
    if not sized:
        return [], ["No complete or pruned trial has a measured peak."]
    if len(sized) < FEWEST_TRIALS:
        return [], [
            f"It takes {FEWEST_TRIALS} measured trials to tell which parameters drive "
            f"memory, and this sweep has {len(sized)}."
        ]
    sizes = np.array([size for _, size in sized], dtype=np.float64)
    extent = f"{gauge.label} lies between {format_size(sizes.min())} and {format_size(sizes.max())}"
    if fit is None or np.ptp(sizes) < max(FLAT_SHARE * sizes.max(), FLAT_BYTES):
        return [], [f"Memory hardly depends on the parameters: the {extent} in every trial."]
    records = thinned([record for record, _ in sized], MOST_COMPARED)
    varied = {column.name: column for column in columns(records)}
    names = [name for name in fit.shares if name in varied][:MOST_CAUSES]
    if not names:
        return [], [f"The {extent}, but no parameter clearly explains the difference."]
    sentences: list[str] = []
    for name in names:
        percent = f"{fit.shares[name]:.0%}" if fit.shares[name] >= 0.01 else "under 1%"
        share = percent if sentences else f"{percent} of the variation in the {gauge.label}"
        sentences.append(f"{name} explains {share}: {_effect(fit, varied[name], records)}.")
    return names, sentences


def _effect(fit: PeakFit, column: Column, records: Sequence[TrialRecord]) -> str:
    """The model's median over the trials, with this parameter alone set to each of its ends."""
    levels = np.unique(column.values[column.active])
    having = [record for record in records if column.name in record.params]
    medians = []
    for level in levels if column.categories is not None else levels[[0, -1]]:
        value = records[int(np.argmax(column.values == level))].params[column.name]
        forecast = fit([record.params | {column.name: value} for record in having])
        medians.append((float(np.median(forecast.typical)), f"at {column.spell(level)}"))
    (least, where_least), (most, where_most) = min(medians), max(medians)
    if most < least * (1 + FLAT_SHARE) and not column.active.all():
        return "what counts is whether a trial has it"
    return (
        f"with the others unchanged, the median is {format_size(least)} {where_least}, and "
        f"{format_size(most)} {where_most}"
    )


def _oom_in_words(
    predictor: Predictor, tried: Sequence[TrialRecord], by_name: dict[str, Column]
) -> tuple[list[str], str]:
    """Also gives the parameters that it names."""
    ran_out = np.array([record.outcome == "oom" for record in tried], dtype=np.bool_)
    ooms, first = int(ran_out.sum()), tried[int(ran_out.argmax())]
    opening = f"{counted(ooms, 'trial')} ran out of memory"
    if ran_out.all():
        return [], f"{opening}, and none is known to fit."
    kind = max(predictor.ooms, key=lambda kind: len(predictor.ooms[kind]))
    outlook = predictor.outlook(kind, predictor.ooms[kind][-1].limit)
    if not (names := [name for name in outlook.causes if name in by_name]):
        params = format_params(first.params) or "no parameters"
        return [], (
            f"{opening}, and no boundary stands out yet. "
            f"The first was trial {first.number} ({params})."
        )
    heights = outlook.heights([record.params for record in tried])
    if (rule := oom_rule([by_name[name] for name in names], heights, ran_out)) is None:
        return names, f"{opening}. That depends on {', '.join(names)} together."
    inside, hits = int(rule.holds.sum()), int((rule.holds & ran_out).sum())
    return names, (
        f"OOM begins at {rule.text}: {hits:,} of {counted(inside, 'such trial')} ran out of "
        f"memory, against {ooms - hits:,} of the other {len(tried) - inside:,}."
    )


def _largest_in_words(sized: Sized, gauge: Gauge) -> str:
    if not sized:
        return ""
    record, size = max(sized, key=lambda pair: pair[1])
    words = f" The largest {gauge.label} that fit was {format_size(size)} (trial {record.number})."
    return words if size >= FLAT_BYTES else ""


def parameter_axis(column: Column) -> Plotly:
    axis: Plotly = {"title": {"text": plots.label(column.name, 40)}, "zeroline": False}
    levels = np.unique(column.values[column.active])
    if column.categories is not None or len(levels) <= MOST_LEVELS:
        axis["tickvals"] = levels.tolist()
        texts = [column.spell(level) for level in levels]
        if column.categories is not None:
            texts = distinct_labels([column.categories[int(level)] for level in levels], 20)
        axis["ticktext"] = list(map(plots.label, texts))
    if column.categories is not None:
        axis |= {"range": [-0.5, len(column.categories) - 0.5], "ticklabeloverflow": "allow"}
    elif column.positive and levels[-1] >= 10 * levels[0]:
        axis |= {"type": "log", "exponentformat": "e"}
    return axis


def _peak_chart(id: str, column: Column, tried: Sequence[TrialRecord], gauge: Gauge) -> Chart:
    placed = [(r, float(x)) for r, x in zip(tried, column.values, strict=True) if not np.isnan(x)]
    fits = [
        (record, x, size)
        for record, x in placed
        if record.outcome != "oom" and (size := gauge.read(record.memory)) is not None
    ]
    scale = ByteScale.fitting(size for _, _, size in fits)
    points = [(record, x, scale(size)) for record, x, size in fits]
    # Nobody knows what an OOM trial would have needed, so these sit in a band above the rest.
    top = max((y for _, _, y in points), default=0) or 1
    ooms = [(record, x, top * 1.14) for record, x in placed if record.outcome == "oom"]
    band = {
        "type": "rect",
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "y0": top * 1.07,
        "y1": top * 1.21,
        "fillcolor": "var(--alarm-wash)",
        "line": {"width": 0},
        "layer": "below",
    }
    return Chart(
        id,
        f"{gauge.label} by {column.name}",
        plots.by_outcome(points + ooms),
        parameter_axis(column),
        scale.axis(),
        layout={"shapes": [band] if ooms else []},
    )


def _oom_map(axes: Sequence[Column], tried: Sequence[TrialRecord]) -> Chart:
    if len(axes) == 1:
        ran_out = np.array([record.outcome == "oom" for record in tried], dtype=np.float64)
        axes = [axes[0], Column("", ran_out, ["fit", "oom"])]
    across, up = axes
    points = [
        (record, float(x), float(y))
        for record, x, y in zip(tried, across.values, up.values, strict=True)
        if not np.isnan(x + y)
    ]
    title = "where trials ran out of memory"
    return Chart(
        "oom-map", title, plots.by_outcome(points), parameter_axis(across), parameter_axis(up)
    )
