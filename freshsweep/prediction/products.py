"""Fitting a sum of products: weights and optimizer, plus activations, plus a constant.

Each product is the exponential of a linear function of the columns. Every weight has a prior
whose width is learnt too, which takes the parameters that don't matter out of the fit. Several
members are fitted at once, each from a start of its own and without its own share of the rows.
"""

import math
from collections.abc import Sequence

import numpy as np

from freshsweep.prediction import normal
from freshsweep.prediction.features import Feature, Floats, Mask, with_ones

_PRODUCTS = 3
_MEMBERS = 6
_STEPS = 24
_STEPS_BEFORE_PRUNING = 3
_LONGEST_STEP = 0.5
_PRIOR = {"log": 1.0, "total": 1.0, "linear": 0.1, "level": 0.5, "active": 0.5}
_SHARED = 0.3
"""How much a weight's prior follows the same column's weights in the other products."""
_FALLING = 0.3
"""Memory seldom falls as a number rises, so such a weight's prior is this much narrower."""
_LEAST_NOISE = 0.04
_TAILS = 4
"""The errors' degrees of freedom. An odd kernel's workspace must not bend the whole fit."""
_LEVERAGE = 0.5


class SumOfProducts:
    def __init__(
        self, features: Sequence[Feature], matrix: Floats, logs: Floats, is_lower_bound: Mask
    ) -> None:
        members = min(_MEMBERS, len(logs))
        self.left_out_by = np.argsort(np.lexsort((logs, is_lower_bound))) % members
        """For each row, the member that has not seen it."""
        seen = (self.left_out_by != np.arange(members)[:, None]) * 1.0
        widths = np.array([9.0, *(_PRIOR[feature.kind] for feature in features)])
        centres = np.zeros(len(widths))
        centres[0] = np.median(logs) - 1
        self._is_size = np.array([False, *(feature.is_size for feature in features)])
        self._widest = widths
        self._weights = _starts(with_ones(matrix), logs, seen, widths)
        self._noise = np.full((members, 1), 0.1)
        centre = np.append(np.tile(centres, _PRODUCTS), logs.min() - 1)
        prior = np.tile(np.append(np.tile(widths, _PRODUCTS), 1.0), (members, 1))
        exact, diagonal = seen * ~is_lower_bound, np.arange(len(centre))
        for step in range(_STEPS):
            fitted, slopes = self._with_slopes(matrix)
            pull, firmness = _likelihood((logs - fitted) / np.sqrt(self._noise), is_lower_bound)
            precision = (slopes.swapaxes(1, 2) * (seen * firmness / self._noise)[:, None]) @ slopes
            precision[:, diagonal, diagonal] += 1 / prior
            self._covariance = np.linalg.inv(precision)
            gradient = ((seen * pull / np.sqrt(self._noise))[:, None] @ slopes)[:, 0]
            gradient -= (self._weights - centre) / prior
            move = (self._covariance @ gradient[..., None])[..., 0]
            longest = np.abs(move).max(1, keepdims=True) + 1e-9
            self._weights += move * np.minimum(0.8, _LONGEST_STEP / longest)
            variances = self._covariance[:, diagonal, diagonal]
            used = 1 - variances / prior  # How far the rows, and not the prior, decide each weight.
            self._learn_noise(exact * firmness * (logs - fitted) ** 2, exact.sum(1) - used.sum(1))
            if step >= _STEPS_BEFORE_PRUNING:
                self._learn_prior(prior, variances, used)

    def __call__(self, matrix: Floats) -> tuple[Floats, Floats]:
        """Each member's mean and variance of the logarithm, for each row."""
        fitted, slopes = self._with_slopes(matrix)
        return fitted, _LEVERAGE * ((slopes @ self._covariance) * slopes).sum(2) + self._noise

    def _with_slopes(self, matrix: Floats) -> tuple[Floats, Floats]:
        rows, members = with_ones(matrix), len(self._weights)
        constant = np.broadcast_to(self._weights[:, None, -1:], (members, len(rows), 1))
        terms = np.concatenate([rows @ _by_product(self._weights).swapaxes(1, 2), constant], 2)
        fitted = np.logaddexp.reduce(terms, 2)
        shares = np.exp(terms - fitted[..., None])
        slopes = (shares[..., :-1, None] * rows[:, None]).reshape(members, len(rows), -1)
        return fitted, np.concatenate([slopes, shares[..., -1:]], 2)

    def _learn_noise(self, squares: Floats, spare_rows: Floats) -> None:
        noise = (squares.sum(1) + 4 * _LEAST_NOISE**2) / np.maximum(spare_rows, 1)
        gradual = np.clip(noise[:, None], 0.6 * self._noise, 2 * self._noise)
        self._noise = np.maximum(gradual, _LEAST_NOISE**2)

    def _learn_prior(self, prior: Floats, variances: Floats, used: Floats) -> None:
        weights = _by_product(self._weights)
        shared = (weights**2).sum(1) / np.maximum(_by_product(used).sum(1), 1e-6)
        widths = (1 - _SHARED) * (weights**2 + _by_product(variances)) + _SHARED * shared[:, None]
        widths = np.minimum(widths + 1e-6, 4 * np.maximum(self._widest, 1))
        widths[self._is_size & (weights < 0)] *= _FALLING
        widths[..., 0] = self._widest[0]
        prior[:, :-1] = widths.reshape(len(prior), -1)


def _by_product(flat: Floats) -> Floats:
    """Without the last weight, which is the constant's."""
    return flat[:, :-1].reshape(len(flat), _PRODUCTS, -1)


def _starts(rows: Floats, logs: Floats, seen: Floats, widths: Floats) -> Floats:
    """The fit of a single product, shaken so that its copies can go different ways."""
    precision = (rows.T * seen[:, None]) @ rows + np.diag(0.1 / widths)
    single = np.linalg.solve(precision, ((seen * logs) @ rows)[..., None]).swapaxes(1, 2)
    shaken = np.random.default_rng(0).normal(1, 0.6, (len(seen), _PRODUCTS, len(widths))) * single
    shaken[..., 0] = single[..., 0] - math.log(_PRODUCTS + 0.5)
    return np.column_stack([shaken.reshape(len(seen), -1), np.full(len(seen), logs.min() - 1)])


def _likelihood(errors: Floats, is_lower_bound: Mask) -> tuple[Floats, Floats]:
    """The slope and the curvature of each row's log likelihood, in units of the noise."""
    firmness = (_TAILS + 1) / (_TAILS + errors**2)
    pull, above = firmness * errors, -errors[:, is_lower_bound]
    pull[:, is_lower_bound] = hazard = normal.hazard(above)
    firmness[:, is_lower_bound] = np.clip(hazard * (hazard + above), 0, 1)
    return pull, firmness
