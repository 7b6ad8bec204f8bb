"""When two results are the same.

A repeated row counts each time. The order of the columns never counts, and the order of the rows
counts only where the reference sorts them.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

from rlcourse.tasks.sql.database import Rows

DIGITS = 12  # a sum of floats depends a little on the order of its terms
MOST_ARRANGEMENTS = 1000  # of the columns


@dataclass(frozen=True)
class Expected:
    """A reference's result, as runs of rows. Within a run the rows may come in any order.

    An unsorted result is one run. A sorted one has a run for each set of rows that tie.
    """

    runs: list[Rows]

    @classmethod
    def in_any_order(cls, rows: Rows) -> "Expected":
        return cls([_rounded(rows)])

    @classmethod
    def in_order(cls, ties_ascending: Rows, ties_descending: Rows) -> "Expected | None":
        """From a sorted result with its ties broken both ways.

        A run ends wherever both have listed the same rows so far. If they end with different rows,
        a LIMIT has cut through a tie. No one result is then right, and this gives None.
        """
        rows, others = _rounded(ties_ascending), _rounded(ties_descending)
        ends = [0]
        unmatched = Counter[tuple[Any, ...]]()
        for count, (row, other) in enumerate(zip(rows, others, strict=False), 1):
            for each, change in ((row, 1), (other, -1)):
                unmatched[each] += change
                if not unmatched[each]:
                    del unmatched[each]
            if not unmatched:
                ends.append(count)
        return None if unmatched else cls([rows[start:end] for start, end in pairwise(ends)])

    @property
    def rows(self) -> Rows:
        return [row for run in self.runs for row in run]

    def matches(self, given: Rows) -> bool:
        """Whether a query's rows are these."""
        given = _rounded(given)
        wanted = self.rows
        if not (given and wanted):
            return given == wanted
        if len(given) != len(wanted) or len(given[0]) != len(wanted[0]):
            return False
        for order in islice(_arrangements(given, wanted), MOST_ARRANGEMENTS):
            rows = (tuple(row[i] for i in order) for row in given)
            if all(Counter(islice(rows, len(run))) == Counter(run) for run in self.runs):
                return True
        return False


def _arrangements(given: Rows, wanted: Rows) -> Iterator[list[int]]:
    """The orders of the given columns in which each holds the values of the wanted one."""
    given_columns = [Counter(column) for column in zip(*given, strict=True)]
    wanted_columns = [Counter(column) for column in zip(*wanted, strict=True)]
    if any(given_columns.count(c) != wanted_columns.count(c) for c in wanted_columns):
        return

    def extend(order: list[int]) -> Iterator[list[int]]:
        if len(order) == len(wanted_columns):
            yield order
            return
        for i, column in enumerate(given_columns):
            if i not in order and column == wanted_columns[len(order)]:
                yield from extend([*order, i])

    yield from extend([])


def _rounded(rows: Rows) -> Rows:
    def rounded(value: Any) -> Any:
        inexact = isinstance(value, float) and not value.is_integer()
        return float(f"{value:.{DIGITS}g}") if inexact else value

    return [tuple(map(rounded, row)) for row in rows]
