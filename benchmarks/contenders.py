"""The samplers in the race. Each imports its own library only when it is asked for."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks import densities
from benchmarks.densities import Density

CHAINS = 4
DRAWS = 1000
WARMUP = 1000  # BlackJAX's default and the custom with NumPyro; nutpie keeps its own

Sampler = Callable[[int], dict[str, Any]]  # from a seed to draws of shape (chains, draws, ...)


class Contender(NamedTuple):
    """How to make a problem's sampler, and what its process needs before the clock starts."""

    prepare: Callable[[str], Sampler]
    imports: tuple[str, ...]
    jax_options: dict[str, Any]
    compile_allowance: float = 12.0  # seconds, a few times what it takes on two cores


def _jaxstat(problem: str) -> Sampler:
    import jaxstat as js
    from benchmarks import models

    model, data = models.build(problem)
    return lambda seed: js.sample(model, data, key=seed).draws


def _chain_per_device(density: Density, chain: Callable[[Array, Array], Array]) -> Sampler:
    """Warm-up and sampling as one compiled function, so that a warm call compiles nothing."""

    @jax.pmap
    def run(seed: Array, start: Array) -> dict[str, Array]:
        return jax.vmap(density.constrain)(chain(jax.random.key(seed), start))

    def sample(seed: int) -> dict[str, Array]:
        seeds = CHAINS * seed + np.arange(CHAINS)
        return run(seeds, np.stack([density.start(chain_seed) for chain_seed in seeds]))

    return sample


def _numpyro(problem: str, *, dense: bool) -> Sampler:
    from numpyro.infer import NUTS

    density = densities.build(problem)

    # The kernel is driven directly, as `MCMC.run` would trace and compile again on every call.
    def chain(key: Array, start: Array) -> Array:
        kernel = NUTS(potential_fn=lambda q: -density.log_density(q), dense_mass=dense)

        def step(state: Any, _: None) -> tuple[Any, Array]:
            state = kernel.sample(state, (), {})
            return state, state.z

        _, positions = lax.scan(step, kernel.init(key, WARMUP, start), length=WARMUP + DRAWS)
        return positions[WARMUP:]

    return _chain_per_device(density, chain)


def _blackjax(problem: str, *, metric: str) -> Sampler:
    import blackjax

    density = densities.build(problem)
    if metric == "low_rank":
        # Full rank is cheap in a few dozen dimensions, and the default of ten would drop some.
        rank = {"max_rank": density.centre.size} if density.centre.size <= 32 else {}
        adaptation = partial(blackjax.window_adaptation_low_rank, **rank)
    else:
        diagonal = metric == "diagonal"
        adaptation = partial(blackjax.window_adaptation, is_mass_matrix_diagonal=diagonal)

    def chain(key: Array, start: Array) -> Array:
        warmup_key, sampling_key = jax.random.split(key)
        warmup = adaptation(blackjax.nuts, density.log_density)
        (state, tuning), _ = warmup.run(warmup_key, start, num_steps=WARMUP)
        kernel = blackjax.nuts(density.log_density, **tuning)

        def step(state: Any, key: Array) -> tuple[Any, Array]:
            state, _ = kernel.step(key, state)
            return state, state.position

        return lax.scan(step, state, jax.random.split(sampling_key, DRAWS))[1]

    return _chain_per_device(density, chain)


def _nutpie(problem: str, *, adaptation: str, cores: int | None = None) -> Sampler:
    import nutpie
    import pyarrow
    from nutpie.compiled_pyfunc import from_pyfunc

    density = densities.build(problem)
    dimension = density.centre.size

    # One array out, as each array that leaves JAX costs about as much as a small gradient.
    @jax.jit
    def packed(q: Array) -> Array:
        value, gradient = jax.value_and_grad(density.log_density)(q)
        return jnp.append(gradient, value)

    def value_and_gradient(q: np.ndarray) -> tuple[float, np.ndarray]:
        both = np.asarray(packed(q))
        return float(both[-1]), both[:-1]

    def on_new_chain() -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
        # Python would build and discard a thread state, with JAX's caches, for every call from
        # nutpie's threads. Holding on to one halves the cost of a small gradient.
        ctypes.pythonapi.PyGILState_Ensure()
        return value_and_gradient

    value_and_gradient(density.centre)  # compiled once here, not by each thread
    constrain = jax.jit(jax.vmap(jax.vmap(density.constrain)))
    model = from_pyfunc(
        dimension,
        make_logp_fn=on_new_chain,
        make_expand_fn=lambda *_: lambda q: {"q": q},
        expanded_dtypes=[np.dtype("float64")],
        expanded_shapes=[(dimension,)],
        expanded_names=["q"],
        make_initial_point_fn=density.start,
    )

    def sample(seed: int) -> dict[str, Array]:
        trace = nutpie.sample(
            model,
            draws=DRAWS,
            chains=CHAINS,
            cores=cores,
            seed=seed,
            adaptation=adaptation,
            progress_bar=False,
            return_raw_trace=True,
        )
        chains, _ = trace.get_arrow_trace()
        columns = (pyarrow.record_batch(chain).column("q") for chain in chains)
        flat = [column[-DRAWS:].flatten().to_numpy() for column in columns]
        return constrain(np.reshape(flat, (CHAINS, DRAWS, dimension)))

    return sample


def _compiled_peer(prepare: Callable[..., Sampler], library: str, **settings: Any) -> Contender:
    return Contender(partial(prepare, **settings), (library,), {"jax_num_cpu_devices": CHAINS})


def _nutpie_peer(**settings: Any) -> Contender:
    # Its own threads wait for each gradient, so handing the work to another only adds delay.
    options = {"jax_cpu_enable_async_dispatch": False}
    return Contender(partial(_nutpie, **settings), ("nutpie",), options, compile_allowance=3.0)


OURS = "jaxstat"
# The likely leaders come first, since their pace sets the time allowed to the rest.
# nutpie also runs serially, as threads that compete for the interpreter slow a cheap gradient.
PEERS = {
    "nutpie-low-rank": _nutpie_peer(adaptation="low_rank"),
    "blackjax-low-rank": _compiled_peer(_blackjax, "blackjax", metric="low_rank"),
    "nutpie-low-rank-serial": _nutpie_peer(adaptation="low_rank", cores=1),
    "blackjax-diagonal": _compiled_peer(_blackjax, "blackjax", metric="diagonal"),
    "blackjax-dense": _compiled_peer(_blackjax, "blackjax", metric="dense"),
    "nutpie-diagonal": _nutpie_peer(adaptation="diag"),
    "nutpie-diagonal-serial": _nutpie_peer(adaptation="diag", cores=1),
    "numpyro-diagonal": _compiled_peer(_numpyro, "numpyro", dense=False),
    "numpyro-dense": _compiled_peer(_numpyro, "numpyro", dense=True),
}
CONTENDERS = {OURS: Contender(_jaxstat, ("jaxstat", "benchmarks.models"), {}), **PEERS}
