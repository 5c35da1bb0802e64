"""Seeded random parameters and probabilities, as wide as people use them and wider."""

from typing import NamedTuple

import numpy as np

Parameters = dict[str, np.ndarray]


class Range(NamedTuple):
    """Where parameters come from."""

    title: str
    shapes: tuple[float, float]
    decades: float = 6  # scales run from 10^-decades to 10^decades
    least_chance: float = 1e-15


ORDINARY = Range("Shapes from 1e-3 to 1e6", (1e-3, 1e6))
LARGE = Range("Shapes from 1e6 to 1e15", (1e6, 1e15))
SMALL = Range("Shapes from 1e-8 to 1e-3", (1e-8, 1e-3))
MODERATE = Range("Shapes from 0.1 to 1e3", (0.1, 1e3), decades=1, least_chance=1e-3)


class Draws:
    """Each method gives one value for each of `count` cases."""

    def __init__(self, span: Range, count: int, seed: int):
        self.span, self.count, self.random = span, count, np.random.default_rng(seed)

    def uniform(self, low: float, high: float) -> np.ndarray:
        return self.random.uniform(low, high, self.count)

    def log_uniform(self, low: float, high: float) -> np.ndarray:
        return np.exp(self.uniform(np.log(low), np.log(high)))

    def either(self, *options: np.ndarray | float) -> np.ndarray:
        """Each option equally often, so that even a few cases meet them all."""
        order = self.random.permutation(len(options))
        return np.choose(self.random.permutation(np.resize(order, self.count)), options)

    def sign(self) -> np.ndarray:
        return self.either(-1.0, 1.0)

    def scale(self) -> np.ndarray:
        return 10 ** self.uniform(-self.span.decades, self.span.decades)

    def shape(self) -> np.ndarray:
        """Log-uniform, with some whole numbers and halves, at which series and fractions end."""
        low, high = self.span.shapes
        shape = self.log_uniform(low, high)
        if high < 1:
            return shape
        simple = np.ceil(self.uniform(0, 8)) / 2 if low < 1 else shape
        return self.either(shape, shape, shape, np.ceil(2 * shape) / 2, simple)

    def probability(self) -> np.ndarray:
        """From 1e-300 to 1 - 1e-16, with both of those and a half exactly."""
        return self.either(
            self.log_uniform(1e-300, 1e-20),
            self.log_uniform(1e-20, 0.1),
            self.uniform(0, 1),
            self.uniform(0, 1),
            1 - self.log_uniform(1e-16, 0.1),
            self.either(1e-300, 0.5, 1 - 1e-16),
        )

    def located(self) -> Parameters:
        scale = self.scale()
        loc = self.sign() * self.either(scale * self.uniform(0, 3), self.scale())
        return {"loc": self.either(0.0, loc, loc), "scale": scale}

    def interval(self) -> Parameters:
        low, width = self.located().values()
        low = self.either(low, low, low, -width)
        return {"low": low, "high": low + width}

    def positive_interval(self) -> Parameters:
        low = self.scale()
        return {"low": low, "high": low * (1 + self.scale())}

    def power_law(self) -> Parameters:
        alpha = self.either(self.shape(), -self.shape(), self.sign() * self.shape() - 1)
        alpha = self.either(alpha, alpha, alpha, alpha, self.either(-1.0, 0.0))
        low, high = self.positive_interval().values()
        low = np.where(alpha > -1, self.either(0.0, low, low), low)
        return {"alpha": alpha, "low": low, "high": high}

    def gamma(self) -> Parameters:
        return {"concentration": self.shape(), "rate": self.scale()}

    def student_t(self) -> Parameters:
        return {"df": self.shape(), **self.located()}

    def beta(self) -> Parameters:
        """One shape is in the range. Outside the ordinary range, the other may be ordinary."""
        first, second = self.shape(), self.shape()
        if self.span in (LARGE, SMALL):
            second = self.either(second, self.log_uniform(*ORDINARY.shapes))
        a, b = self.random.permuted([first, second], axis=0)
        return {"concentration1": a, "concentration0": b}

    def von_mises(self) -> Parameters:
        loc = self.uniform(-np.pi, np.pi)
        at_the_cut = self.sign() * (np.pi - self.log_uniform(1e-3, 1))
        return {"loc": self.either(0.0, loc, loc, at_the_cut), "concentration": self.shape()}

    def chance(self, form: str) -> Parameters:
        """Near 0, near 1 and between, as "probs" or as "logits"."""
        rare = self.log_uniform(self.span.least_chance, 0.1)
        probs = self.either(rare, 1 - rare, self.uniform(0.01, 0.99))
        probs = self.either(*[probs] * 9, 0.5)
        if form == "probs":
            return {form: probs}
        # The factor parts the logits from any float64 chance.
        return {form: np.log(probs / (1 - probs)) * self.uniform(0.9, 1.1)}

    def binomial(self, form: str) -> Parameters:
        low, high = self.span.shapes
        return {"total_count": np.round(self.log_uniform(max(low, 1), high)), **self.chance(form)}

    def cuts(self) -> np.ndarray:
        """Both ends of a truncation in standard units: near or far, narrow or wide."""
        far = 5 * self.span.decades
        low = self.either(self.uniform(-3, 3), self.uniform(-far, far))
        width = self.either(self.uniform(0.5, 6), self.log_uniform(far**-3, far))
        return np.array([low, low + width])

    def cut_located(self, base: Parameters) -> Parameters:
        cuts = base["scale"] * self.cuts()
        # A cut at zero is the commonest of all, and floats crowd next to it.
        loc = self.either(base["loc"], base["loc"], base["loc"], -self.either(*cuts))
        low, high = loc + cuts
        high = np.maximum(high, low + 64 * np.spacing(abs(low)))
        return base | {"loc": loc, "low": low, "high": high}

    def cut_gamma(self) -> Parameters:
        base = self.gamma()
        low, high = self._positive_cuts(base["concentration"]) / base["rate"]
        return base | {"low": self.either(0.0, low, low, low), "high": high}

    def cut_poisson(self) -> Parameters:
        rate = self.shape()
        low, high = np.floor(self._positive_cuts(rate))
        return {"rate": rate, "low": low, "high": np.maximum(high, low + 1)}

    def _positive_cuts(self, mean: np.ndarray) -> np.ndarray:
        cuts = self.cuts() / np.sqrt(1 + mean)
        return (1 + mean) * np.where(cuts < 0, np.exp(cuts), 1 + cuts)
