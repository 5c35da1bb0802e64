"""One run: start a worker, time its cold and warm calls, and stop it when it cannot matter."""

import subprocess
import sys
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from benchmarks import scoring
from benchmarks.records import Call, Run

SHORT_CALL_SECONDS = 0.5  # a warm call shorter than this is noisy, so it is repeated
SHORT_CALL_REPEATS = 3
SETUP_SECONDS = 1.0  # what a cold call may spend outside both compiling and sampling


class Limits(NamedTuple):
    """The seconds after which each call is of no interest. No warm limit means no warm call."""

    cold: float
    warm: float | None


def time_run(problem: str, contender: str, seed: int, limits: Limits) -> Run:
    """Time and score a contender in a new process. Scoring happens while the worker is idle."""
    run: Run = {"problem": problem, "contender": contender, "seed": seed}
    phases = ("cold",) if limits.warm is None else ("cold", "warm")
    keys_per_run = 1 + SHORT_CALL_REPEATS
    cold_key, *warm_keys = range(seed * keys_per_run, (seed + 1) * keys_per_run)
    connection, far_end = Pipe()
    worker = subprocess.Popen(
        [sys.executable, "-m", "benchmarks.worker", problem, contender, str(far_end.fileno())],
        pass_fds=[far_end.fileno()],
        cwd=Path(__file__).resolve().parents[1],
    )
    far_end.close()
    unfinished = "stopped"
    try:
        connection.recv()
        timing, draws = _call(connection, cold_key, limits.cold)
        run["cold"] = timing | scoring.score(problem, draws)
        sampling_seconds = timing["seconds"] - timing["compile_seconds"] - SETUP_SECONDS
        if limits.warm is not None and sampling_seconds < limits.warm:
            timing, draws = _warm_call(connection, warm_keys, limits.warm + SETUP_SECONDS)
            run["warm"] = timing | scoring.score(problem, draws)
    except TimeoutError:
        pass
    except EOFError:  # the worker has printed its traceback
        unfinished = "failed"
    finally:
        worker.kill()
        worker.wait()
        connection.close()
    return run | {phase: {"outcome": unfinished} for phase in phases if phase not in run}


def _call(connection: Connection, key: int, limit: float) -> tuple[Call, scoring.Draws]:
    connection.send(key)
    if not connection.poll(limit):
        raise TimeoutError
    return connection.recv()


def _warm_call(connection: Connection, keys: list[int], limit: float) -> tuple[Call, scoring.Draws]:
    """The first warm call or, if that is short, the one of median duration among a few."""
    calls = [_call(connection, keys[0], limit)]
    if calls[0][0]["seconds"] < SHORT_CALL_SECONDS:
        calls += [_call(connection, key, limit) for key in keys[1:]]
    return sorted(calls, key=lambda call: call[0]["seconds"])[len(calls) // 2]
