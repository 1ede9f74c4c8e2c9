"""The wording of a `mutation` finding, and the lines that mend it."""

import keyword
from collections.abc import Iterator, Sequence

from freshsweep.measure.mutations.suspects import Mutated, Suspects
from freshsweep.measure.mutations.undone import Overwrite, Verdict, same
from freshsweep.model.record import Finding

_GROUPS = "optimizer.param_groups"
_PART = "part is the scheduler that you built with it"
_PARTS = "parts lists the schedulers that you have combined"
_LIGHTNINGS_SCHEDULER = (
    "next(c.scheduler for c in self.trainer.lr_scheduler_configs"
    " if c.scheduler.optimizer is optimizer)"
)


def mutation_findings(verdicts: Sequence[Verdict], suspects: Suspects) -> Iterator[Finding]:
    """One for each parameter that a load has undone."""
    details: dict[Mutated, list[str]] = {}
    overwritten: set[Mutated] = set()
    for verdict in verdicts:
        peers = [v for v in verdicts if (v.loader, v.is_late) == (verdict.loader, verdict.is_late)]
        index = [peer is verdict for peer in peers].index(True) if len(peers) > 1 else None
        behind = {one: found for one in verdict.overwrites if (found := suspects.behind(one))}
        firsts = {behind[one]: one for one in reversed(verdict.lasting) if one in behind}
        for parameter, one in firsts.items():
            alike = [o for o in behind if (behind[o], o.key) == (parameter, one.key)]
            # Nothing says how an unpickled group was built. One that stays may be a constant.
            is_unsure = one.built is None and not set(alike) <= set(verdict.lasting)
            if not (is_unsure or (verdict.is_late and parameter in overwritten)):
                cure = _cure(parameter, alike, verdict, index)
                details.setdefault(parameter, []).append(
                    f"{_cause(parameter, one, verdict)} {cure}"
                )
        overwritten.update(behind.values())
    for parameter in sorted(details, key=lambda one: one.name):
        detail, *others = details[parameter]
        detail += " Do so for each optimizer that uses it." if others else ""
        yield Finding(kind="mutation", where=parameter.name, detail=detail)


def _cause(parameter: Mutated, one: Overwrite, verdict: Verdict) -> str:
    place = f" that {verdict.loader.place} loads" if verdict.loader.place else ""
    owner = "scheduler" if one.is_schedulers else "optimizer"
    key = one.key if one.element is None else f"{one.key}[{one.element}]"
    is_derived = one.built is not None and not same(one.built, parameter.new)
    return (
        f"{parameter.name} was mutated from {parameter.old:.6g} to {parameter.new:.6g}, but the"
        f" checkpoint{place} put the {owner}'s {key} back"
        + (f" from {one.built:.6g}" if is_derived else "")
        + f" to {one.loaded:.6g}, and the trial trained with that."
    )


def _cure(parameter: Mutated, alike: list[Overwrite], verdict: Verdict, index: int | None) -> str:
    """`index` is the optimizer's place, if one line has loaded several."""
    name, one, has_parts = parameter.name, alike[0], verdict.schedule == "several"
    is_usable = name.isidentifier() and not keyword.iskeyword(name)
    value = name if is_usable and name not in ("g", "key", "part") else "value"
    scheduler = "part" if has_parts else "scheduler"
    if verdict.loader.framework == "accelerate" and not has_parts:  # `prepare` wraps it.
        scheduler = 'getattr(scheduler, "scheduler", scheduler)'
    if one.is_schedulers:
        keep, lines = None, [_for_scheduler(alike, scheduler, value)]
    else:
        keep, loop, source = _source(parameter, alike, verdict, value)
        lines = [f"{loop}: {_for_group(one, verdict, source)}"]
        if one.key == "lr" and verdict.schedule in ("one", "several"):
            bases = f'{scheduler}.base_lrs = [g["initial_lr"] for g in {_GROUPS}]'
            lines.append(f"for part in parts: {bases}" if has_parts else bases)
    has_scheduler = one.is_schedulers or len(lines) > 1
    notes = [f"value is this trial's {name}"] if value != name and not keep else []
    if has_scheduler and has_parts:
        notes.append(_PART if one.is_schedulers else _PARTS)
    return (
        (f"Where you build the optimizer, keep `{keep}`. " if keep else "")
        + f"{_when(verdict, index, has_scheduler)}, run "
        + " and then ".join(f"`{line}`" for line in lines)
        + (f", where {' and '.join(notes)}." if notes else ".")
    )


def _when(verdict: Verdict, index: int | None, has_scheduler: bool) -> str:
    """A framework that loads and trains in one call has a hook that runs in between."""
    if verdict.loader.framework == "lightning":
        hook = "your LightningModule's on_train_start"
        optimizer = f"self.trainer.optimizers[{index or 0}]"
        scheduler = "self.lr_schedulers()" if index is None else _LIGHTNINGS_SCHEDULER
    elif verdict.loader.framework == "transformers":
        hook = "a TrainerCallback's on_train_begin"
        optimizer, scheduler = 'kwargs["optimizer"]', 'kwargs["lr_scheduler"]'
    elif verdict.schedule == "none":
        return "After the load"
    else:
        return "Once the optimizer and its scheduler are loaded"
    is_named = has_scheduler and verdict.schedule != "several"
    return f"In {hook}, with `optimizer = {optimizer}`" + (
        f" and `scheduler = {scheduler}`" if is_named else ""
    )


def _for_scheduler(alike: list[Overwrite], scheduler: str, value: str) -> str:
    places = (one.key if one.group is None else f"{one.key}[{one.group}]" for one in alike)
    return " = ".join([*(f"{scheduler}.{place}" for place in places), value])


def _source(
    parameter: Mutated, alike: list[Overwrite], verdict: Verdict, value: str
) -> tuple[str | None, str, str]:
    """A line to run before the load, if any; the head of a loop over groups; their new value."""
    one, indices = alike[0], sorted({one.group or 0 for one in alike})
    is_plain = all(one.built is None or same(one.built, parameter.new) for one in alike)
    is_a_slice = indices[-1] - indices[0] + 1 == len(indices)
    # A plateau scheduler sets no `initial_lr`, without which the decay so far would be lost.
    needs_start = one.may_have_decayed and verdict.schedule == "baseless"
    if one.built is None or (is_plain and is_a_slice and not needs_start):
        groups = _GROUPS
        if len(indices) < verdict.groups:
            groups += f"[{indices[0]}:{indices[-1] + 1}]"
            groups = groups if is_a_slice else f"[{_GROUPS}[i] for i in {indices}]"
        if one.element is not None:
            whole = f'*g["{one.key}"]'
            before = f"{whole}[:{one.element}], " if one.element else ""
            value = f"({before}{value}, {whole}[{one.element + 1}:])"
        return None, f"for g in {groups}", value
    read = f'g["{one.key}"]'
    if one.key == "lr" and verdict.schedule != "none":
        read = 'g.setdefault("initial_lr", float(g["lr"]))'
    elif one.key == "max_lr":
        read = 'g.get("max_lr", g["lr"])'
    keep = f"built = [{read} for g in {_GROUPS}]"
    return keep, f"for g, value in zip({_GROUPS}, built)", "value"


def _for_group(one: Overwrite, verdict: Verdict, value: str) -> str:
    has_no_start = one.built is None and one.may_have_decayed
    if one.key == "lr" and verdict.schedule != "none" and not has_no_start:
        start = 'g.get("initial_lr", g["lr"])' if one.may_have_decayed else 'g["initial_lr"]'
        return f'g.update(lr=g["lr"] * {value} / {start}, initial_lr={value})'
    if one.key == "max_lr" and verdict.schedule != "none":
        keys = '("lr", "initial_lr", "max_lr", "min_lr")'
        return f'g.update({{key: g[key] * {value} / g["max_lr"] for key in {keys}}})'
    return f'g["{one.key}"] = {value}'
