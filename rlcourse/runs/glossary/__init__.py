"""What each metric means, and what each trainer calls it.

The TOML files here are the one source for renaming, tooltips, `rlcourse explain` and the docs. In a
trainer's name `<x>` carries over into ours, `*` is anything, and a leading `-` flips the sign.
"""

import re
import tomllib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple

TOPICS = {
    "rewards": "Rewards, lengths and advantages",
    "updates": "Losses, policy, critic and optimiser",
    "evaluation": "Evaluation",
    "speed": "Time and hardware",
}
_TRAINERS = {"verl": "verl", "trl": "TRL", "sb3": "Stable-Baselines3", "other": "others"}
_OURS = "rlcourse"


@dataclass(frozen=True, eq=False)
class Entry:
    """One metric, under the course's name."""

    name: str
    topic: str
    means: str
    healthy: str
    misread: str
    names: dict[str, list[str]]  # by trainer, best first

    def facts(self) -> dict[str, str]:
        """The entry as labelled sentences."""
        called = "; ".join(
            f"{trainer}: {', '.join(map(_shown, names))}" for trainer, names in self.names.items()
        )
        facts = {"Means": self.means, "When healthy": self.healthy, "Misread": self.misread}
        return facts | ({"Also called": called} if called else {})


class _Match(NamedTuple):
    rank: int  # where two columns mean the same, the lower takes the course's name
    entry: Entry
    name: str
    sign: int
    trainer: str


@cache
def entries() -> tuple[Entry, ...]:
    """The whole glossary, in reading order."""
    found = []
    for topic in TOPICS:
        text = files(__name__).joinpath(f"{topic}.toml").read_text(encoding="utf-8")
        for name, e in tomllib.loads(text).items():
            names = {trainer: e[key].split() for key, trainer in _TRAINERS.items() if key in e}
            found.append(Entry(name, topic, e["means"], e["healthy"], e["misread"], names))
    return tuple(found)


def folded(name: str) -> str:
    """A name without the differences that retyping makes: letter case and separators."""
    return re.sub(r"[\s_/\-]+", "/", name.strip().lower())


def lookup(name: str) -> Entry | None:
    """The entry for a metric, by the course's name or any trainer's."""
    match = _match(name)
    return match.entry if match else None


def translate(columns: list[str]) -> dict[str, tuple[str, int]]:
    """For each column, the name to show it under -> (the column, its sign)."""
    matches = {column: match for column in columns if (match := _match(column))}
    owners: dict[str, str] = {}
    for column in sorted(matches, key=lambda c: (c != matches[c].name, matches[c].rank)):
        owners.setdefault(matches[column].name, column)
    owners.pop("step", None)  # that is the index's name
    renamed = {column: (name, matches[column].sign) for name, column in owners.items()}
    pairs = ((column, *renamed.get(column, (column, 1))) for column in columns)
    return {name: (column, sign) for column, name, sign in pairs}


def trainer_of(columns: Iterable[str]) -> str:
    """The trainer that most of these names come from."""
    matches = [(column, match) for column in columns if (match := _match(column))]
    votes = Counter(match.trainer for _, match in matches if "<" not in match.entry.name)
    distinctive = len(matches) > 4 or any("/" in column for column, _ in matches)
    trainer = votes.most_common(1)[0][0] if votes and distinctive else "others"
    return "unknown" if trainer == "others" else trainer


@lru_cache(maxsize=4096)
def _match(name: str) -> _Match | None:
    exact, patterns = _index()
    name = name.strip().replace(" / ", "/")  # as a notebook's progress table shows it
    spellings = [name, re.sub(r"(?i)^train[/_ ]", "", name)]  # W&B files TRL's metrics under train/
    for spelling in spellings:
        if match := exact.get(folded(spelling)):
            return match
    for pattern, match in patterns if len(name) < 300 else []:
        if found := next(filter(None, map(pattern.fullmatch, spellings)), None):
            return match._replace(name=re.sub(r"<\w+>", "{}", match.name).format(*found.groups()))
    return None


@cache
def _index() -> tuple[dict[str, _Match], list[tuple[re.Pattern[str], _Match]]]:
    exact: dict[str, _Match] = {}
    patterns = []
    for entry in entries():
        aliases = [(trainer, name) for trainer, names in entry.names.items() for name in names]
        for rank, (trainer, alias) in enumerate([(_OURS, entry.name), *aliases]):
            match = _Match(rank, entry, entry.name, -1 if alias[0] == "-" else 1, trainer)
            alias = alias.removeprefix("-")
            exact.setdefault(folded(alias), match)
            if "<" in alias or "*" in alias:
                expression = re.sub(r"<\w+>", "([^/]+)", re.escape(alias)).replace(r"\*", ".*")
                patterns.append((re.compile(expression, re.IGNORECASE), match))
    # A name that is only "some function" is the last resort.
    return exact, sorted(patterns, key=lambda pair: pair[1].entry.name.endswith("/<function>"))


def _shown(name: str) -> str:
    return f"`{name[1:]}` (negated)" if name[0] == "-" else f"`{name}`"
