"""What the driver has its pool do with a trial's folder, for nodes that cannot see it."""

from dataclasses import dataclass

from freshsweep.wire.messages import Key


@dataclass(frozen=True)
class Transfer:
    key: Key
    supervisors: tuple[int, ...]
    """Those of the attempt's parts, in their order."""
