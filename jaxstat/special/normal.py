"""The far tail and the quantile of the standard normal law."""

import math

import jax.numpy as jnp
from jax.scipy.special import erfc
from jaxtyping import Array

from jaxstat.special.derivatives import elementwise
from jaxstat.special.elementary import polynomial
from jaxstat.special.stirling import LOG_SQRT_TWO_PI

# Beyond this, the asymptotic series is exact in float64; within it, erfc is held by float32.
_FAR = 12.0
_ASYMPTOTIC = [(-1.0) ** n * math.prod(range(1, 2 * n, 2)) for n in range(13)]

# Wichura's (1988) rational approximations, each a numerator and a denominator, good to 1e-16.
# fmt: off
_CENTRE = (
    (3.3871328727963665, 133.14166789178438, 1971.5909503065513, 13731.69376550946,
     45921.95393154987, 67265.7709270087, 33430.57558358813, 2509.0809287301227),
    (1.0, 42.31333070160091, 687.1870074920579, 5394.196021424751,
     21213.794301586597, 39307.89580009271, 28729.085735721943, 5226.495278852854),
)
_TAIL = (
    (1.4234371107496835, 4.630337846156546, 5.769497221460691, 3.6478483247632045,
     1.2704582524523684, 0.2417807251774506, 0.022723844989269184, 0.0007745450142783414),
    (1.0, 2.053191626637759, 1.6763848301838038, 0.6897673349851,
     0.14810397642748008, 0.015198666563616457, 0.0005475938084995345, 1.0507500716444169e-09),
)
_FAR_TAIL = (
    (6.657904643501103, 5.463784911164114, 1.7848265399172913, 0.29656057182850487,
     0.026532189526576124, 0.0012426609473880784, 2.7115555687434876e-05, 2.0103343992922881e-07),
    (1.0, 0.599832206555888, 0.1369298809227358, 0.014875361290850615,
     0.0007868691311456133, 1.8463183175100548e-05, 1.421511758316446e-07, 2.0442631033899397e-15),
)
# fmt: on


def normal_log_beyond(z: Array) -> Array:
    """log P(|Z| > z), for z >= 0."""
    is_far = z > _FAR
    near, far = jnp.where(is_far, _FAR, z), jnp.where(is_far, z, _FAR)
    inverse = 1 / far
    mills = 2 * inverse * polynomial(inverse * inverse, _ASYMPTOTIC)
    log = jnp.log(jnp.where(is_far, mills, erfc(near * math.sqrt(0.5))))
    return log - jnp.where(is_far, 0.5 * far * far + LOG_SQRT_TWO_PI, 0)


@elementwise
def normal_magnitude(within: Array, beyond: Array) -> Array:
    """The z for which |Z| <= z has the probability ``within``, and its complement ``beyond``.

    Unlike ``ndtri`` it keeps its digits near 0, and compiles to one vectorised loop.
    """
    root = jnp.sqrt(math.log(2) - jnp.log(beyond))
    central, far = within <= 0.85, root > 5
    r = jnp.where(central, 0.180625 - 0.25 * within * within, root - jnp.where(far, 5, 1.6))
    top, bottom = (
        jnp.where(central, polynomial(r, a), jnp.where(far, polynomial(r, c), polynomial(r, b)))
        for a, b, c in zip(_CENTRE, _TAIL, _FAR_TAIL, strict=True)
    )
    return jnp.where(central, 0.5 * within, 1) * top / bottom


def normal_quantile(below: Array, above: Array) -> Array:
    """The standard normal quantile that has these probabilities either side of it."""
    sign, beyond = jnp.where(below < above, -1, 1), 2 * jnp.where(below < above, below, above)
    return sign * normal_magnitude(1 - beyond, beyond)
