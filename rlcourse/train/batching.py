"""Splitting a batch: into mini-batches, one an optimiser step, and those into micro-batches."""

import heapq
import math
from bisect import bisect_left
from itertools import groupby

import torch
from torch import Tensor

from rlcourse.core import Batch


def mini_batches(
    batch: Batch, count: int, generator: torch.Generator | None = None
) -> list[Tensor]:
    """Row indices for `count` mini-batches of whole groups, drawn at random."""
    if count == 1:
        return [torch.arange(len(batch))]
    names, group = batch.group.unique(return_inverse=True)
    count = min(count, len(names))
    part = (torch.randperm(len(names), generator=generator) % count)[group]
    return [(part == i).nonzero()[:, 0] for i in range(count)]


def micro_batches(
    batch: Batch,
    rows: list[int],
    *,
    budget: int,
    processes: int = 1,
    shares_prompts: bool = False,
    whole_groups: bool = False,
) -> list[list[list[int]]]:
    """For each process, lists of rows of at most `budget` tokens, with about equal loads.

    Every process gets the same number of them, some empty if need be: under FSDP, one that ran
    fewer forward passes would leave the others waiting. A row is never split, however long.
    A policy that does not share prompts pads its rows to one length, and the padding counts too.
    """
    size = batch.size.tolist()
    if not shares_prompts:
        key = batch.group.tolist().__getitem__ if whole_groups else None
        together = [list(members) for _, members in groupby(rows, key)]
        return _padded_micro_batches(together, size, budget, processes)
    if processes == 1 and sum(size[row] for row in rows) <= budget:
        return [[rows]]
    pieces = _pieces(rows, batch.group.tolist(), size, batch.shared.tolist(), budget, whole_groups)
    pieces.sort(key=lambda piece: -piece[0])
    rounds = max(math.ceil(sum(min(cost, budget) for cost, _ in pieces) / budget / processes), 1)
    while (bins := _pack(pieces, rounds * processes, budget)) is None:
        rounds += 1 + rounds // 20
    return [bins[rank::processes] for rank in range(processes)]


def _pieces(
    rows: list[int],
    group: list[int],
    size: list[int],
    shared: list[int],
    budget: int,
    whole_groups: bool,
) -> list[tuple[int, list[int]]]:
    """Runs of rows that stay together, with their cost: a shared prompt counts once."""
    pieces: list[tuple[int, list[int]]] = []
    for _, (first, *others) in groupby(rows, group.__getitem__):
        pieces.append((size[first], [first]))
        for row in others:
            cost, together = pieces[-1]
            cost += size[row] - shared[row]
            if whole_groups or cost <= budget:
                pieces[-1] = cost, [*together, row]
            else:
                pieces.append((size[row], [row]))
    return pieces


def _pack(pieces: list[tuple[int, list[int]]], count: int, budget: int) -> list[list[int]] | None:
    """Put each piece, largest first, in the emptiest of `count` bins. None if they overflow."""
    bins: list[tuple[int, int, list[int]]] = [(0, i, []) for i in range(count)]
    for cost, rows in pieces:
        load, i, held = bins[0]
        if held and load + cost > budget:
            return None
        heapq.heapreplace(bins, (load + cost, i, held + rows))
    return [sorted(held) for _, _, held in sorted(bins, reverse=True)]


def _padded_micro_batches(
    together: list[list[int]], size: list[int], budget: int, processes: int
) -> list[list[list[int]]]:
    """Sort by length and cut, so that rows of about the same length share a pass.

    Each list in `together` stays whole. A pass of 3 rows whose longest has 100 tokens costs 300.
    """
    longest_first = sorted(((max(size[r] for r in rows), rows) for rows in together), reverse=True)

    def cut(limit: int) -> list[list[int]]:
        passes: list[list[int]] = []
        width = 0
        for length, rows in longest_first:
            if passes and (len(passes[-1]) + len(rows)) * width <= limit:
                passes[-1] += rows
            else:
                passes.append(list(rows))
                width = length
        return passes

    passes = cut(budget)
    count = processes * max(math.ceil(len(passes) / processes), 1)
    if count > 1:  # the lowest limit that needs no more passes gives the most even loads
        passes = cut(bisect_left(range(budget), True, key=lambda limit: len(cut(limit)) <= count))
    passes += [[] for _ in range(count - len(passes))]
    return [[sorted(rows) for rows in passes[rank::processes]] for rank in range(processes)]
