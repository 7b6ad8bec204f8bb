"""Rules on a sampler that works while the trainer trains. Reasons: kinds.toml."""

from collections.abc import Iterator

import numpy as np

from rlcourse.runs.doctor.findings import KINDS, Finding
from rlcourse.runs.doctor.signals import Vitals, figure


def waiting(vitals: Vitals) -> Iterator[Finding]:
    step = vitals.curve("time/step")
    sides = {"trainer-waits": "sampler/trainer_wait", "server-waits": "sampler/server_wait"}
    for code, name in sides.items():
        wait = vitals.curve(name)
        if len(wait) < 5 or not step:
            continue
        waited, whole = float(np.median(wait.values)), float(np.median(step.values))
        if waited > whole / 3:
            evidence = f"{wait.label} is usually {figure(waited)} s of a {figure(whole)} s step."
            yield wait.finding(code, "note", f"{evidence} {KINDS[code].next}")


def stale_tokens(vitals: Vitals) -> Iterator[Finding]:
    gap, lag = vitals.curve("sampler/stale_gap"), vitals.curve("sampler/lag")
    if len(gap) >= 5 and lag and gap.recent > 0.2:
        evidence = f"{gap.label} is {figure(gap.recent)} at a lag of {figure(lag.recent)}."
        yield gap.finding("stale-tokens", "watch", evidence)


def dropped_groups(vitals: Vitals) -> Iterator[Finding]:
    dropped = vitals.curve("sampler/dropped_groups")
    if dropped.values.any():
        evidence = f"{figure(dropped.values.sum())} groups were dropped and sampled again."
        yield dropped.finding("dropped-groups", "watch", evidence)


RULES = (waiting, stale_tokens, dropped_groups)
