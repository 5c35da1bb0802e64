"""Markov chain Monte Carlo: `sample`, its kernels and metrics, and its result."""

from jaxstat.mcmc.ensemble import Ensemble
from jaxstat.mcmc.hmc import HMC
from jaxstat.mcmc.kernel import Info, Kernel, State
from jaxstat.mcmc.metric import Dense, Diagonal, LowRank, Metric
from jaxstat.mcmc.metropolis_hastings import MetropolisHastings
from jaxstat.mcmc.nuts import NUTS
from jaxstat.mcmc.posterior import Posterior
from jaxstat.mcmc.random_walk import RandomWalk
from jaxstat.mcmc.sampling import sample
from jaxstat.mcmc.summary import Summary

__all__ = [
    "HMC",
    "NUTS",
    "Dense",
    "Diagonal",
    "Ensemble",
    "Info",
    "Kernel",
    "LowRank",
    "Metric",
    "MetropolisHastings",
    "Posterior",
    "RandomWalk",
    "State",
    "Summary",
    "sample",
]
