"""`js.sample`: from a model to its posterior."""

import contextlib
from collections.abc import Callable
from typing import Any

from jaxtyping import PyTree

from jaxstat.mcmc.convergence import FEWEST_DRAWS
from jaxstat.mcmc.ensemble import Ensemble
from jaxstat.mcmc.hmc import HMC
from jaxstat.mcmc.init import first_of, has_chain_axis, read_init
from jaxstat.mcmc.kernel import Kernel
from jaxstat.mcmc.posterior import Posterior
from jaxstat.mcmc.random_walk import RandomWalk
from jaxstat.mcmc.supervisor import Run, Settings
from jaxstat.mcmc.target import NoGradient, trace
from jaxstat.mcmc.verdict import report
from jaxstat.model import FlatModel, Model
from jaxstat.runtime.arrays import whole_number
from jaxstat.runtime.devices import collection_deferred
from jaxstat.runtime.driver import supervised
from jaxstat.runtime.keys import as_seed
from jaxstat.runtime.program import Program


def sample(
    model: Model | Callable[..., Any],
    data: Any = None,
    *,
    key: Any,
    draws: int = 1000,
    chains: int | None = None,
    init: PyTree = None,
    starts: PyTree = None,
    method: Kernel | None = None,
    warmup: int | None = None,
    thin: int | None = None,
    progress: bool = True,
) -> Posterior:
    """Draw from a posterior by Markov chain Monte Carlo.

    By default each chain climbs from its own start, warm-up tunes `HMC` until the tuning has
    settled, and a run that fails its checks is retuned and repeated. What is still doubtful warns
    and has ``ok`` false. Under ``jit`` or ``vmap`` the warm-up is fixed, nothing is repeated and
    nothing is raised: read ``ok``.

    Args:
        model: a `Model`, or a log-density function of the parameters (and the data, if given).
        data: what the likelihood is given.
        key: an integer or a JAX key. The same key gives the same draws.
        draws: how many to keep from each chain.
        chains: 4 by default; an `Ensemble` has one for each of its walkers.
        init: a point to start near. A bare log-density needs it, for the parameters' shapes.
        starts: in place of ``init``, a point for each chain, along a leading axis. A `Model`
            knows its shapes, so it also takes these as ``init``.
        method: a kernel from `js.mcmc`. The default is `HMC`, or `NUTS` where walls reject most
            of HMC's moves, or an `Ensemble` where JAX cannot differentiate the density.
        warmup: transitions to tune for. By default, as many as the posterior turns out to need.
        thin: transitions from one kept draw to the next. By default, enough to make draws nearly
            independent, within a budget.
        progress: whether to show a bar, on a terminal or in a notebook, after the first second.

    Raises:
        ValueError, TypeError: the model, data or arguments are wrong.
        InferenceError: the draws are unusable.

    Example:
        >>> model = js.Model(lambda p, y: dist.Normal(p["mu"], 1), {"mu": dist.Normal(0, 10)})
        >>> posterior = js.sample(model, [0.3, 1.2, 0.8], key=0)
        >>> posterior.draws["mu"].shape, posterior.ok
        ((4, 1000), True)
    """
    draws = whole_number("draws", draws, FEWEST_DRAWS)
    chains = None if chains is None else whole_number("chains", chains, 1)
    warmup = None if warmup is None else whole_number("warmup", warmup, 0)
    thin = None if thin is None else whole_number("thin", thin, 1)
    if not (method is None or isinstance(method, Kernel)):
        raise TypeError(f"method must be a kernel such as js.mcmc.NUTS(), but it is {method!r}.")
    if starts is not None and init is not None:
        raise TypeError("Give either init or starts, and not both.")
    if isinstance(model, Model) and has_chain_axis(model, init):
        init, starts = None, init
    example = init
    if starts is not None:
        example, chains = first_of(starts, chains)

    flat, seed = FlatModel.of(model, data, example), as_seed(key)
    with contextlib.ExitStack() as stack:
        with collection_deferred():
            kernel, program = _choose(flat, method, chains)
            chains = kernel.chains(flat.free.size, chains)
            start = read_init(flat, init, starts, chains)
            settings = Settings(draws, chains, warmup, thin, may_switch=method is None)
            driver = stack.enter_context(supervised((program, kernel, start, seed), progress))
            run = Run(flat, program, kernel, seed, start, settings, driver)
        posterior = Posterior.of(run(), flat)
    if driver is not None:
        report(posterior, posterior.notes)
    return posterior


def _choose(flat: FlatModel, method: Kernel | None, chains: int | None) -> tuple[Kernel, Program]:
    if method is not None:
        program = trace(flat, method.uses_gradient)
        return method.for_model(flat), program
    try:
        return HMC(), trace(flat, gradient=True)
    except NoGradient:
        enough = chains is None or (chains % 2 == 0 and chains >= 2 * flat.free.size + 2)
        return Ensemble() if enough else RandomWalk(), trace(flat, gradient=False)
