"""What each metric means, and what each trainer calls it.

The TOML files here are the one source for renaming, tooltips, `rlcourse explain` and the docs.
"""

import math
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, NamedTuple

TOPICS = {
    "rewards": "Rewards, lengths and advantages",
    "updates": "Losses, policy, critic and optimiser",
    "evaluation": "Evaluation",
    "speed": "Time and hardware",
}
_SHARE = re.compile(
    r"eval/(.+/)?(accuracy(_strict|_prefilled)?|pair_accuracy|truncated)|pairs/accuracy"
    r"|groups/with(out)?_signal|length/truncated"
    r"|(policy|value|epoch/\d+)/(clipped|dual_clipped|capped)"
)


def limits(metric: str) -> tuple[float, float]:
    """The least and the most that a metric can be: 0 and 1 for a share, such as an accuracy."""
    return (0.0, 1.0) if _SHARE.fullmatch(metric) else (-math.inf, math.inf)


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__name__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))


TRAINERS = _read("trainers")
_AMBIGUOUS = TRAINERS.pop("ambiguous")


@dataclass(frozen=True, eq=False)
class Entry:
    """One metric, under the course's name."""

    name: str
    topic: str
    means: str
    healthy: str
    misread: str
    names: dict[str, list[str]]  # by trainer, best first

    def all_names(self) -> list[str]:
        """The course's name and then the trainers'. A minus sign marks one that is negated."""
        return [self.name, *(name for names in self.names.values() for name in names)]

    def facts(self) -> dict[str, str]:
        """The entry as labelled sentences."""
        called = "; ".join(
            f"{trainer}: {', '.join(map(_shown, names))}" for trainer, names in self.names.items()
        )
        facts = {"Means": self.means, "When healthy": self.healthy, "Misread": self.misread}
        if called:
            facts["Also called"] = called
        return facts


class _Match(NamedTuple):
    rank: int  # where two columns mean the same, the lower takes the course's name
    entry: Entry
    name: str
    sign: int


@cache
def entries() -> tuple[Entry, ...]:
    """The whole glossary, in reading order."""
    return tuple(
        Entry(name, topic, entry["means"], entry["healthy"], entry["misread"], _also_called(name))
        for topic in TOPICS
        for name, entry in _read(topic).items()
    )


def _also_called(name: str) -> dict[str, list[str]]:
    tables = {trainer: facts.get("names", {}) for trainer, facts in TRAINERS.items()}
    return {trainer: table[name] for trainer, table in tables.items() if name in table}


def folded(name: str) -> str:
    """A name without the differences that retyping makes: letter case and separators."""
    return re.sub(r"[\s_/\-]+", "/", name.strip().lower())


def lookup(name: str) -> Entry | None:
    """The entry for a metric, by the course's name or any trainer's."""
    match = _match(name)
    return match.entry if match else None


def translate(columns: list[str], given: Mapping[str, str]) -> dict[str, tuple[str, int]]:
    """For each column, the name to show it under -> (the column, its sign).

    `given` maps names of the course to columns, and overrules the glossary.
    """
    matches = _matches(columns)
    owners = dict(given)
    renamed = {column: (name, 1) for name, column in owners.items()}
    for column in sorted(matches, key=lambda c: (c != matches[c].name, matches[c].rank)):
        _, _, name, sign = matches[column]
        if name != "step" and name not in owners and column not in renamed:  # "step" is the index
            owners[name] = column
            renamed[column] = name, sign
    for column in columns:
        renamed.setdefault(column, (f"{column} (as logged)" if column in owners else column, 1))
    return {renamed[column][0]: (column, renamed[column][1]) for column in columns}


def unrecognised(columns: list[str]) -> list[str]:
    """The columns that mean nothing to the glossary, or only "some function"."""
    matches = _matches(columns)
    return [c for c in columns if c not in matches or matches[c].entry.name == "eval/<function>"]


def other_meaning(column: str, trainer: str) -> str | None:
    """What else a column may be than the glossary takes it for, in a log of this trainer."""
    for name, facts in _AMBIGUOUS.items():
        if _unprefixed(name) == _unprefixed(column) and trainer not in facts["known_in"]:
            return facts["or"]
    return None


def trainer_of(columns: Iterable[str]) -> str:
    """The trainer that alone logs one of these names, or "unknown"."""
    names = {_unprefixed(column) for column in columns}
    for trainer, facts in TRAINERS.items():
        signs = [_unprefixed(sign) for sign in facts["signs"]]
        if any(fnmatchcase(name, sign) for sign in signs for name in names):
            return trainer
    return "unknown"


def _unprefixed(name: str) -> str:
    return folded(name).removeprefix("train/")


def _matches(columns: list[str]) -> dict[str, _Match]:
    own_logs = TRAINERS.get(trainer_of(columns), {}).get("own_logs", {})
    own = {_unprefixed(alias): _match(name) for name, some in own_logs.items() for alias in some}
    matches = {column: own.get(_unprefixed(column)) or _match(column) for column in columns}
    return {column: match for column, match in matches.items() if match}


@lru_cache(maxsize=4096)
def _match(name: str) -> _Match | None:
    exact, patterns = _index()
    name = name.strip().replace(" / ", "/")  # as a notebook's progress table shows it
    spellings = [name, re.sub(r"(?i)^train[/_ ]", "", name)]  # W&B files TRL's metrics under train/
    for spelling in spellings:
        if match := exact.get(folded(spelling)):
            return match
    if len(name) < 300:
        for pattern, match in patterns:
            if found := next(filter(None, map(pattern.fullmatch, spellings)), None):
                template = re.sub(r"<\w+>", "{}", match.name)
                return match._replace(name=template.format(*found.groups()))
    return None


@cache
def _index() -> tuple[dict[str, _Match], list[tuple[re.Pattern[str], _Match]]]:
    exact: dict[str, _Match] = {}
    patterns = []
    for entry in entries():
        for rank, alias in enumerate(entry.all_names()):
            match = _Match(rank, entry, entry.name, -1 if alias[0] == "-" else 1)
            alias = alias.removeprefix("-")
            exact.setdefault(folded(alias), match)
            if "<" in alias or "*" in alias:
                expression = re.sub(r"<\w+>", "([^/]+)", re.escape(alias)).replace(r"\*", ".*")
                patterns.append((re.compile(expression, re.IGNORECASE), match))
    # A name that is only "some function" is the last resort.
    return exact, sorted(patterns, key=lambda pair: pair[1].entry.name.endswith("/<function>"))


def _shown(name: str) -> str:
    return f"`{name[1:]}` (negated)" if name[0] == "-" else f"`{name}`"
