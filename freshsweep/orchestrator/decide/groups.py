"""Which supervisors can take an attempt together."""

from collections.abc import Iterable

from freshsweep.orchestrator.state import SupervisorState

Group = tuple[SupervisorState, ...]
"""One for each part of an attempt, in the order of their ranks."""


def all_groups(supervisors: Iterable[SupervisorState]) -> list[Group]:
    """Also those that lack a member. Without `nodes`, each supervisor is a group."""
    members: dict[SupervisorState | int, list[SupervisorState]] = {}
    for one in supervisors:
        members.setdefault(one if one.group is None else one.group, []).append(one)
    return list(map(tuple, members.values()))


def whole_groups(supervisors: Iterable[SupervisorState], parts: int) -> list[Group]:
    return [group for group in all_groups(supervisors) if len(group) == parts]
