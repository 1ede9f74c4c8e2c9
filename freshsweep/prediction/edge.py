"""Where trials run out of memory, going only by which of them did.

It serves where the peaks were not measured, or don't explain the OOMs. The edge is a plane in
the columns, so a bound on a product of parameters. Its posterior comes from expectation
propagation, which stays honest where a plane separates the rows perfectly.
"""

from collections.abc import Sequence

import numpy as np

from freshsweep.prediction import normal
from freshsweep.prediction.features import Encoding, Floats, Mask, Params, with_ones

MISLABELLED = 0.005
"""The share of trials that fail, or fit, whatever their parameters."""
_STEPS = 30
_LEARNING_STEPS = range(7, 25)
_DAMPING = 0.4
_SHARPNESS = 30.0
_PRIOR = {"log": 1.0, "total": 1.0, "linear": 0.3, "level": 0.3, "active": 0.3}
_LEANING = 0.5
"""Memory tends to rise with a number, which points the way before any trial has fitted."""
_FADING, _FALLING = 0.8, 0.7
"""Each step narrows a weight's prior by the first, and a negative size's also by the second."""
_SURE = 2.5


class Edge:
    def __init__(self, rows: Sequence[Params], ran_out: Mask) -> None:
        # What no trial had been given by the time of its OOM is not the cause of any.
        asked = {name for row, is_oom in zip(rows, ran_out, strict=True) if is_oom for name in row}
        rows = [{name: value for name, value in row.items() if name in asked} for row in rows]
        self._encoding = Encoding(rows, ran_out, ran_out.astype(np.float64))
        self.names = self._encoding.names
        self._rows = matrix = self._matrix(rows)
        features = self._encoding.features
        widest = _SHARPNESS**2 * np.array([2.0, *(_PRIOR[one.kind] for one in features)])
        is_size = np.array([False, *(one.is_size for one in features)])
        prior, sites = widest.copy(), np.zeros((2, len(rows)))
        for step in range(_STEPS):
            firmness, pull = sites
            self._covariance = np.linalg.inv((matrix.T * firmness) @ matrix + np.diag(1 / prior))
            self._weights = self._covariance @ (pull @ matrix + _LEANING * is_size / np.sqrt(prior))
            mean, variance = self._latent(matrix)
            others = 1 / np.maximum(1 / variance - firmness, 1e-9)
            matched, chances = _sites(others * (mean / variance - pull), others, 2.0 * ran_out - 1)
            sites += _DAMPING * (matched - sites)
            if step in _LEARNING_STEPS:
                learnt = _FADING * (self._weights**2 + self._covariance.diagonal())
                learnt[is_size & (self._weights < 0)] *= _FALLING
                prior[1:] = np.clip(learnt, 1e-4 * widest, 10 * widest)[1:]
        self.loss = float(-np.log(chances).sum())
        """Of predicting each row from the others."""

    def __call__(self, rows: Sequence[Params]) -> Floats:
        """The chance of running out of memory."""
        mean, variance = self._latent(self._matrix(rows))
        return normal.below(mean / np.sqrt(1 + variance))

    def heights(self, rows: Sequence[Params]) -> Floats:
        return self._latent(self._matrix(rows))[0]

    @property
    def causes(self) -> list[str]:
        """The parameters whose weights are surely not 0, the strongest first."""
        spreads = {}
        for name in self.names:
            own = self._rows * np.append(False, self._encoding.columns_of(name))
            mean, variance = self._latent(own)
            if np.mean(mean**2) > _SURE**2 * variance.mean():
                spreads[name] = mean.std()
        return sorted(spreads, key=lambda name: -spreads[name])

    def _matrix(self, rows: Sequence[Params]) -> Floats:
        return with_ones(self._encoding.matrix(rows))

    def _latent(self, matrix: Floats) -> tuple[Floats, Floats]:
        return matrix @ self._weights, ((matrix @ self._covariance) * matrix).sum(1) + 1e-12


def _sites(mean: Floats, variance: Floats, signs: Floats) -> tuple[Floats, Floats]:
    """From what the other rows say at each row: the Gaussian that acts as its label does, as a
    precision and a pull; and the chance that they gave that label."""
    spread = np.sqrt(1 + variance)
    margin = signs * mean / spread
    chances = MISLABELLED + (1 - 2 * MISLABELLED) * normal.below(margin)
    hazard = normal.hazard(margin) * (1 - MISLABELLED / chances)
    shrinking = np.clip(hazard * (hazard + margin), 0, 1) / spread**2
    firmness = shrinking / (1 - shrinking * variance)
    moved = mean + signs * hazard * variance / spread
    return np.array([firmness, moved * (firmness + 1 / variance) - mean / variance]), chances
