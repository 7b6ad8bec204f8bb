"""Levels, changes and noise: the measurements that every rule is written in."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rlcourse.runs.doctor.findings import Finding, Severity
from rlcourse.runs.run import Run

FEWEST_FOR_NOISE = 5  # points
MASTERED = 0.8  # of the best possible score
HUGE_GRADIENT = 1e6


def figure(x: float) -> str:
    """A number for a sentence."""
    return f"{x:,.0f}" if 100 <= abs(x) < 1e9 else f"{x:z.3g}"


@dataclass(frozen=True)
class Change:
    """A curve's move from one level to another."""

    curve: "Curve"
    before: float
    after: float
    steps: tuple[int, int]
    error: float  # the standard error of `size`
    errors_needed: float

    @property
    def size(self) -> float:
        return self.after - self.before

    @property
    def clear(self) -> bool:
        """Whether it exceeds the noise. Where noise cannot be measured, it must be large."""
        if len(self.curve) < FEWEST_FOR_NOISE:
            return abs(self.size) >= max(0.1, 0.25 * abs(self.before), 0.25 * abs(self.after))
        # The error is itself an estimate, and a rough one on a short curve.
        needed = self.errors_needed * (1 + 3 / len(self.curve)) * self.error
        return abs(self.size) > max(needed, 1e-6 * abs(self.before))

    @property
    def up(self) -> bool:
        return self.clear and self.size > 0

    @property
    def down(self) -> bool:
        return self.clear and self.size < 0

    def since_under_way(self) -> tuple[int, int]:
        """The final steps over which the curve has stood above a fifth of this rise."""
        return self.curve.stretch(self.curve.levels > self.before + 0.2 * self.size)

    def __str__(self) -> str:
        verb = "rose" if self.size > 0 else "fell"
        return f"{self.curve.label} {verb} from {figure(self.before)} to {figure(self.after)}"

    def finding(self, code: str, severity: Severity, more: str = ".") -> Finding:
        """A finding whose evidence is this change, followed by `more`."""
        return Finding(code, severity, self.steps, f"{self}{more}", (self.curve.name,))


class Curve:
    """The finite values of one metric; false if there are none. A level is a window's mean."""

    def __init__(self, run: Run, name: str) -> None:
        series = run.series(name)
        series = series[np.isfinite(series)]
        own = run.own_name(name)
        self.name = name
        self.label = f"−{own}" if run.is_negated(name) else own
        self.steps, self.values = series.index.to_numpy(), series.to_numpy()
        self.window = min(max(len(self) // 10, 1 if len(self) < 8 else 2), 50)
        self.levels = series.rolling(self.window).mean().to_numpy()[self.window - 1 :]

    def __len__(self) -> int:
        return len(self.values)

    @property
    def span(self) -> tuple[int, int]:
        return int(self.steps[0]), int(self.steps[-1])

    @property
    def first(self) -> float:
        """The level at the very start: the first value alone, if the next already stand apart."""
        level = float(self.values[: min(self.window, 3)].mean())
        return float(self.values[0]) if abs(self.values[0] - level) > 5 * self.noise else level

    @property
    def end(self) -> float:
        return float(self.levels[-1])

    @property
    def recent(self) -> float:
        """The median of the last window, which a spike does not move."""
        return float(np.median(self.values[-max(self.window, 3) :]))

    @cached_property
    def noise(self) -> float:
        """One point's standard deviation, from the differences between neighbours.

        Differencing removes a slow trend, and leaving out the largest removes one sudden jump.
        """
        if len(self) < FEWEST_FOR_NOISE:
            return math.inf
        differences = np.diff(self.values)
        differences = np.delete(differences, np.abs(differences).argmax())
        return float(differences.std(ddof=1)) / math.sqrt(2)

    def trend(self, since: float = -math.inf) -> Change:
        """The last quarter against the first, of the steps from `since` on."""
        start = min(int(np.searchsorted(self.steps, since)), len(self) - 1)
        values = self.values[start:]
        quarter = max(len(values) // 4, 1)
        before, after = float(values[:quarter].mean()), float(values[-quarter:].mean())
        steps = int(self.steps[start]), self.span[1]
        return Change(self, before, after, steps, self.noise * math.sqrt(2 / quarter), 3)

    def since_start(self) -> Change:
        """From the first level to the last."""
        error = self.noise * math.sqrt(1 / min(self.window, 3) + 1 / self.window)
        return Change(self, self.first, self.end, self.span, error, 3)

    def since_peak(self) -> Change:
        """From the highest level to the last."""
        if self.first > self.levels.max():
            return self.since_start()
        return self._since(int(self.levels.argmax()))

    def since_trough(self) -> Change:
        """From the lowest level to the last."""
        if self.first < self.levels.min():
            return self.since_start()
        return self._since(int(self.levels.argmin()))

    @cached_property
    def departure(self) -> Change | None:
        """A change that lasts to the end, after a third of the run in which little moved."""
        if len(self) < 20:
            return None
        width = max(self.window // 3, 3)
        calm = pd.Series(self.values).rolling(width, center=True, min_periods=1).median().to_numpy()
        ends = np.linspace(len(self) // 2, len(self) - width, 12).astype(int)
        spans = [np.percentile(calm[end - len(self) // 3 : end], [5, 50, 95]) for end in ends]
        low, level, high = min(spans, key=lambda s: (s[2] - s[0]) / (abs(calm[-1] - s[1]) + 1e-12))
        size = calm[-1] - level
        if not high - low < 0.2 * abs(size):
            return None
        steps = self.stretch((calm - level) / size > 0.1)
        error = self.noise / math.sqrt(width)
        change = Change(self, float(level), float(calm[-1]), steps, error, 4)
        return change if change.clear else None

    @property
    def baseline(self) -> float:
        """What the end is judged against: the plateau that it left, or else the start."""
        return self.departure.before if self.departure else self.first

    def stretch(self, holds: np.ndarray) -> tuple[int, int]:
        """The final steps over which a condition on `levels` or on `values` holds unbroken."""
        broken = np.flatnonzero(~holds)
        start = len(self) - len(holds) + broken[-1] + 1 if len(broken) else 0
        return int(self.steps[min(start, len(self) - 1)]), self.span[1]

    def finding(
        self, code: str, severity: Severity, evidence: str, steps: tuple[int, int] | None = None
    ) -> Finding:
        """A finding on this curve, by default over all of it."""
        return Finding(code, severity, steps or self.span, evidence, (self.name,))

    def _since(self, at: int) -> Change:
        steps = int(self.steps[at + self.window // 2]), self.span[1]
        error = self.noise * math.sqrt(2 / self.window)
        # An extreme was picked from many levels, so chance alone puts it further out.
        return Change(self, float(self.levels[at]), self.end, steps, error, 4)


class Vitals:
    """A run's curves, and the judgements that several rules share."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._curves: dict[str, Curve] = {}
        self.reward = self.curve("reward/mean", "reward/shaped")
        self.accuracy = self.curve("eval/accuracy")
        tests = [self.curve(f"eval/{n}") for n in ("return_exact", "accuracy", "reward", "return")]
        self.test = next((curve for curve in tests if len(curve) > 1), max(tests, key=len))
        self.score = self.reward or self.test
        self.episodic = bool(self.curve("eval/return", "eval/return_exact")) or (
            run.own_name("reward/mean").startswith(("rollout/ep", "charts/episod", "episod"))
        )
        self.supervised = not self.reward and bool(
            self.curve("eval/loss", "pairs/accuracy")
            or not self.curve("loss/policy", "policy/kl_ref")
        )

    def curve(self, *names: str) -> Curve:
        """The first of these metrics that has values, or an empty curve."""
        for name in names:
            if name not in self._curves:
                self._curves[name] = Curve(self.run, name)
            if self._curves[name]:
                break
        return self._curves[name]

    def rises(self, since: float = -math.inf) -> bool:
        """Whether reward or test score clearly rises from a step on."""
        if len(self.reward) >= FEWEST_FOR_NOISE and self.reward.trend(since).up:
            return True
        return bool(self.test) and self.test.trend(since).up

    def speeds_up(self, since: int) -> bool:
        """Whether the score clearly gains more from a step on than in as many steps before it."""
        if not self.rises(since):
            return False
        score = self.score
        after = score.trend(since)
        before = score.values[(score.steps >= 2 * since - after.steps[1]) & (score.steps < since)]
        quarter = max(len(before) // 4, 1)
        gain = before[-quarter:].mean() - before[:quarter].mean() if len(before) else 0
        return len(score) < FEWEST_FOR_NOISE or after.size - gain > 4 * after.error

    @cached_property
    def improves(self) -> bool:
        """Whether the run clearly got better at what it trains for."""
        loss = self.curve("eval/loss", "loss/total")
        return self.rises() or (self.supervised and bool(loss) and loss.trend().down)

    @cached_property
    def setback(self) -> Change | None:
        """A lasting fall of the reward, or else the test score, by a fifth of its size or more."""
        if len(self.score) < (FEWEST_FOR_NOISE if self.reward else 2):
            return None
        fall = self.score.since_peak()
        scale = max(abs(fall.before), fall.before - self.score.first)
        lasts = self.score.recent < fall.before + fall.size / 2
        return fall if fall.down and lasts and -fall.size >= 0.2 * scale else None

    @property
    def keeps_gains(self) -> bool:
        """Whether the run got better, and has had no setback."""
        return self.improves and not self.setback

    @cached_property
    def huge_gradient(self) -> bool:
        """Whether the gradient norm was ever beyond what any scale of loss explains."""
        return bool((self.curve("optim/grad_norm").values > HUGE_GRADIENT).any())

    @cached_property
    def attainment(self) -> float | None:
        """How near the run ended to the best possible, from 0 to 1, if the log tells."""
        exact, optimal = self.curve("eval/return_exact"), self.curve("eval/return_optimal")
        if exact and optimal:
            room = optimal.end - exact.values.min()
            return float(1 - (optimal.end - exact.values[-1]) / room) if room > 1e-9 else 1.0
        shares = [self.accuracy.end] if self.accuracy and self.accuracy.end <= 1 else []
        lowest, highest = self.curve("reward/min"), self.curve("reward/max")
        if self.reward and lowest and highest:
            low, high = lowest.values.min(), highest.values.max()
            if high > low:
                shares.append(float((self.reward.end - low) / (high - low)))
        elif self.score and self.score.values.min() >= 0 and self.score.values.max() <= 1:
            shares.append(self.score.end)
        return max(shares, default=None)

    @property
    def mastered(self) -> bool:
        return (self.attainment or 0) >= MASTERED
