"""The race's table, in Markdown."""

import os
import platform
from collections import Counter
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean

from benchmarks.contenders import OURS
from benchmarks.records import PHASES, Call, Records, median_rate

PACKAGES = ("jaxstat", "jax", "numpyro", "blackjax", "nutpie", "arviz-stats", "scipy")
MARK = "†"


def report(records: Records, problems: list[str], peers: list[str], seeds: range) -> str:
    """Our rate against the best peer's on each problem, warm and cold."""
    columns = ("best peer", "peer", OURS, "ratio")
    header = ["posterior", *(f"{column}, {phase}" for phase in PHASES for column in columns)]
    rows = [header, ["---", *["---", "---:", "---:", "---:"] * len(PHASES)]]
    ratios: dict[str, list[float]] = {phase: [] for phase in PHASES}
    lapses = []
    for problem in problems:
        rows.append([problem])
        for phase in PHASES:
            calls = {peer: records.calls(problem, peer, phase, seeds) for peer in peers}
            peer, theirs = _best_peer(calls, len(seeds))
            our_calls = records.calls(problem, OURS, phase, seeds)
            ours = median_rate(our_calls)
            rows[-1] += [peer, f"{theirs:,.0f}", f"{ours:,.0f}" if our_calls else "", ""]
            if our_calls and theirs:
                ratios[phase].append(ours / theirs)
                rows[-1][-1] = f"{ours / theirs:.2f}"
            outcomes = Counter(call["outcome"] for call in our_calls if call["outcome"] != "right")
            lapses += [f"{problem} {phase}, {count} {kind}" for kind, count in outcomes.items()]
    for label, summary in (("geometric mean", _geometric_mean), ("least", min)):
        rows.append([f"**{label}**"])
        for values in ratios.values():
            rows[-1] += ["", "", "", f"**{summary(values):.2f}**" if values else ""]

    table = _lines(rows)
    paragraphs = [f"Effective draws per second, the median over {len(seeds)} seed(s).", table]
    if MARK in table:
        paragraphs.append(f"{MARK} Every peer's median was zero; this is from right runs alone.")
    if lapses:
        paragraphs.append(f"Runs of {OURS} that scored zero: {'; '.join(lapses)}.")
    return "\n\n".join([*paragraphs, machine()])


def markdown(header: list[str], rows: list[list[str]]) -> str:
    """A table of names and then figures."""
    return _lines([header, ["---", *["---:"] * (len(header) - 1)], *rows])


def _lines(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _best_peer(calls: dict[str, list[Call]], seeds: int) -> tuple[str, float]:
    finalists = {peer: made for peer, made in calls.items() if len(made) == seeds}
    right_alone = {
        f"{peer} {MARK}": [call for call in made if call["outcome"] == "right"]
        for peer, made in calls.items()
    }
    for field in (finalists, right_alone):
        rates = {peer: median_rate(made) for peer, made in field.items()}
        if any(rates.values()):
            return max(rates.items(), key=lambda item: item[1])
    return "none", 0.0


def _geometric_mean(values: list[float]) -> float:
    return geometric_mean(values) if all(values) else 0.0


def machine() -> str:
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    installed = (found for name in PACKAGES for found in metadata.distributions(name=name))
    versions = ", ".join(dict.fromkeys(f"{found.name} {found.version}" for found in installed))
    processor = next(names, platform.machine())
    return f"{os.cpu_count()} cores of {processor}; Python {platform.python_version()}, {versions}."
