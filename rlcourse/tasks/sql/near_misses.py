"""Near misses: a reference query with one small slip in it, such as `>=` in place of `>`.

A test of a query is only as good as the near misses that it fails.
"""

from collections.abc import Iterator
from typing import Any

from sqlglot import exp

from rlcourse.tasks.sql.reference import Reference

# What is easily written in place of what.
CONFUSED: dict[type, list[type]] = {
    exp.GT: [exp.GTE, exp.LT],
    exp.GTE: [exp.GT, exp.EQ],
    exp.LT: [exp.LTE, exp.GT],
    exp.LTE: [exp.LT, exp.EQ],
    exp.EQ: [exp.NEQ],
    exp.NEQ: [exp.EQ],
    exp.Like: [exp.EQ],
    exp.And: [exp.Or],
    exp.Or: [exp.And],
    exp.Min: [exp.Max],
    exp.Max: [exp.Min],
    exp.Avg: [exp.Sum],
    exp.Sum: [exp.Avg],
}


def near_misses(reference: Reference) -> list[str]:
    """Every query that differs from the reference by one slip."""
    tree = reference.tree.copy()
    found = []
    for node in list(tree.walk())[1:]:
        parent, key = node.parent, node.arg_key
        original = parent.args[key]
        for slip in _slips(node):
            if isinstance(original, list):
                parent.set(key, [slip if each is node else each for each in original])
            else:
                parent.set(key, slip)
            found.append(tree.sql("sqlite"))
            parent.set(key, original)
    return found


def _slips(node: Any) -> Iterator[Any]:
    """What might stand in a node's place. None leaves the node out."""
    if node.find_ancestor(exp.Join):
        return
    for other in CONFUSED.get(type(node), []):
        parts = {key: node.args[key].copy() for key in ("this", "expression") if node.args.get(key)}
        yield other(**parts)
    if isinstance(node, exp.And | exp.Or):  # one of two conditions is forgotten
        yield node.this.copy()
        yield node.expression.copy()
    if isinstance(node, exp.Where | exp.Having | exp.Limit):
        yield None
    if isinstance(node, exp.Distinct) and isinstance(node.parent, exp.Count):
        yield node.expressions[0].copy()
    if isinstance(node, exp.Ordered) and _order_matters(node.parent):
        descending = not node.args.get("desc")
        yield exp.Ordered(this=node.this.copy(), desc=descending, nulls_first=not descending)
    if (
        isinstance(node, exp.Literal)
        and node.is_int
        and node.find_ancestor(exp.Predicate, exp.Limit)
    ):
        yield exp.Literal.number(int(node.name) + 1)


def _order_matters(order: Any) -> bool:
    """The order of a subquery is lost, unless a LIMIT chooses rows by it."""
    query = order.parent
    return query.parent is None or bool(query.args.get("limit")) or isinstance(query, exp.Window)
