"""The large-sample laws, by simulation: ``python -m benchmarks.coverage``."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats
from tabulate import tabulate

import jaxstat as js
from jaxstat import dist

GAMMA = js.Model(lambda p, y: dist.Gamma(p[0], p[1]), dist.Flat(low=0).expand(2))
TRUTH = np.array([2.0, 3.0])
LEVELS = np.array([0.68, 0.9, 0.95])


def replicas(model: js.Model, like, at, count: int):
    keys = jax.random.split(jax.random.key(0), count)
    return jax.jit(jax.vmap(lambda key: js.simulate(model, like, at=at, key=key)))(keys)


def share(hits) -> str:
    p = np.mean(hits)
    return f"{p:.4f} +- {np.sqrt(p * (1 - p) / len(hits)):.4f}"


def score(count: int = 200_000) -> str:
    ys = replicas(GAMMA, np.zeros(10), TRUTH, count)
    s = np.asarray(jax.jit(jax.vmap(lambda y: js.likelihood.score(GAMMA, y, at=TRUTH)))(ys))
    fisher = js.likelihood.expected_information(GAMMA, np.zeros(10), at=TRUTH).values
    cases = {f"s[{i}]": (s[:, i], 0) for i in (0, 1)}
    cases |= {
        f"s[{i}] s[{j}]": (s[:, i] * s[:, j], fisher[i, j]) for i, j in ((0, 0), (0, 1), (1, 1))
    }
    rows = [[name, x.mean(), x.std() / count**0.5, exact] for name, (x, exact) in cases.items()]
    return tabulate(rows, ["mean of", "simulated", "its error", "exact"], "github", floatfmt=".4f")


def wilks(count: int = 40_000) -> str:
    rows = []
    for n in 5, 20, 100, 500:
        ys = replicas(GAMMA, np.zeros(n), TRUTH, count)
        tests = jax.vmap(lambda y: js.fit(GAMMA, y).test(TRUTH))(ys)
        gap = stats.kstest(tests.statistic, stats.chi2(2).cdf).statistic
        rows.append(
            [n, np.mean(tests.statistic), share(tests.p_value < 0.05), gap, np.sum(~tests.ok)]
        )
    headers = ["observations", "mean (2)", "rejected at 0.05", "largest gap in the cdf", "not ok"]
    return tabulate(rows, headers, "github", floatfmt=".4f")


def behrens_fisher(fits: int = 40_000, posteriors: int = 10_000) -> str:
    def likelihood(p, data):
        means = p["mean"], p["mean"] + p["difference"]
        return {name: dist.Normal(means[i], p["sd"][i]) for i, name in enumerate("ab")}

    support = {"mean": dist.Flat(), "difference": dist.Flat(), "sd": dist.Flat(low=0).expand(2)}
    model = js.Model(likelihood, js.JointPrior(lambda p: -jnp.log(p["sd"]).sum(), support))
    at = {"mean": 0, "difference": 1, "sd": [1, 3]}
    data = replicas(model, dict.fromkeys("ab", np.zeros(50)), at, fits)

    def place(pair):
        posterior = js.sample(model, pair[0], key=pair[1], draws=250)
        return jnp.mean(posterior.draws["difference"] < 1), posterior.ok

    some = jax.tree.map(lambda x: x[:posteriors], data)
    places, ok = jax.jit(lambda pairs: jax.lax.map(place, pairs))((some, np.arange(posteriors)))
    rows = []
    for level in LEVELS:
        low, high = jax.vmap(lambda d, level=level: js.fit(model, d).interval("difference", level))(
            data
        )
        rows.append([level, share((low < 1) & (high > 1)), share(abs(places - 0.5) < level / 2)])
    table = tabulate(rows, ["level", "profile", "marginal posterior"], "github")
    return (
        f"{table}\n{np.sum(~ok)} posteriors were not ok, and {np.isnan(low).sum()} intervals NaN."
    )


def calibration() -> str:
    def line(noise):
        prior = {"a": dist.Normal(0, 1), "b": dist.Normal(0, 1), "sigma": dist.LogNormal(0, 0.3)}
        return js.Model(lambda p, d: {"y": noise(p["a"] + p["b"] * d["x"], p["sigma"])}, prior)

    truths = {
        "the model itself": dist.Normal,
        "noise 20% larger": lambda mean, sigma: dist.Normal(mean, 1.2 * sigma),
        "Student's t noise, 4 degrees": lambda mean, sigma: dist.StudentT(4, mean, sigma),
    }
    model, data, rows = line(dist.Normal), {"x": np.linspace(-1, 1, 20)}, []
    for name, noise in truths.items():
        with warnings.catch_warnings(action="ignore", category=js.InferenceWarning):
            found = [js.calibrate(model, data, key=key, truth=line(noise)) for key in range(5)]
        values = [one.p_value for one in found]
        rows.append([name, sum(one.ok for one in found), f"{min(values):.2g} to {max(values):.2g}"])
    return tabulate(rows, ["data from", "ok, of 5 keys", "p-values"], "github")


if __name__ == "__main__":
    for table in score, wilks, behrens_fisher, calibration:
        print(table(), end="\n\n", flush=True)
