"""The scalar laws whose accuracy is measured: how each is built, drawn and known exactly."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from benchmarks import exact
from benchmarks.draws import LARGE, ORDINARY, SMALL, Draws, Parameters, Range
from benchmarks.incomplete import mp
from jaxstat import dist

SHAPED = (ORDINARY, LARGE, SMALL)
ENDS = ("low", "high")


class Law(NamedTuple):
    kind: str  # the class in jaxstat.dist
    reference: Callable[..., exact.Exact]
    draw: Callable[[Draws], Parameters]
    ranges: tuple[Range, ...] = (ORDINARY,)
    whole: tuple[str, ...] = ()  # the parameters that are counts
    truncated: bool = False
    start: int | None = None

    def build(self, parameters: dict[str, Any]) -> dist.Distribution:
        kind = partial(getattr(dist, self.kind), **self.options)
        return (
            self._cut(kind, dist.TruncatedDistribution, parameters)
            if self.truncated
            else kind(**parameters)
        )

    def exact(self, parameters: dict[str, Any]) -> exact.Exact:
        kind = partial(self.reference, **self.options)
        numbers = {name: mp.mpf(value) for name, value in parameters.items()}
        return self._cut(kind, exact.truncated, numbers) if self.truncated else kind(**numbers)

    @property
    def options(self) -> dict[str, int]:
        return {} if self.start is None else {"start": self.start}

    @staticmethod
    def _cut(kind: Callable, truncate: Callable, parameters: dict[str, Any]) -> Any:
        base = dict(parameters)
        ends = {name: base.pop(name) for name in ENDS if name in base}
        return truncate(kind(**base), **ends)


def _truncated_normal(loc: Any, scale: Any, **ends: Any) -> exact.Exact:
    return exact.truncated(exact.normal(loc, scale), **ends)


def _by_ends(law: Law, *sides: str) -> dict[str, Law]:
    """The law cut at both ends, and at each of `sides` alone: a batch cannot mix these."""

    def draw(draws: Draws, side: str) -> Parameters:
        return {name: x for name, x in law.draw(draws).items() if name == side or name not in ENDS}

    name = f"Truncated{law.kind}" if law.truncated else law.kind
    one_sided = {f"{name}-{side}": law._replace(draw=partial(draw, side=side)) for side in sides}
    return {f"{name}-both": law} | one_sided


def _by_chance(form: str, start: int) -> dict[str, Law]:
    chance = partial(Draws.chance, form=form)
    laws = [
        Law("Bernoulli", exact.bernoulli, chance),
        Law(
            "Binomial",
            exact.binomial,
            partial(Draws.binomial, form=form),
            (ORDINARY, LARGE),
            whole=("total_count",),
        ),
        Law("Geometric", exact.geometric, chance, start=start),
        Law(
            "NegativeBinomial",
            exact.negative_binomial,
            lambda draws: {"total_count": draws.shape(), **chance(draws)},
            SHAPED,
        ),
    ]
    return {f"{law.kind}-{form}": law for law in laws}


_PLAIN = [
    Law("Uniform", exact.uniform, Draws.interval),
    Law("LogUniform", exact.log_uniform, Draws.positive_interval),
    Law("PowerLaw", exact.power_law, Draws.power_law, SHAPED),
    Law("Sine", exact.sine, lambda draws: {}),
    Law("Cosine", exact.cosine, lambda draws: {}),
    Law("Normal", exact.normal, Draws.located),
    Law("HalfNormal", exact.half_normal, lambda draws: {"scale": draws.scale()}),
    # The exponential of its loc is what scales this law; its "scale" is a shape.
    Law(
        "LogNormal",
        exact.log_normal,
        lambda draws: {
            "loc": 2.3 * draws.span.decades * draws.uniform(-1, 1),
            "scale": draws.shape(),
        },
        SHAPED,
    ),
    Law("Chi2", exact.chi2, lambda draws: {"df": draws.shape()}, SHAPED),
    Law("Gamma", exact.gamma, Draws.gamma, SHAPED),
    Law("InverseGamma", exact.inverse_gamma, Draws.gamma, SHAPED),
    Law("Exponential", exact.exponential, lambda draws: {"rate": draws.scale()}),
    Law("StudentT", exact.student_t, Draws.student_t, SHAPED),
    Law(
        "HalfStudentT",
        exact.half_student_t,
        lambda draws: {"df": draws.shape(), "scale": draws.scale()},
        SHAPED,
    ),
    Law("Cauchy", exact.cauchy, Draws.located),
    Law("HalfCauchy", exact.half_cauchy, lambda draws: {"scale": draws.scale()}),
    Law("Laplace", exact.laplace, Draws.located),
    Law(
        "Weibull",
        exact.weibull,
        lambda draws: {"scale": draws.scale(), "concentration": draws.shape()},
        SHAPED,
    ),
    Law("Beta", exact.beta, Draws.beta, SHAPED),
    Law("VonMises", exact.von_mises, Draws.von_mises, SHAPED),
    Law("Poisson", exact.poisson, lambda draws: {"rate": draws.shape()}, SHAPED),
]
LAWS = (
    {law.kind: law for law in _PLAIN}
    | _by_ends(
        Law("TruncatedNormal", _truncated_normal, lambda draws: draws.cut_located(draws.located())),
        "low",
        "high",
    )
    | _by_ends(Law("Gamma", exact.gamma, Draws.cut_gamma, SHAPED, truncated=True))
    | _by_ends(
        Law(
            "StudentT",
            exact.student_t,
            lambda draws: draws.cut_located(draws.student_t()),
            SHAPED,
            truncated=True,
        ),
        "high",
    )
    | _by_ends(
        Law("Poisson", exact.poisson, Draws.cut_poisson, SHAPED, ENDS, truncated=True), "low"
    )
    | _by_chance("probs", start=0)
    | _by_chance("logits", start=1)
)
