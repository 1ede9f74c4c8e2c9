"""A W&B sweep file: its method, metric, length and early stopping."""

from functools import partial
from pathlib import Path
from typing import Any

from freshsweep.config import scalars
from freshsweep.config.converting.draft import Draft, mapping, metric_pattern
from freshsweep.config.converting.wandb_command import AgentCommand
from freshsweep.config.converting.wandb_space import WandbSpace
from freshsweep.config.mistakes import Mistake, shown
from freshsweep.config.scalars import listed, one_of, under, whole

_direction = one_of(
    "minimize",
    "maximize",
    **{stem + end: f"{stem}imize" for stem in ("min", "max") for end in ("", "imise", "imum")},
)
# The summary that wandb.finish() prints is rounded, and would replace the script's last value.
_NOT_FROM_WANDB = "^(?!wandb:).*?"
_VARIABLES = {"project": "WANDB_PROJECT", "entity": "WANDB_ENTITY"}


def from_wandb(file: dict[str, Any], path: Path, draft: Draft) -> None:
    """Each key is taken out of `rest` as it is translated."""
    rest = {key: value for key, value in file.items() if value is not None}
    draft.keys["sampler"] = sampler = under(
        partial(_sampler, draft), rest.pop("method", None), "method"
    )
    space = WandbSpace(draft, is_grid=sampler == "grid")
    under(space.add, rest.pop("parameters", None), "parameters")
    command = AgentCommand(draft, space.paths)
    command.translate(rest.pop("command", None), rest.pop("program", None), path.parent)
    key = "metrics" if "metrics" in rest else "metric"
    under(partial(_metrics, draft), listed(rest.pop(key, [])), key)
    stopping = rest.pop("early_terminate", None)
    draft.keys["pruner"] = under(partial(_pruner, draft), stopping, "early_terminate")

    if "run_cap" in rest:
        draft.keys["trials"] = under(whole(1), rest.pop("run_cap"), "run_cap")
    elif sampler != "grid":
        draft.keys["trials"] = 100
        draft.assumed("run_cap", "none is given, so W&B would run until stopped; trials is 100.")
    draft.assumed(
        "parallel", "trials run side by side. For one at a time, as an agent does, write 1."
    )
    draft.note_gpus()
    if "name" in rest:
        draft.set_name("name", rest.pop("name"))
    for key, variable in _VARIABLES.items():
        if key in rest:
            draft.keys.setdefault("env", {})[variable] = under(scalars.text, rest.pop(key), key)
            draft.assumed(
                key, f"it is {variable} for the script's own runs. No sweep is made at W&B."
            )
    draft.leave_out(rest)


def _sampler(draft: Draft, method: object) -> str:
    name = method and one_of("grid", "random", "bayes", "custom", bayesian="bayes")(method)
    if name in ("grid", "random"):
        return str(name)
    if name == "bayes":
        draft.assumed("method", "bayes is tpe; for a Gaussian process, as in W&B, write gp.")
    elif name == "custom":
        draft.to_do("method", "set sampler to your own package.module:Class; until then it is tpe.")
    else:
        draft.assumed("method", "none is given, so the sampler is tpe.")
    return "tpe"


def _metrics(draft: Draft, written: list[Any]) -> None:
    names, goals, targets = [], [], []
    for one in written:
        metric = {"name": one} if isinstance(one, str) else mapping(one)
        if (name := metric.pop("name", None)) is not None:
            names.append(under(scalars.text, name, "name"))
        goals.append(_goal(draft, metric.pop("goal", None)))
        if (target := metric.pop("target", None)) is not None:
            targets.append(under(scalars.number, target, "target"))
        draft.leave_out(metric, "metric.")
    goals = goals or [_goal(draft, None)]
    draft.keys["direction"] = goals if len(goals) > 1 else goals[0]
    if len(targets) == len(goals):
        draft.keys["target"] = targets if len(targets) > 1 else targets[0]
    elif targets:
        draft.lost("metric.target", "target needs a value for every objective.")
    if len(names) < len(goals):
        draft.to_do(
            "metric",
            "none is named, and a trial needs a value. Call freshsweep.report(value) in the "
            r"script, or add a pattern for a line that it prints, such as metric: 'loss (\S+)'.",
        )
        return
    patterns = [_NOT_FROM_WANDB + metric_pattern(name) for name in names]
    draft.keys["metric"] = patterns if len(patterns) > 1 else patterns[0]
    draft.to_do(
        "metric",
        f'wandb.log is not read. Unless the script prints a line such as "{names[0]} 0.5" each '
        "time, add one, or remove metric and call freshsweep.report(value).",
    )


def _goal(draft: Draft, goal: object) -> str:
    if goal is None:
        draft.assumed("metric.goal", "none is given, so it is minimize, as in W&B.")
        return "minimize"
    direction: str = under(_direction, goal, "goal")
    if direction != goal:
        draft.assumed("metric.goal", f"{shown(goal)} is {direction}; W&B does not know that word.")
    return direction


def _pruner(draft: Draft, written: object) -> str | dict[str, Any]:
    """W&B's hyperband is one ladder of rungs for all runs, which is what asha is."""
    if not (rest := {k: v for k, v in mapping(written).items() if v is not None}):
        return "none"
    if (kind := rest.pop("type", "hyperband")) != "hyperband":
        draft.lost("early_terminate", f"the type {shown(kind)} is unknown; no trial is pruned.")
        return "none"
    eta = under(scalars.number, rest.pop("eta", 3), "eta")
    if eta <= 1:
        raise Mistake(f"must be above 1, not {eta}", "eta")
    if "max_iter" in rest and ("s" in rest or "min_iter" not in rest):
        if "s" not in rest:
            draft.assumed("early_terminate.s", "none is given, so the rungs go down to the start.")
        rung = under(whole(1), rest.pop("max_iter"), "max_iter")
        for _ in range(min(1000, under(whole(1), rest.pop("s", 1000), "s"))):
            rung = rung / eta if rung >= eta else rung
        first = int(rung)
        draft.lost("early_terminate.max_iter", "it places the first rung, but is not the last.")
    elif "min_iter" in rest:
        first = under(whole(1), rest.pop("min_iter"), "min_iter")
    else:
        first = 1
        draft.assumed("early_terminate.min_iter", "none is given, so it is 1.")
    if (factor := max(2, round(eta))) != eta:
        draft.assumed("early_terminate.eta", f"it must be whole, so {eta} is {factor}.")
    draft.assumed(
        "early_terminate",
        f"W&B's hyperband has one ladder of rungs, so it is asha, at steps {first}, "
        f"{first * factor}, {first * factor**2} and so on. Steps count reports from 0.",
    )
    draft.leave_out(rest, "early_terminate.")
    return {"name": "asha", "min_resource": first, "reduction_factor": factor}
