import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxstat.runtime import folding
from jaxstat.runtime.program import Program

X = np.array([0.5, -1.0, 2.0])


def traced(function, context=()):
    return Program(lambda context, x: {"out": function(x, *context)}, context, X)


def looped(scale):
    return lambda x: jax.lax.scan(
        lambda total, xi: (total * scale + jax.nn.relu(xi), None), 0.0, x
    )[0]


def test_the_same_code_gives_an_equal_graph_whatever_arrays_it_captured():
    first, second = (traced(lambda x, w=w: looped(2.0)(x * w)) for w in (X, X + 1))
    assert first.graph == second.graph
    assert second.evaluate(["out"], X)[0] == looped(2.0)(X * (X + 1))


@pytest.mark.parametrize(
    "pair",
    [
        (lambda x: x * 0.1, lambda x: x * (0.1 + 1e-16)),
        (lambda x: x[0], lambda x: x[1]),
        (lambda x: x - x.sum(), lambda x: x.sum() - x),
        (looped(2.0), looped(3.0)),
        tuple(
            lambda x, w=w: jax.lax.fori_loop(0, 2, lambda _, x: jax.jit(lambda x: x * w)(x), x)
            for w in (X, X + 1)
        ),
    ],
    ids=["literal", "index", "order", "literal in a loop", "array in a jit in a loop"],
)
def test_no_program_answers_for_another(pair):
    first, second = map(traced, pair)
    same_constants = jax.tree.all(jax.tree.map(np.array_equal, first.captured, second.captured))
    assert first.graph != second.graph or not same_constants


def test_folding_keeps_the_value_and_takes_the_constant_work_out():
    def function(x, matrix, counts):
        return jax.grad(lambda x: jnp.sum(jnp.exp(matrix @ x) * jax.lax.lgamma(counts)))(x)

    random = np.random.default_rng(0)
    context = random.normal(size=(5000, 3)), random.uniform(1, 5, 5000)
    program = traced(function, context)
    split = folding.split(program, ["out"])
    folded = split.fold(program, split.compute(program))
    np.testing.assert_allclose(folded.evaluate(["out"], X)[0], function(X, *context), rtol=1e-12)
    assert "lgamma" not in {operation.equation.primitive.name for operation in split.each}


def test_folding_keeps_prints_in_the_loop():
    seen = []
    program = traced(lambda x: (jax.debug.callback(lambda: seen.append(1)), x)[1])
    split = folding.split(program, ["out"])
    folded = split.fold(program, split.compute(program))
    jax.block_until_ready(jax.lax.map(lambda x: folded.evaluate(["out"], x), np.stack([X, X])))
    assert len(seen) == 2
