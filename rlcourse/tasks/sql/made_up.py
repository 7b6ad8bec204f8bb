"""Rows for empty tables, made up so that a slip in a query changes its result.

Take `WHERE age > 30`. On random ages, `age >= 30` would nearly always return the same rows. So the
ages here are often 29, 30 and 31: the reference's own constants, and their neighbours. All other
values are whole numbers, in text columns too, which lets any two columns be joined.
"""

import random
import re
from typing import Any

from rlcourse.tasks.sql.database import Column, Schema
from rlcourse.tasks.sql.reference import Reference, Value

# How many values a column draws from. With few, rows repeat, which tests DISTINCT and GROUP BY.
# With many, nothing ties, which tests ORDER BY.
VARIETIES = (4, 100_000, 12)
LARGEST_GROUP = 1000  # rows


def made_up_rows(schema: Schema, reference: Reference, seed: int) -> str:
    """INSERT statements that fill the tables. The same seed always gives the same rows."""
    rng = random.Random(seed)
    statements = []
    variety = VARIETIES[seed % len(VARIETIES)]
    for name, columns in schema.tables.items():
        sizes = _block_sizes(reference, rng)
        values = [_column(column, columns, sizes, variety, reference, rng) for column in columns]
        rows = [f"({', '.join(row)})" for row in zip(*values, strict=True)]
        rng.shuffle(rows)
        quoted = name.replace('"', '""')
        # A row that breaks one of the table's constraints is left out.
        statements.append(f'INSERT OR IGNORE INTO "{quoted}" VALUES {", ".join(rows)};')
    return "\n".join(statements)


def _block_sizes(reference: Reference, rng: random.Random) -> list[int]:
    """A table is made of blocks of rows, each of which is one group under the GROUP BY."""
    sizes = [rng.randint(2, 5) for _ in range(5 + min(reference.limit, LARGEST_GROUP))]
    sizes += [1, rng.randint(6, 9)]  # a smallest and a largest group, with no tie
    for count in reference.counts:  # HAVING count(*) > 10 needs groups of 9, 10 and 11
        sizes += [n for n in (count - 1, count, count + 1) if 0 < n <= LARGEST_GROUP]
    rng.shuffle(sizes)
    return sizes


def _column(
    column: Column,
    table: list[Column],
    sizes: list[int],
    variety: int,
    reference: Reference,
    rng: random.Random,
) -> list[str]:
    """A column's values as SQL, block after block."""
    name = column.name.lower()
    count = sum(sizes)
    constants = reference.constants.get(name, [])
    special = [_literal(value) for constant in constants for value in _around(constant)]
    if name in reference.asked_if_null:
        special.append("NULL")

    def ordinary(count: int) -> list[str]:
        return [str(number) for number in rng.choices(range(1, variety + 1), k=count)]

    def all_different(count: int) -> list[str]:
        numbers = map(str, rng.sample(range(1, count + 1), count))
        return rng.sample(list(dict.fromkeys([*special, *numbers]))[:count], count)

    def often_special(count: int) -> list[str]:
        return [rng.choice(special) if rng.random() < 0.75 else x for x in ordinary(count)]

    def one_for_each_block(values: list[str]) -> list[str]:
        return [value for value, size in zip(values, sizes, strict=True) for _ in range(size)]

    if column.is_key and sum(other.is_key for other in table) == 1:
        return all_different(count)
    if name in reference.grouped and (len(reference.grouped) == 1 or rng.random() < 0.5):
        return one_for_each_block(all_different(len(sizes)))
    if not special:
        return ordinary(count)
    if reference.grouped and rng.random() < 0.5:  # so that a group's average is a constant too
        return one_for_each_block(often_special(len(sizes)))
    return often_special(count)


def _around(constant: Value) -> list[Any]:
    """A constant twice, so that it is often drawn, and values that just miss it."""
    if not isinstance(constant, str):
        return [constant, constant, constant - 1, constant + 1]
    if re.fullmatch(r"-?\d{1,15}", constant):
        return [constant, constant, str(int(constant) - 1), str(int(constant) + 1)]
    if "%" in constant:  # a pattern for LIKE
        core = constant.replace("%", "")
        return [core, f"{core}~", f"~{core}", f"~{core}~", constant.replace("%", "~")]
    return [constant, constant, constant, constant[:-1], f"{constant}~"]


def _literal(value: Value) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return repr(value)
