"""Results as short tables, in text and in HTML."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass

MOST_ROWS = 30


@dataclass(frozen=True, repr=False)
class Table:
    """A title, rows of formatted cells under their headers, and notes. All of it is plain text."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        return "\n".join([self.title, self._grid("simple"), *self.notes])

    def _repr_html_(self) -> str:
        title, *notes = (f"<p>{html.escape(line)}</p>" for line in (self.title, *self.notes))
        return "\n".join([title, self._grid("html"), *notes])

    def _grid(self, style: str) -> str:
        from tabulate import tabulate

        align = ["left"] + ["right"] * (len(self.headers) - 1) if self.rows else None
        # tabulate's "html" style escapes every cell.
        return str(tabulate(self.rows, self.headers, style, disable_numparse=True, colalign=align))


class Tabulated:
    """Prints as its `table`, in a terminal and in a notebook."""

    def table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def rounded(value: float, spread: float) -> str:
    """``value`` to the decimal place that shows three digits of ``spread``."""
    if not (math.isfinite(value) and math.isfinite(spread) and spread > 0):
        return f"{value:.4g}"
    place = math.floor(math.log10(spread)) - 2
    if -8 <= place <= 3:
        return f"{value:.{max(0, -place)}f}"
    digits = math.floor(math.log10(max(abs(value), spread))) - place
    return f"{value:.{min(digits, 16)}e}"


def listed(names: Sequence[str], most: int = 5) -> str:
    """Names for a message, cut short if there are many."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
