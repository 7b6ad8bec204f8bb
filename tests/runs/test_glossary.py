import re
from pathlib import Path

import pytest

from rlcourse.errors import UserError
from rlcourse.runs.glossary import entries, lookup, translate
from rlcourse.runs.reference import explain, pages

ROOT = Path(__file__).parents[2]
FAMILIES = (
    "reward|groups|length|tools|advantage|loss|policy|epoch|value|pairs|optim|sampler|time|perf"
)


def test_every_name_leads_to_its_own_entry():
    for entry in entries():
        for name in [entry.name, *(name for names in entry.names.values() for name in names)]:
            example = re.sub(r"<\w+>|\*", "x1", name.removeprefix("-"))
            assert lookup(example) is entry, name


def test_every_metric_named_in_the_trainer_is_covered():
    source = "".join(
        f.read_text("utf-8")
        for f in (ROOT / "rlcourse").rglob("*.py")
        if "runs" not in f.parts[-3:]
    )
    names = set(re.findall(rf'"((?:{FAMILIES})/[\w/]*\w)"', source))
    assert [name for name in names if not lookup(name)] == []


def test_translation_keeps_every_column_and_prefers_the_better_source():
    columns = ["val-aux/a/reward/mean@1", "val-core/b/reward/mean@4", "train/rewards/format/mean"]
    assert translate([*columns, "train/entropy_loss", "val/ratio", "mine"], {}) == {
        columns[0]: (columns[0], 1),
        "eval/reward": (columns[1], 1),
        "reward/by/format": (columns[2], 1),
        "policy/entropy": ("train/entropy_loss", -1),
        "policy/ratio": ("val/ratio", 1),
        "mine": ("mine", 1),
    }


@pytest.mark.parametrize(
    ("name", "words"),
    [("actor/pg_clipfrac_lower", "dual clip"), ("ppo_kl", "old minus new"), ("KL-Blowup", "Rule")],
)
def test_explain(name, words):
    assert words in explain(name)


def test_explain_suggests_a_name():
    with pytest.raises(UserError, match='Did you mean "actor/entropy"'):
        explain("actor/entrpy")


@pytest.mark.parametrize("file", ["metrics.md", "findings.md"])
def test_generated_pages_are_fresh(file):
    stale = "Run: python -m rlcourse.runs.reference docs"
    assert (ROOT / "docs" / file).read_text(encoding="utf-8") == pages()[file], stale
