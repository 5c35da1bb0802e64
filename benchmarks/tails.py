"""The worst error of each scalar law against mpmath: `python -m benchmarks.tails [laws]`."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.draws import MODERATE
from benchmarks.laws import LAWS, SHAPED
from benchmarks.report import markdown
from benchmarks.trial import LOGS, ORDERS, QUANTILES, VALUES, Miss, Trial

TOLERANCE = 1e-10
DERIVATIVE_TOLERANCE = 1e-7
DERIVATIVE_POINTS = 10
DERIVATIVES = f"Derivatives in the continuous parameters. {MODERATE.title}"

METHOD = """\
Errors are relative; log_prob's is absolute where it is under 1 in size. Each case has a
probability from 1e-300 to 1 - 1e-16, and the other methods are judged at its two quantiles.
A quantile's error is in x, less what two ulps of x or of the smaller tail explain; anything under
2.2e-308 may be 0. For a count it is the amount by which the smaller tail misses that count's step.
A derivative is judged against 1e-4 of the largest beside it, where it is smaller than that.
Errors over the tolerance (1e-10, and 1e-7 for derivatives) are bold."""


def measure(name: str, cases: int, seed: int, derivatives: bool) -> dict[str, dict[str, Miss]]:
    """The law's row in each table."""
    law = LAWS[name]
    counts = {span: cases if span == law.ranges[0] else cases // 3 for span in law.ranges}
    trial = Trial(law, counts | {MODERATE: DERIVATIVE_POINTS}, seed)
    rows = {span.title: row for span, row in trial.worst_values().items()}
    return rows | {DERIVATIVES: trial.worst_derivatives() if derivatives else {}}


def table(rows: dict[str, dict[str, Miss]], columns: list[str], tolerance: float) -> str:
    """The errors, then each law's worst case, and any other that is over the tolerance."""
    lines, cases = [], []
    for name, row in rows.items():
        errors = [row[column].error for column in columns]
        lines.append([name, *(f"**{e:.0e}**" if e > tolerance else f"{e:.0e}" for e in errors)])
        shown = [column for column in columns if row[column].error > tolerance]
        for column in shown or [max(row, key=row.__getitem__)]:
            cases.append(f"- {name} {column}, {row[column].error:.0e}: {row[column].case}")
    return "\n\n".join([markdown(["law", *columns], lines), "\n".join(cases)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("laws", nargs="*", help=f"among {', '.join(LAWS)}; all by default")
    parser.add_argument("--cases", type=int, default=150, help="for each law, in the first table")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--derivatives", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    kinds = {name: {name, name.partition("-")[0]} for name in LAWS}
    if unknown := set(options.laws).difference(*kinds.values()):
        parser.error(f"no law is named {', '.join(unknown)}; choose among {', '.join(LAWS)}")
    names = [name for name in LAWS if not options.laws or kinds[name] & set(options.laws)]

    work = partial(measure, cases=options.cases, seed=options.seed, derivatives=options.derivatives)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        results = dict(zip(names, pool.map(work, names), strict=True))

    layouts = {span.title: ([*VALUES, *QUANTILES], TOLERANCE) for span in SHAPED}
    columns = [f"{method}, {order}" for method in LOGS for order in ORDERS]
    layouts[DERIVATIVES] = columns, DERIVATIVE_TOLERANCE
    print(METHOD)
    for title, layout in layouts.items():
        if rows := {name: found[title] for name, found in results.items() if found.get(title)}:
            print(f"\n## {title}\n\n{table(rows, *layout)}")


if __name__ == "__main__":
    main()
