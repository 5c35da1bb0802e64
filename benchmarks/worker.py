"""One contender on one problem, in a process of its own, timing a call for each seed it is sent."""

import importlib
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

import jax

from benchmarks.contenders import CONTENDERS
from benchmarks.problems import load_data


def serve(problem: str, name: str, connection: Connection) -> None:
    """Answer each seed with the call's seconds, those spent compiling, and the draws."""
    contender = CONTENDERS[name]
    options = {"jax_enable_x64": True, "jax_enable_compilation_cache": False}
    for option, value in (options | contender.jax_options).items():
        jax.config.update(option, value)
    for module in contender.imports:
        importlib.import_module(module)
    load_data(problem)

    compiling: list[float] = []

    def note_compilation(event: str, seconds: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            compiling.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(note_compilation)
    connection.send("ready")
    sampler = None
    while True:
        seed = connection.recv()
        compiling.clear()
        start = time.perf_counter()
        sampler = sampler or contender.prepare(problem)
        draws = jax.block_until_ready(sampler(seed))
        timing = {"seconds": time.perf_counter() - start, "compile_seconds": sum(compiling)}
        connection.send((timing, jax.device_get(draws)))


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2], Connection(int(sys.argv[3])))
