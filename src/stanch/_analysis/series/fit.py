"""Fit curves to a series, and put an interval on the rate at its end.

Memory has two kinds of noise. Work in flight moves each checkpoint by itself, and the next one does
not remember it. A queue or a pool wanders, and each change stays. An ordinary regression assumes the
first kind, and so calls a third of all random walks a trend. Here each curve is fitted by generalised
least squares under each kind and a mix of the two, and every one that the data allow widens the interval.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import mul
from statistics import NormalDist, fmean
from typing import NamedTuple

from .series import Series

Vector = Sequence[float]

# The share of the variance of a change that stays, in each model of the noise.
_WANDERING_SHARES = (0.0, 0.2, 1.0)
# Every change is taken to be uncertain by this share of the mean change. Exact data would otherwise
# prove differences of pace that are too small to matter.
_LEAST_NOISE = 0.03
# The lengths over which a saturating pace may fall by a factor of e, as shares of the run.
_DECAY_SHARES = [0.08 * 1.3**step for step in range(14)]

# By how much a curve's log-likelihood must beat that of a line. A bend can lie at any checkpoint,
# and so has the most ways to fit by chance.
_DECAY_MARGIN = 2.5
_PARABOLA_MARGIN = 4.5
_BEND_MARGIN = 7


class _Estimate(NamedTuple):
    """The result under one model of the noise."""

    rate: float
    error: float
    other: float
    score: float
    evidence: float


@dataclass(frozen=True)
class Fit:
    _estimates: list[_Estimate]
    _degrees: int

    @property
    def _best(self) -> _Estimate:
        return max(self._estimates, key=lambda each: each.evidence)

    @property
    def rate(self) -> float:
        """The rate at the end of the series."""
        return self._best.rate

    @property
    def other(self) -> float:
        """The second coefficient: a parabola's acceleration, or the rate before a bend."""
        return self._best.other

    @property
    def score(self) -> float:
        """The log-likelihood, by which curves through one series are compared."""
        return max(each.score for each in self._estimates)

    def interval(self, risk: float) -> tuple[float, float]:
        """Return bounds on the rate. The chance that each is wrong is about `risk`."""
        best = self._best.evidence
        weights = [math.exp(each.evidence - best) for each in self._estimates]
        ends = [
            each.rate + side * each.error * _t_quantile(risk * sum(weights) / weight, self._degrees)
            for each, weight in zip(self._estimates, weights, strict=True)
            if weight > 2 * risk * sum(weights)
            for side in (-1, 1)
        ]
        return min(ends), max(ends)

    def is_rising(self, risk: float) -> bool:
        return self.interval(risk)[0] > 0


@dataclass(frozen=True)
class Curve:
    fit: Fit
    bend: int | None = None
    """The index at which one straight line gives way to another."""
    decay: float | None = None
    """The length over which the pace falls by a factor of e."""
    acceleration: float = 0.0


def fit_line(series: Series) -> Fit:
    return _Fitter(series).fit(lambda x: x)


def fit_parabola(series: Series) -> Fit:
    return _Fitter(series).fit(lambda x: x, lambda x: x * x / 2)


def fit_best_curve(series: Series) -> Curve:
    """Return a straight line, unless a bend, a parabola or a saturating curve fits clearly better."""
    fitter = _Fitter(series)

    def candidates() -> Iterator[tuple[float, Curve]]:
        yield 0, Curve(fitter.fit(lambda x: x))
        parabola = fitter.fit(lambda x: x, lambda x: x * x / 2)
        if parabola.other > 0:
            yield _PARABOLA_MARGIN, Curve(parabola, acceleration=parabola.other)
        for share in _DECAY_SHARES:
            length = share * series.xs[-1]
            yield _DECAY_MARGIN, Curve(fitter.fit(_saturating(length)), decay=length)
        for index in range(1, len(series) - 1):
            bent = fitter.fit(*_bent(series.xs[index] - series.xs[-1]))
            yield _BEND_MARGIN, Curve(bent, bend=index)

    return max(candidates(), key=lambda each: each[1].fit.score - each[0])[1]


Term = Callable[[float], float]
"""A term of a curve, as a function of a position that is 0 at the end of the series."""


def _saturating(length: float) -> Term:
    return lambda x: -length * math.exp(-x / length)


def _bent(at: float) -> tuple[Term, Term]:
    return lambda x: max(x, at), lambda x: min(x, at)


class _Noise:
    """Turns changes whose errors are correlated into values whose errors are independent.

    The covariance of successive changes is tridiagonal, and this holds its Cholesky factor.
    """

    def __init__(self, gaps: Vector, wandering_share: float) -> None:
        self._factor: list[tuple[float, float]] = []
        passing, mean_gap, diagonal = 1 - wandering_share, fmean(gaps), math.inf
        for gap in gaps:
            below = -passing / 2 / diagonal
            diagonal = math.sqrt(passing + wandering_share * gap / mean_gap - below**2)
            self._factor.append((below, diagonal))
        self.log_size = sum(math.log(diagonal) for _, diagonal in self._factor)

    def whiten(self, changes: Vector) -> list[float]:
        last = 0.0
        return [
            last := (change - below * last) / diagonal
            for change, (below, diagonal) in zip(changes, self._factor, strict=True)
        ]


class _Fitter:
    def __init__(self, series: Series) -> None:
        self._positions = [x - series.xs[-1] for x in series.xs]
        noises = [_Noise(series.gaps, share) for share in _WANDERING_SHARES]
        self._whitened = [(noise, noise.whiten(series.changes)) for noise in noises]
        least_error = _LEAST_NOISE * fmean(map(abs, series.changes)) or 1e-9
        self._least_squares = len(series.changes) * least_error**2

    def fit(self, *terms: Term) -> Fit:
        """Fit a sum of one or two terms. The coefficient of the first must be the final rate."""
        columns = [[b - a for a, b in pairwise(map(term, self._positions))] for term in terms]
        count = len(self._positions) - 1
        degrees = max(count - len(terms), 1)
        estimates = []
        for noise, changes in self._whitened:
            first, *others = map(noise.whiten, columns)
            # Taking the second term out of the rest leaves a regression on the first alone.
            own, values, log_size = first, changes, 0.0
            for second in others:
                own, values = _without(second, first), _without(second, changes)
                log_size = math.log(_dot(second, second))
            size = _dot(own, own)
            rate, left = _dot(own, values) / size, _without(own, values)
            squares = _dot(left, left) + self._least_squares
            other = sum(
                (_dot(it, changes) - rate * _dot(it, first)) / _dot(it, it) for it in others
            )
            score = -noise.log_size - count / 2 * math.log(squares)
            evidence = (
                -noise.log_size - (degrees * math.log(squares) + math.log(size) + log_size) / 2
            )
            error = math.sqrt(squares / degrees / size)
            estimates.append(_Estimate(rate, error, other, score, evidence))
        return Fit(estimates, degrees)


def _dot(one: Vector, other: Vector) -> float:
    return float(sum(map(mul, one, other)))


def _without(term: Vector, values: Vector) -> list[float]:
    """Return what is left of `values` after a least-squares fit of `term`."""
    coefficient = _dot(term, values) / _dot(term, term)
    return [value - coefficient * each for value, each in zip(values, term, strict=True)]


def _t_quantile(tail: float, degrees: int) -> float:
    """Approximate the upper quantile of Student's t, to within 3% from four degrees of freedom."""
    degrees = max(degrees, 2)
    normal = NormalDist().inv_cdf(tail)
    return math.sqrt(degrees * math.expm1(normal**2 * (degrees - 1.5) / (degrees - 1) ** 2))
