"""A maze written as text, with a teacher who wanders. After Wang et al. (arXiv 2509.22613).

Each cell is a character. The prompt `gS` asks for a way to the goal G from the start S, and the
answer lists the cells stepped on. The walls are never shown: they are learned from the walks.
"""

import random
import string
from collections.abc import Sequence
from functools import cache
from itertools import pairwise, permutations

import numpy as np

from rlcourse.tasks.task import Problem, Task, split

__all__ = ["arrives", "distance", "doors", "question", "teacher_rate"]

SIDE, LOOPS, MAX_STEPS = 6, 12, 14
CELLS = string.ascii_uppercase + string.digits  # row by row, from the top left
# A goal has a character of its own, on the same key. If it looked like any step, a small model
# would often never learn to look at it, and would walk one grand tour whatever it was asked.
AS_GOAL = dict(zip(CELLS, string.ascii_lowercase + ")!@#$%^&*(", strict=True))


@cache
def doors() -> dict[str, str]:
    """For each cell, the cells one step away: a random spanning tree, with `LOOPS` walls gone."""
    across = [(CELLS[i], CELLS[i + 1]) for i in range(SIDE * SIDE) if (i + 1) % SIDE]
    walls = across + list(zip(CELLS, CELLS[SIDE:], strict=False))
    random.Random(0).shuffle(walls)
    region = {cell: cell for cell in CELLS}
    opened = []
    for a, b in walls:  # Kruskal's algorithm: open a wall if it parts two regions
        if region[a] != region[b]:
            region = {c: region[a] if r == region[b] else r for c, r in region.items()}
            opened.append({a, b})
    opened += [set(wall) for wall in walls if set(wall) not in opened][:LOOPS]
    return {a: "".join(b for b in CELLS if {a, b} in opened) for a in CELLS}


def question(start: str, goal: str) -> Problem:
    """The problem of getting from one cell to another."""
    return Problem(AS_GOAL[goal] + start, {"start": start, "goal": goal})


def arrives(start: str, goal: str, steps: str) -> bool:
    """Whether the steps end at the goal, in time and through no wall."""
    legal = all(b in doors()[a] for a, b in pairwise(start + steps))
    return legal and steps.endswith(goal) and len(steps) <= MAX_STEPS


def maze(walks: int = 16) -> Task:
    """Every pair of cells, each with `walks` random walks. Whole pairs are held out."""
    train, held_out = split([question(*pair) for pair in permutations(CELLS, 2)], 256)
    rng = random.Random(0)

    def shown(problems: Sequence[Problem]) -> list[Problem]:
        return [
            Problem(p.prompt, p.columns | {"completion": _wander(rng=rng, **p.columns)})
            for p in problems
        ]

    return Task("maze", shown(train * walks), shown(held_out), {"maze": 1.0}, {"accuracy": "maze"})


def _wander(start: str, goal: str, rng: random.Random) -> str:
    path = start
    while path[-1] != goal and len(path) <= MAX_STEPS:
        path += rng.choice(doors()[path[-1]])
    return path[1:]


def teacher_rate(start: str, goal: str, steps: int = MAX_STEPS) -> float:
    """The exact chance that a random walk gets to the goal within that many steps."""
    moves = np.array([[(b in doors()[a]) / len(doors()[a]) for b in CELLS] for a in CELLS])
    end = CELLS.index(goal)
    moves[end] = np.eye(len(CELLS))[end]  # who arrives, stays
    return float(np.linalg.matrix_power(moves, steps)[CELLS.index(start), end])


def distance(start: str, goal: str) -> int:
    """The length of a shortest way."""
    reached, steps = {start}, 0
    while goal not in reached:
        reached = reached.union(*(doors()[cell] for cell in reached))
        steps = steps + 1
    return steps
