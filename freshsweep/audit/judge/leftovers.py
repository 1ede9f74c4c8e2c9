"""One line for all that a library has left behind by itself."""

from freshsweep.audit.heap.owners import EVERYWHERE
from freshsweep.model.record import SOME_LIBRARY, Finding

_MOST_NAMED = 3
_LONGEST_NAME = 80
_REMEDIES = {"torch.compile": "To reuse it, call torch.compiler.reset() as the objective ends."}


class ChangedPlace(Finding):
    """A leftover among a library's objects. Its detail is one clause, with no advice."""


def by_library(leftovers: list[Finding], in_use: set[str]) -> list[Finding]:
    """`in_use` has the libraries that the user's code names.

    If only one of them left anything, it also answers for those that it uses in turn. What no
    library is known to have made goes to the only one that is likely to have.
    """
    known = {str(one.library) for one in leftovers} - {SOME_LIBRARY}
    named = in_use & known
    if len(named) == 1:
        known &= named | EVERYWHERE
    candidates = named or known or in_use
    likeliest = min(candidates) if len(candidates) == 1 else SOME_LIBRARY
    groups: dict[str, list[Finding]] = {}
    for one in leftovers:
        groups.setdefault(str(one.library) if one.library in known else likeliest, []).append(one)
    if len(groups) > 1:  # The others are reason enough, and have names.
        groups.pop(SOME_LIBRARY, None)
    return [_line(library, group) for library, group in groups.items()]


def _line(library: str, group: list[Finding]) -> Finding:
    inside = [one for one in group if one.where.startswith(f"{library}.")]
    first = (inside or group)[0]
    places = list(dict.fromkeys(one.where for one in (first, *group)))
    named = ", ".join(place[:_LONGEST_NAME] for place in places[:_MOST_NAMED])
    if len(places) > _MOST_NAMED:
        named += f" and {len(places) - _MOST_NAMED} more"
    remedy = "Your code need not change."
    if len(places) == 1:
        named = first.detail if isinstance(first, ChangedPlace) else named
        remedy = _REMEDIES.get(first.where, remedy)
    return Finding(
        kind=first.kind,
        where=first.where if inside or library == SOME_LIBRARY else library,
        bytes=sum(one.bytes or 0 for one in group) or None,
        detail=f"The worker is not reused, because {library} keeps state of its own after the "
        f"trial ({named}). {remedy}",
        library=library,
    )
