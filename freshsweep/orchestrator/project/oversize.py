"""Refusing a project that is too large to send, with the patterns that would mend it."""

import heapq
import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

from freshsweep.errors import Refused
from freshsweep.model.units import format_bytes
from freshsweep.orchestrator.folder.misplaced import how_to_set
from freshsweep.orchestrator.project import tree_walk
from freshsweep.orchestrator.project.extent import Extent, outermost, upward
from freshsweep.orchestrator.project.ship_rules import escaped, pattern_for
from freshsweep.orchestrator.project.tree_walk import ProjectFiles

_MOST_NAMED = 5
_MOST_PATTERNS = 8
_NEARLY_ALL = 0.9


def check_size(found: ProjectFiles, tops: list[str], extent: Extent) -> None:
    if not found.is_too_many and found.size <= tree_walk.MOST_BYTES:
        return
    if found.is_too_many:
        weights = dict.fromkeys([*found.files, *found.folders, *found.links, *found.passed_over], 1)
        heavy = _heaviest(weights, len(weights) // 2, tops, extent)
        problem = f"has more than {tree_walk.MOST_FILES:,} files"
    else:
        heavy = _heaviest(found.files, found.size - tree_walk.MOST_BYTES, tops, extent)
        limit = format_bytes(tree_walk.MOST_BYTES)
        problem = f"takes {format_bytes(found.size)}, and the limit is {limit}"
    largest = ", ".join(
        f"{os.path.relpath(path, extent.working[0])} ({format_bytes(found.files[path])})"
        for path in heapq.nlargest(_MOST_NAMED, found.files, key=found.files.__getitem__)
    )
    patterns = [*extent.plan.settings.ship, *(f"!{pattern}" for pattern in heavy)]
    raise Refused(
        f"it cannot see {tops[0]}, which is too large to send: it {problem}. The largest are"
        f" {largest}. {how_to_set('ship', patterns, extent.plan, Path('the config'))}; what trials"
        " need of that must then be on the node, at the same path as here"
    )


def _heaviest(
    weights: Mapping[str, int], excess: int, tops: list[str], extent: Extent
) -> list[str]:
    """A few patterns for what weighs `excess` together, and holds none of the run's code."""
    totals: Counter[str] = Counter()
    inside = defaultdict(set)
    for path, weight in weights.items():
        for one in upward(path):
            totals[one] += weight
            inside[os.path.dirname(one)].add(one)
    needed = {one for path in (*extent.anchors, *extent.kept.originals()) for one in upward(path)}
    candidates, free = outermost(tops), []
    for path in candidates:
        if path in needed:
            candidates += inside[path]
        else:
            free.append(path)
    chosen = []
    for path in heapq.nlargest(_MOST_PATTERNS, free, key=totals.__getitem__):
        while inside[path]:
            inner = max(inside[path], key=totals.__getitem__)
            if totals[inner] < max(_NEARLY_ALL * totals[path], excess):
                break
            path = inner
        chosen.append(pattern_for(path, extent))
        if (excess := excess - totals[path]) <= 0:
            return chosen
    kinds: Counter[str] = Counter()  # Very many lie beside the code.
    for path in free:
        kinds[os.path.splitext(path)[1]] += totals[path]
    kind = max(kinds, key=kinds.__getitem__, default="")
    return [f"*{escaped(kind)}"] if kind else chosen
