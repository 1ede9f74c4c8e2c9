"""How many trials will run at once, as far as that is known before the first."""

import math

from freshsweep.config import Settings
from freshsweep.model.sweep import AtOnce
from freshsweep.orchestrator.pool.devices import local_gpus
from freshsweep.orchestrator.pool.ray import embedded, sizing
from freshsweep.wire.plan import Plan


def at_once(settings: Settings, ranks: int | None, trials: float, *, is_cluster: bool) -> AtOnce:
    limit = math.inf if settings.parallel == "auto" else settings.parallel
    if is_cluster:
        return AtOnce(1, None if limit == math.inf else int(min(limit, trials)), settings.nodes)
    cards = len(local_gpus(settings.gpus))
    cpus = embedded.slots_for(settings, ranks, cards) * settings.cpus
    node = sizing.Node("", cpus, cards, cpus, cards)
    gpus = min(cards, 1) if settings.gpus == "auto" else settings.gpus
    shape = sizing.Shape(settings.cpus, gpus, settings.per_gpu)
    requests = sizing.requests_for_free_room([node], shape, cpus)
    most = sum(sizing.slots(request, node, shape) for request in requests)
    least = len(requests) if gpus and settings.per_gpu == "auto" else most
    return AtOnce(int(min(least, limit, trials)), int(min(most, limit, trials)))


def width_in_words(plan: Plan, *, is_cluster: bool) -> str:
    """After `set`: how many trials run at once, and which key keeps more from running."""
    settings = plan.settings
    width = at_once(settings, plan.ranks, math.inf, is_cluster=is_cluster)
    words, most = f"Trials now run {width}.", width.most or math.inf
    cards = 0 if is_cluster else len(local_gpus(settings.gpus))
    if cards and settings.per_gpu != "auto" and most < plan.limit < math.inf:
        return f"{words} Raise per_gpu for more."
    if settings.per_gpu != 1 and most <= max(cards, 1):
        return f"{words} Set parallel for more; each trial keeps its {settings.cpus} thread(s)."
    return words
