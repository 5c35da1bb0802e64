import jax
import numpy as np
import pytest
from scipy import stats

from jaxstat.runtime.keys import Noise, as_seed, lane_seeds


def test_the_sequence_is_splitmix64():
    # The first outputs of the reference implementation, from the seed 1234567.
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    noise = Noise(jax.numpy.uint64(1234567))
    assert [int(noise.fold_in(i).state) for i in range(3)] == expected


@pytest.mark.parametrize("number", [0, 5, 2**40 + 3, -1])
def test_an_integer_is_the_same_as_its_jax_key(number):
    for key in jax.random.key(number), jax.numpy.asarray(number):
        np.testing.assert_array_equal(as_seed(key), as_seed(number))


@pytest.mark.parametrize("float64", [True, False])
def test_numbers_are_independent_across_seeds_phases_lanes_steps_and_parts(float64):
    def numbers(state):
        def step(i):
            first, second = Noise(state).fold_in(i).split(2)
            return jax.numpy.stack(
                [jax.scipy.special.ndtr(first.normal((8,))), second.uniform((8,))]
            )

        return jax.vmap(step)(np.arange(200))

    with jax.enable_x64(float64):
        seeds = [[lane_seeds(as_seed(s), np.uint32(p), 4) for p in range(4)] for s in range(4)]
        u = np.asarray(jax.vmap(jax.vmap(jax.vmap(numbers)))(np.array(seeds)), float)
    for part in 0, 1:
        assert stats.kstest(u[..., part, :].ravel(), "uniform").pvalue > 1e-4
    for z in (u - 0.5) * 12**0.5, (np.abs(u - 0.5) - 0.25) * 48**0.5:
        for axis in range(z.ndim):
            along = np.moveaxis(z, axis, 0)
            products = along[1:] * along[:-1]
            assert abs(products.mean()) < 4.5 / products.size**0.5
