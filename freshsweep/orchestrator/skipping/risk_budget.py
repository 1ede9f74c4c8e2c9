"""`skip_oom`: how much risk of an OOM a trial may carry, and still run."""

from dataclasses import dataclass, field

HOPELESS = 0.9
_FIRST_OOMS, _OOM_SHARE = 5, 0.04
"""What may be spent on finding the edge: some OOMs early, and then a share of the trials.

A search that is timid from its start settles in the corner where the first trials fitted.
"""
_BOLD, _WARY, _TIMID = 0.5, 0.15, 0.08
_LONG_WAIT = 6


@dataclass
class RiskBudget:
    """It tries doubtful trials while few have run out of memory, and only safe ones otherwise."""

    ran: int = 0
    ooms: int = 0
    skipped: int = 0
    doubtful: int = 0
    doubtful_ooms: int = 0
    _refused: list[float] = field(default_factory=list)
    """The risks of those skipped since one was let through."""

    def lets_through(self, risk: float, *, at_stake: float, is_given: bool) -> bool:
        """`at_stake` is the risk of the trials now running. A given point gets no second chance."""
        if is_given:
            return risk <= HOPELESS
        credit = _FIRST_OOMS + _OOM_SHARE * self.ran - self.ooms - at_stake
        tolerance = _BOLD if credit >= 1 else _WARY if credit > -1 else _TIMID
        # Where all looks risky, the least risky is the way to learn more.
        rank = len(self._refused) // _LONG_WAIT
        if risk <= tolerance or (rank and risk <= sorted(self._refused)[rank - 1]):
            self._refused.clear()
            return True
        self._refused.append(risk)
        return False

    def has_run(self, risk: float, *, ran_out: bool) -> None:
        self.ran += 1
        self.ooms += ran_out
        self.doubtful += risk > _WARY
        self.doubtful_ooms += risk > _WARY and ran_out
