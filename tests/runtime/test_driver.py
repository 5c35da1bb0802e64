import io
import sys

import numpy as np
import pytest

from jaxstat.runtime import driver
from jaxstat.runtime.driver import scan_chunk, supervised


def count_up(state, count, thin=1):
    state, rows = scan_chunk(lambda n, fresh: (n + 1, n), state, np.int64(0), 8, count, thin)
    return state, np.asarray(rows)[None, :count]


def test_a_row_keeps_the_last_of_its_steps():
    state, rows = count_up(np.int64(0), count=3, thin=5)
    assert state == 15
    np.testing.assert_array_equal(rows, [[4, 9, 14]])


def run(advance=count_up, progress=True):
    with supervised((), progress) as running:
        return running.run("counting", advance, np.int64(0), steps=20, size=8, work=1e-3)


def test_chunks_of_one_size_serve_any_number_of_steps():
    phase = run()
    assert (phase.state, phase.interrupted) == (20, False)
    np.testing.assert_array_equal(phase.records, [np.arange(20)])


def test_ctrl_c_keeps_the_finished_chunks():
    def advance(state, count):
        if state:
            raise KeyboardInterrupt
        return count_up(state, count)

    phase = run(advance)
    assert phase.interrupted
    np.testing.assert_array_equal(phase.records, [np.arange(phase.state)])


@pytest.mark.parametrize(
    ("terminal", "progress", "quiet_seconds", "shown"),
    [
        (True, True, 0, True),
        (False, True, 0, False),
        (True, False, 0, False),
        (True, True, 60, False),
    ],
)
def test_the_bar_is_only_for_a_slow_run_on_a_terminal(
    monkeypatch, terminal, progress, quiet_seconds, shown
):
    class Screen(io.StringIO):
        def isatty(self):
            return terminal

    monkeypatch.setattr(sys, "stderr", Screen())
    monkeypatch.setattr(driver, "_QUIET_SECONDS", quiet_seconds)
    run(progress=progress)
    assert ("counting" in sys.stderr.getvalue()) == shown
