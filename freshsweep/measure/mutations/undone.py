"""What is known of a number that a checkpoint has put back."""

import math
from dataclasses import dataclass
from typing import Literal

Framework = Literal["lightning", "transformers", "accelerate"]
Schedule = Literal["none", "baseless", "one", "several"]
"""How many schedulers have `base_lrs`. A plateau scheduler has none, nor has one not torch's."""


@dataclass(frozen=True)
class Loader:
    """The code that loaded an optimizer."""

    place: str | None
    """The user's line, as in "train.py:12"."""
    framework: Framework | None


@dataclass(frozen=True)
class Overwrite:
    """One number of an optimizer's group, or of its scheduler, that a load has changed."""

    key: str
    built: float | None
    """None if the whole optimizer was unpickled."""
    loaded: float
    """For `lr`, both are the rate that a schedule starts from, where that is known."""
    group: int | None = None
    element: int | None = None
    """Its place in a tuple such as `betas`."""
    may_have_decayed: bool = False
    is_schedulers: bool = False


@dataclass(frozen=True)
class Verdict:
    """What came of one load."""

    loader: Loader
    overwrites: tuple[Overwrite, ...]
    lasting: tuple[Overwrite, ...]
    """Those that the training went on with."""
    groups: int
    schedule: Schedule
    is_late: bool
    """The trial had trained before it, so the checkpoint may be the trial's own."""


def same(one: float | None, other: float | None) -> bool:
    """To the precision of a rate that is kept in a float32 tensor."""
    return one is not None and other is not None and math.isclose(one, other, rel_tol=1e-6)
