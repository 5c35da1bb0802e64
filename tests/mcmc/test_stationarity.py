"""One test for every kernel: exact draws are still exact after its transitions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxstat import dist, mcmc

DRAWS, STEPS, WALKERS = 24_000, 12, 8
Z_LIMIT = 4.5


def log_density(x):
    """A gamma variable behind a wall, which sets the scale of a normal one, which bends a third."""
    inside = x[0] > 0
    precision = jnp.where(inside, x[0], 1)
    value = 2.5 * jnp.log(precision) - precision * (1 + 0.5 * x[1] ** 2)
    return jnp.where(inside, value - 2 * (x[2] - 0.5 * x[1] ** 2) ** 2, -jnp.inf)


def exact_draws():
    random = np.random.default_rng(0)
    precision = random.gamma(3, size=DRAWS)
    normal = random.normal(size=DRAWS) / np.sqrt(precision)
    return np.stack([precision, normal, 0.5 * normal**2 + 0.5 * random.normal(size=DRAWS)], axis=1)


def worst_z(x):
    """Under the target these three are independent standard normals, whose moments are known."""
    first = stats.norm.ppf(stats.gamma(3).cdf(x[:, 0]))
    z = np.stack([first, x[:, 1] * np.sqrt(x[:, 0]), 2 * x[:, 2] - x[:, 1] ** 2])
    moments = np.concatenate([z, (z**2 - 1) / np.sqrt(2), z * np.roll(z, 1, axis=0)])
    return np.abs(moments.mean(axis=1)).max() * np.sqrt(len(x))


def advance(kernel, start):
    def chain(position, key):
        def step(state, key):
            return kernel.step(log_density, state, key)[0], None

        state = kernel.init(log_density, position)
        return jax.lax.scan(step, state, jax.random.split(key, STEPS))[0].position

    grouped = start.reshape(-1, WALKERS, 3) if kernel.coupled else start
    keys = jax.random.split(jax.random.key(1), len(grouped))
    return np.asarray(jax.jit(jax.vmap(chain))(grouped, keys)).reshape(start.shape)


def drifting(x, key):
    """A proposal that is far from symmetric, and its correction."""
    step = 0.3 + 0.5 * jax.random.normal(key, x.shape)
    return x + step, jnp.sum((step - 0.3) ** 2 - (step + 0.3) ** 2) / (2 * 0.5**2)


class NeverRejects(mcmc.RandomWalk):
    def transition(self, evaluate, state, noise):
        moved = evaluate(state.position + 0.1 * noise.normal(state.position.shape))
        usable = jnp.isfinite(moved.log_density)
        return jax.tree.map(lambda a, b: jnp.where(usable, a, b), moved, state), None


DENSE = mcmc.Dense([[1.5, 0, 0], [0.2, 0.6, 0], [-0.1, 0.3, 0.6]])
LOW_RANK = mcmc.LowRank([1.5, 0.7, 0.7], [[0.6, 0, 0.8]], [1.6])
RIGHT = {
    "hmc": mcmc.HMC(step_size=0.3),
    "hmc that must often refine": mcmc.HMC(step_size=1.2, trajectory_length=2.0),
    "hmc, dense": mcmc.HMC(step_size=0.5, metric=DENSE),
    "hmc, low rank": mcmc.HMC(step_size=0.5, metric=LOW_RANK),
    "nuts": mcmc.NUTS(step_size=0.25, max_depth=5),
    "nuts, coarse and dense": mcmc.NUTS(step_size=0.8, metric=DENSE, max_depth=4),
    "random walk": mcmc.RandomWalk(step_size=0.8, metric=DENSE),
    "ensemble": mcmc.Ensemble(),
    "proposal": mcmc.MetropolisHastings(lambda x: dist.Normal(0.8 * x + 0.3, 0.6)),
    "move": mcmc.MetropolisHastings(move=drifting),
}
WRONG = {
    "no Hastings correction": mcmc.MetropolisHastings(move=lambda x, key: (drifting(x, key)[0], 0)),
    "no rejection": NeverRejects(),
}


@pytest.mark.parametrize("kernel", RIGHT.values(), ids=RIGHT)
def test_a_kernel_leaves_its_target_invariant(kernel):
    start = exact_draws()
    end = advance(kernel, start)
    assert worst_z(end) < Z_LIMIT
    assert np.mean(np.all(end != start, axis=1)) > 0.8


@pytest.mark.parametrize("kernel", WRONG.values(), ids=WRONG)
def test_a_wrong_kernel_fails_that_test(kernel):
    assert worst_z(advance(kernel, exact_draws())) > Z_LIMIT
