"""The section on which parameters drive memory, and where running out of it begins."""

from collections.abc import Sequence

import numpy as np

from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import Sweep
from freshsweep.views import digest, gauges
from freshsweep.views.gauges import Gauge, Sized, measured
from freshsweep.views.page import influence, plots
from freshsweep.views.page.influence import Cause, Column, Floats
from freshsweep.views.page.memory_use import best_known
from freshsweep.views.page.plots import ByteScale, Chart, Plotly, Section
from freshsweep.views.text import counted, format_params, format_size

MOST_CHARTS = 4
MOST_LEVELS = 8
FLAT_SHARE = 0.05
FLAT_BYTES = 1024**2


def section(sweep: Sweep) -> Section:
    # A trial that failed for another reason says nothing about what its parameters need.
    tried = [r for r in sweep.records if digest.outcome_label(r) in ("complete", "pruned", "oom")]
    fitted = [record for record in tried if record.outcome != "oom"]
    gauge = best_known(fitted, gauges.GPU_PEAKS, gauges.HOST_ADDED)
    sized = measured(fitted, gauge)
    causes, sentences = _causes(sized, gauge)
    params = influence.columns(tried)
    rule = influence.oom_rule(params, np.array([r.outcome == "oom" for r in tried], dtype=np.bool_))
    if len(fitted) < len(tried):
        sentences.append(_oom_in_words(tried, rule, sized, gauge))
    elif sized:
        sentences.append("No trial ran out of memory.")

    by_name = {column.name: column for column in params}
    in_rule, in_causes = list(rule.names if rule else ()), [cause.column.name for cause in causes]
    charts = []
    if sized:
        shown = list(dict.fromkeys(in_causes + in_rule)) or list(by_name)
        for index, name in enumerate(shown[:MOST_CHARTS]):
            charts.append(_peak_chart(f"parameter-{index}", by_name[name], tried, gauge))
    if len(fitted) < len(tried) and params:
        axes = list(dict.fromkeys([*in_rule, *in_causes, *by_name]))[:2]
        charts.append(_oom_map([by_name[name] for name in axes], tried))
    footnote = (
        "Shares come from a fit of the peak's logarithm over the complete and pruned trials; each "
        "is what its parameter adds to those before it. They describe the trials that were run."
    )
    title = "What drives memory, and where OOM begins"
    return Section("parameters", title, sentences, charts, footnote if causes else "")


def _causes(sized: Sized, gauge: Gauge) -> tuple[list[Cause], list[str]]:
    if not sized:
        return [], ["No complete or pruned trial has a measured peak."]
    if len(sized) < influence.FEWEST_TRIALS:
        return [], [
            f"It takes {influence.FEWEST_TRIALS} measured trials to tell which parameters drive "
            f"memory, and this sweep has {len(sized)}."
        ]
    sizes = np.array([size for _, size in sized], dtype=np.float64)
    extent = f"{gauge.label} lies between {format_size(sizes.min())} and {format_size(sizes.max())}"
    if np.ptp(sizes) < max(FLAT_SHARE * sizes.max(), FLAT_BYTES):
        return [], [f"Memory hardly depends on the parameters: the {extent} in every trial."]
    causes = influence.memory_causes(influence.columns([record for record, _ in sized]), sizes)
    if not causes:
        return [], [f"The {extent}, but no parameter clearly explains the difference."]
    sentences: list[str] = []
    for cause in causes:
        share = f"{cause.share:.0%} of the variation in the {gauge.label}"
        share = f"another {cause.share:.0%}" if sentences else share
        sentences.append(f"{cause.column.name} explains {share}: {_effect(cause.column, sizes)}.")
    return causes, sentences


def _effect(column: Column, sizes: Floats) -> str:
    """The median peak at the two ends of the parameter's range."""
    values, levels = column.values, np.unique(column.values[column.active])
    if column.categories is not None or len(levels) <= MOST_LEVELS:
        groups = [(f"at {column.spell(level)}", values == level) for level in levels]
    else:
        low, high = np.quantile(values[column.active], [0.25, 0.75], method="nearest")
        groups = [
            (f"up to {column.spell(low)}", values <= low),
            (f"from {column.spell(high)}", values >= high),
        ]
    if not column.active.all():
        groups.append(("without it", ~column.active))
    medians = sorted((float(np.median(sizes[members])), where) for where, members in groups)
    (least, where_least), (most, where_most) = medians[0], medians[-1]
    return f"the median is {format_size(least)} {where_least}, and {format_size(most)} {where_most}"


def _oom_in_words(
    tried: Sequence[TrialRecord], rule: influence.Rule | None, sized: Sized, gauge: Gauge
) -> str:
    ooms = [record for record in tried if record.outcome == "oom"]
    if len(ooms) == len(tried):
        return f"{counted(len(ooms), 'trial')} ran out of memory, and none is known to fit."
    if rule:
        inside = int(rule.holds.sum())
        hits = sum(r.outcome == "oom" for r, holds in zip(tried, rule.holds, strict=True) if holds)
        words = (
            f"OOM begins at {rule.text}: {hits:,} of {counted(inside, 'such trial')} ran out of "
            f"memory, against {len(ooms) - hits:,} of the other {len(tried) - inside:,}."
        )
    else:
        params = format_params(ooms[0].params) or "no parameters"
        words = (
            f"{counted(len(ooms), 'trial')} ran out of memory, and no boundary stands out yet. "
            f"The first was trial {ooms[0].number} ({params})."
        )
    if sized:
        record, size = max(sized, key=lambda pair: pair[1])
        words += f" The largest {gauge.label} that fit was {format_size(size)}"
        words += f" (trial {record.number})."
    return words


def _axis(column: Column) -> Plotly:
    axis: Plotly = {"title": {"text": plots.label(column.name, 40)}, "zeroline": False}
    levels = np.unique(column.values[column.active])
    if column.categories is not None or len(levels) <= MOST_LEVELS:
        axis["tickvals"] = levels.tolist()
        axis["ticktext"] = [plots.label(column.spell(level), 20) for level in levels]
    if column.categories is not None:
        axis["range"] = [-0.5, len(column.categories) - 0.5]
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
        "fillcolor": "#fdeceb",
        "line": {"width": 0},
        "layer": "below",
    }
    return Chart(
        id,
        f"{gauge.label} by {column.name}",
        plots.by_outcome(points + ooms),
        _axis(column),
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
    return Chart("oom-map", title, plots.by_outcome(points), _axis(across), _axis(up))
