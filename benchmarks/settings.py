"""The parameters at which each law is timed. A name's first word is the class."""

from typing import Any

import numpy as np

_LOCATED = {"loc": 0.5, "scale": 2.0}
_VECTOR = {
    "loc": np.array([0.5, -1.0, 2.0]),
    "scale_tril": np.array([[1.0, 0.0, 0.0], [0.6, 2.0, 0.0], [-0.3, 0.4, 0.5]]),
}

SETTINGS: dict[str, dict[str, Any]] = {
    "Uniform": {"low": -1.0, "high": 3.0},
    "LogUniform": {"low": 0.1, "high": 100.0},
    "PowerLaw": {"alpha": -2.35, "low": 0.5, "high": 100.0},
    "Sine": {},
    "Cosine": {},
    "Normal": _LOCATED,
    "HalfNormal": {"scale": 2.0},
    "LogNormal": {"loc": 0.5, "scale": 0.7},
    "Chi2": {"df": 5.0},
    "Gamma": {"concentration": 2.7, "rate": 1.5},
    "Gamma large": {"concentration": 2345.6, "rate": 1.5},
    "InverseGamma": {"concentration": 3.2, "rate": 1.5},
    "Exponential": {"rate": 1.5},
    "StudentT": {"df": 4.6, **_LOCATED},
    "Cauchy": _LOCATED,
    "HalfCauchy": {"scale": 2.0},
    "Laplace": _LOCATED,
    "Weibull": {"scale": 2.0, "concentration": 1.7},
    "Beta": {"concentration1": 2.3, "concentration0": 4.6},
    "Beta large": {"concentration1": 1234.5, "concentration0": 3456.7},
    "VonMises": {"loc": 0.0, "concentration": 2.5},
    "TruncatedNormal": {**_LOCATED, "low": 0.0, "high": 5.0},
    "Bernoulli": {"probs": 0.3},
    "Binomial": {"total_count": 20, "probs": 0.3},
    "Binomial large": {"total_count": 10_000, "probs": 0.3},
    "Poisson": {"rate": 4.5},
    "Poisson large": {"rate": 2345.6},
    "Geometric": {"probs": 0.3, "start": 0},
    "NegativeBinomial": {"total_count": 5.5, "probs": 0.6},
    "Categorical": {"probs": np.array([0.1, 0.25, 0.05, 0.4, 0.2])},
    "MultivariateNormal": _VECTOR,
    "MultivariateStudentT": {"df": 4.6, **_VECTOR},
    "Dirichlet": {"concentration": np.array([0.8, 2.3, 4.6])},
    "LKJ": {"dimension": 3, "concentration": 2.0},
    "LKJCholesky": {"dimension": 3, "concentration": 2.0},
}
