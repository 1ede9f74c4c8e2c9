"""The chance that a trial runs out of one kind of memory, under today's limit."""

import math
from collections.abc import Sequence

import numpy as np

from freshsweep.prediction import normal
from freshsweep.prediction.edge import MISLABELLED, Edge
from freshsweep.prediction.features import Floats, Params
from freshsweep.prediction.observations import Figure, Observation, thinned
from freshsweep.prediction.peaks import PeakFit

SAME_LIMIT = 1.05
_MOST_OF_A_KIND = 128
_CLEARLY_BETTER = 2.0
_NEAREST = 32
_BLUR = 0.02
_QUANTILES = np.linspace(0.05, 0.95, 7)


class Outlook:
    """It goes by the predicted peak, unless the OOMs follow the parameters better than that."""

    def __init__(
        self,
        figure: Figure,
        fit: PeakFit | None,
        fitted: Sequence[Observation],
        ooms: Sequence[Observation],
        limit: int | None,
    ) -> None:
        self.limit, most = limit, limit or math.inf
        ooms = [one for one in ooms if most <= SAME_LIMIT * (one.limit or math.inf)]
        sizes = [figure.of(one.memory) or 0 for one in fitted]
        largest = max((size for size in sizes if size <= most), default=0)
        self._thresholds = np.array([most], dtype=np.float64)
        self.fit = fit if ooms or limit else None
        self.edge: Edge | None = None
        self._beats_a_guess = False
        if not ooms:
            return
        ooms = thinned(ooms, _MOST_OF_A_KIND)
        if fit:
            bounds = [one.at_least(figure, largest) for one in ooms]
            needs = np.maximum(fit([one.params for one in ooms]).typical, bounds)
            fits = np.array([size for size in sizes if 0 < size <= most] or [needs.min() / 2])
            self._thresholds = _thresholds(fits, needs, most)
        fitting = [one for one, size in zip(fitted, sizes, strict=True) if size <= most]
        rows = [one.params for one in (*ooms, *thinned(fitting, 2 * _MOST_OF_A_KIND))]
        ran_out = np.arange(len(rows)) < len(ooms)
        edge, chances = Edge(rows, ran_out), np.clip(self(rows), MISLABELLED, 1 - MISLABELLED)
        loss = -np.log(np.where(ran_out, chances, 1 - chances)).sum()
        if not fit or edge.loss + _CLEARLY_BETTER < loss:
            self.fit, self.edge, loss = None, edge, edge.loss
        blind = np.where(ran_out, ran_out.mean(), 1 - ran_out.mean())
        self._beats_a_guess = loss + _CLEARLY_BETTER < -np.log(blind).sum()

    def __call__(self, rows: Sequence[Params]) -> Floats:
        if self.edge:
            return self.edge(rows)
        if self.fit:
            return np.asarray(self.fit(rows).chances_above(self._thresholds).mean(0))
        return np.zeros(len(rows))

    @property
    def threshold(self) -> float:
        """The peak from which trials fail. The context and fragmentation put it below the limit."""
        return float(np.median(self._thresholds))

    def heights(self, rows: Sequence[Params]) -> Floats:
        """They rise with the chance, and go on rising where that is all but 1."""
        if self.edge:
            return self.edge.heights(rows)
        return self.fit(rows).mean if self.fit else np.zeros(len(rows))

    @property
    def causes(self) -> list[str]:
        """The parameters that surely decide. None, unless it does better than a blind guess."""
        if not self._beats_a_guess:
            return []
        return self.edge.causes if self.edge else list(self.fit.shares) if self.fit else []

    @property
    def names(self) -> list[str]:
        """The parameters that it goes by."""
        return self.edge.names if self.edge else list(self.fit.effects) if self.fit else []


def _thresholds(fits: Floats, needs: Floats, limit: float) -> Floats:
    """Equally likely places for it, above the peaks that fitted and below the needs that failed."""
    fits, needs = np.log(np.sort(fits)[-_NEAREST:]), np.log(np.sort(needs)[:_NEAREST] + 1)
    top = min(max(needs[0], fits[-1]) + _BLUR, math.log(limit))
    # It is likelier just below what has failed, so the candidates lie closer together there.
    candidates = top - (top - min(needs[0], fits[-1]) + 2 * _BLUR) * np.linspace(1, 0, 48) ** 2
    margins = np.hstack([candidates[:, None] - fits, needs - candidates[:, None]])
    likelihood = np.log(MISLABELLED + normal.below(margins / _BLUR)).sum(1)
    cumulative = np.cumsum(np.exp(likelihood - likelihood.max()))
    return np.asarray(np.exp(candidates[np.searchsorted(cumulative, _QUANTILES * cumulative[-1])]))
