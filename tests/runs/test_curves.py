import numpy as np
import pandas as pd
import pytest
from scipy import stats

from rlcourse.runs import load_text
from rlcourse.runs.curves import by_seed, plot_curves, save_curves, seed_band, smoothed
from rlcourse.runs.style import to_png


def run_of(values, name="run"):
    return load_text("".join(f"step:{i} - reward:{v}\n" for i, v in enumerate(values)), name)[0]


def test_the_band_is_students_interval_over_the_seeds_present():
    values = np.array([[1.0, 1.0], [2.0, 5.0], [4.0, np.nan]])
    for column, mean, half in zip(values.T, *seed_band(values), strict=True):
        expected = stats.ttest_1samp(column, 0, nan_policy="omit").confidence_interval()
        assert (mean - half, mean + half) == pytest.approx(tuple(expected))


def test_a_label_draws_the_mean_of_its_seeds():
    [ax] = plot_curves({"a": [run_of([0, 2]), run_of([2, 6])]}, "reward/mean").axes
    assert list(ax.lines[0].get_ydata()) == [1, 4]
    assert len(ax.collections) == 1


def test_smoothing_step_range_and_the_mark_for_nan():
    [ax] = plot_curves(run_of([9, 0, 3, 6, "nan", 9]), "reward", smooth=3, steps=(1, 4)).axes
    assert list(ax.lines[0].get_xdata()) == [4]
    assert list(ax.lines[-1].get_ydata()[:3]) == [(9 + 0 + 3) / 3, 3, 4.5]  # step 0 counts too


def test_smoothing_is_by_steps_and_keeps_the_ends():
    sparse = pd.Series([0.21, 0.9, 0.95, 0.99], [0, 10, 20, 100])
    assert smoothed(sparse, 51).tolist() == pytest.approx([0.21, 2.06 / 3, 2.06 / 3, 0.99])
    assert smoothed(pd.Series([1e30, 0, 1, 2, 3]), 3).tolist()[2:] == [1, 2, 3]


def test_a_long_curve_is_thinned_without_losing_a_spike():
    [ax] = plot_curves(run_of([7 * (i == 4321) for i in range(10_001)]), "reward").axes
    x, y = ax.lines[0].get_data()
    assert len(x) < 1100 and (x[y.argmax()], y.max(), x[-1]) == (4321, 7, 10_000)


def test_names_are_not_formulas_and_huge_values_draw():
    runs = [run_of([1, 1e308, -1e308], r"$\nonsense$"), run_of([0], "_b")]
    assert to_png(plot_curves(runs, ["reward", "$^$"], log=True)).startswith(b"\x89PNG")


def test_seeds_are_grouped_by_name():
    names = ["grpo-seed1", "grpo-seed2", "ppo_0.log", "ppo_1.log", "lr1e-6", "lr1e-5"]
    groups = by_seed([run_of([0], name) for name in names])
    assert {k: len(v) for k, v in groups.items()} == {
        "grpo": 2,
        "ppo.log": 2,
        "lr1e-6": 1,
        "lr1e-5": 1,
    }


@pytest.mark.parametrize("log", [b"", b'{"step": 0}\n', b'{"step": 0, "eval/accuracy": 0.5}\n'])
def test_a_run_that_has_barely_begun_has_curves(tmp_path, log):
    (tmp_path / "metrics.jsonl").write_bytes(log)
    save_curves(tmp_path, tmp_path / "curves.png")
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
