"""Race `js.sample` against NumPyro, BlackJAX and nutpie, in effective draws per second.

Every peer configuration runs a heat of one seed, and is stopped once even independent draws could
not bring it near the lead. Those that come near it, cold or warm, run the remaining seeds.
"""

import argparse
import compileall
import sys
from importlib.util import find_spec
from pathlib import Path

import jax

from benchmarks.contenders import CHAINS, CONTENDERS, DRAWS, OURS, PEERS
from benchmarks.problems import PROBLEMS, data_directory, is_available
from benchmarks.records import PHASES, Call, Records, median_rate, rate
from benchmarks.report import report
from benchmarks.timing import Limits, time_run

NEAR_LEAD = 0.7  # the share of the leading rate that keeps a peer in the race
CAP_SECONDS = 60.0
LIBRARIES = ("jaxstat", "jax", "equinox", "numpyro", "blackjax", "nutpie", "arviz_stats")


class Race:
    """The contenders' runs on one problem."""

    def __init__(self, problem: str, peers: list[str], seeds: range, records: Records) -> None:
        self.problem, self.peers, self.seeds, self.records = problem, peers, seeds, records

    def run_peers(self) -> None:
        """The heat, then the finals."""
        for peer in self.peers:
            if not self._calls(peer, "cold"):
                self._run(peer, self.seeds[0], self._heat_limits(peer))
        # A lucky heat can set a lead that its finals do not keep, which lets other peers back in.
        while waiting := [(peer, phases) for peer in self.peers if (phases := self._owed(peer))]:
            self.run_all_seeds(*waiting[0])

    def run_all_seeds(self, contender: str, phases: tuple[str, ...] = PHASES) -> None:
        """Run every seed that lacks one of these phases."""
        limits = Limits(CAP_SECONDS, CAP_SECONDS if "warm" in phases else None)
        for seed in self.seeds:
            if not all(self.records.calls(self.problem, contender, p, [seed]) for p in phases):
                self._run(contender, seed, limits)

    def _run(self, contender: str, seed: int, limits: Limits) -> None:
        run = time_run(self.problem, contender, seed, limits)
        self.records.add(run)
        calls = "; ".join(f"{phase} {_describe(run[phase])}" for phase in PHASES if phase in run)
        print(f"{self.problem}, {contender}, seed {seed}: {calls}", file=sys.stderr, flush=True)

    def _calls(self, peer: str, phase: str) -> list[Call]:
        return self.records.calls(self.problem, peer, phase, self.seeds)

    def _pace(self, phase: str) -> float:
        """The rate that counts as near the lead."""
        return NEAR_LEAD * max(median_rate(self._calls(peer, phase)) for peer in self.peers)

    def _heat_limits(self, peer: str) -> Limits:
        paces = (self._pace("cold"), self._pace("warm"))
        cold, warm = (CHAINS * DRAWS / pace if pace else CAP_SECONDS for pace in paces)
        cold = max(cold, warm + PEERS[peer].compile_allowance)
        return Limits(min(cold, CAP_SECONDS), min(warm, CAP_SECONDS))

    def _owed(self, peer: str) -> tuple[str, ...]:
        """The phases in which a peer may lead and has seeds left to run."""
        return tuple(
            phase
            for phase in PHASES
            if len(self._calls(peer, phase)) < len(self.seeds) and self._may_lead(peer, phase)
        )

    def _may_lead(self, peer: str, phase: str) -> bool:
        # One stuck chain says little about the next seed, so a wrong run is judged by its speed,
        # with as many effective draws as any peer has reached.
        everyone = (call for other in self.peers for call in self._calls(other, phase))
        reached = [call["effective_draws"] for call in everyone if call["outcome"] == "right"]
        attainable = max(reached, default=CHAINS * DRAWS)
        promises = (
            attainable / call["seconds"] if call["outcome"] == "wrong" else rate(call)
            for call in self._calls(peer, phase)
        )
        return any(promise > self._pace(phase) for promise in promises)


def _describe(call: Call) -> str:
    if "seconds" not in call:
        return call["outcome"]
    checks = f"R-hat {call['rhat']:.3f}, |z| {call['worst_z']:.1f}"
    speed = f"{call['effective_draws']:,.0f} in {call['seconds']:.3f} s"
    return f"{call['outcome']}, {speed} ({checks})"


def _compile_bytecode() -> None:
    """Keep Python's own compiler out of the cold calls, which import some modules lazily."""
    for spec in filter(None, map(find_spec, LIBRARIES)):
        for directory in spec.submodule_search_locations:
            compileall.compile_dir(directory, quiet=2)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race", description=__doc__)
    results = Path(__file__).parent / "results" / "sampling.jsonl"
    add = parser.add_argument
    add("--problems", nargs="+", choices=PROBLEMS, default=PROBLEMS)
    add("--contenders", nargs="+", choices=[*CONTENDERS, "peers"], default=[OURS, "peers"])
    add("--seeds", type=int, default=5, help="how many (default: 5)")
    add("--results", type=Path, default=results, help="the file of raw results")
    add("--resume", action="store_true", help="keep the runs in that file, or it is emptied")
    add("--rerun", nargs="+", choices=CONTENDERS, default=[], help="resume, but redo these")
    arguments = parser.parse_args()
    if arguments.seeds < 1:
        parser.error(f"--seeds must be at least 1, not {arguments.seeds}")
    if missing := [problem for problem in arguments.problems if not is_available(problem)]:
        parser.error(
            f"no data for {', '.join(missing)} under {data_directory()}; "
            "set JAXSTAT_REFERENCE_DATA to the folder that holds posteriordb/"
        )
    return arguments


def main() -> None:
    """Run the race and print its table."""
    arguments = _parse_arguments()
    jax.config.update("jax_enable_x64", True)  # scoring factorises a nearly singular covariance
    problems, chosen, seeds = arguments.problems, arguments.contenders, range(arguments.seeds)
    peers = [peer for peer in PEERS if peer in chosen or "peers" in chosen]
    resume = arguments.resume or bool(arguments.rerun)
    redone = {(problem, contender) for problem in problems for contender in arguments.rerun}
    records = Records(
        arguments.results, lambda run: resume and (run["problem"], run["contender"]) not in redone
    )
    _compile_bytecode()
    for problem in problems:
        race = Race(problem, peers, seeds, records)
        race.run_peers()
        if OURS in chosen:
            race.run_all_seeds(OURS)
    print(report(records, problems, list(PEERS), seeds))


if __name__ == "__main__":
    main()
