"""Whether two runs mean the same by a metric.

One run's reward may be 0 or 1, and another's ten times that. Both log `reward/mean`, and the
difference between the two says nothing about which has learned more.
"""

import re
from pathlib import Path
from typing import Any

from rlcourse.train.config import Config
from rlcourse.train.config.loading import load_config
from rlcourse.train.storage.fingerprints import EXAM, READS, shared_keys, stored_fingerprints
from rlcourse.train.storage.record import ACCESS_OPTIONS
from rlcourse.train.worlds.data import is_own_data, settings_by_source
from rlcourse.usercode.objects import short_name

_ONE_REWARD = re.compile(r"(?:eval/)?reward/by/(.+)")
_ALL_REWARDS = re.compile(r"reward/(mean|std|min|max|source/.+)|eval/(.+/)?reward|eval/return.*")
_ACCURACY = re.compile(r"eval/(.+/)?accuracy")


class Yardsticks:
    """What a run measures each of its metrics with."""

    def __init__(self, folder: Path) -> None:
        self.config = load_config(folder)
        self.hashes = stored_fingerprints(folder)

    def agrees_with(self, other: "Yardsticks", metric: str) -> bool:
        """Whether the settings, and the code and problems where both have a hash, are the same."""
        exams = {self.hashes.get(EXAM), other.hashes.get(EXAM)} - {None}
        if metric.startswith("eval/") and len(exams) > 1:
            return False
        (settings, code), (their_settings, their_code) = self._of(metric), other._of(metric)
        same_code = all(code[key] == their_code[key] for key in shared_keys(code, their_code))
        return settings == their_settings and same_code

    def _of(self, metric: str) -> tuple[list[Any], dict[str, str]]:
        config = self.config
        data = settings_by_source(config.data).values()
        sources = {f"reward.functions.{i}": s for i, s in enumerate(config.reward.functions)}
        settings: list[Any] = []
        by_environment = False
        if metric == "eval/judge":
            sources = {"eval.judge": config.eval.judge} if config.eval.judge else {}
        elif named := _ONE_REWARD.fullmatch(metric):
            name = named[1]
            sources = {k: s for k, s in sources.items() if short_name(s.function or name) == name}
            by_environment = name == "environment"
        elif _ALL_REWARDS.fullmatch(metric):
            settings = [source.weight for source in sources.values()] or _tasks(config)
            by_environment = True
        elif _ACCURACY.fullmatch(metric) and config.environment:
            settings, sources = [config.eval.pass_mark], {}
            by_environment = True
        elif _ACCURACY.fullmatch(metric) and sources and any(map(is_own_data, data)):
            # With a user's own data and rewards, the first reward says what is correct.
            first = config.reward.functions[0]
            if (first.function, first.options, config.eval.pass_mark) == ("correct", {}, 1):
                return [], {}
            settings, sources = [config.eval.pass_mark], {"reward.functions.0": first}
        else:
            return [], {}

        functions = []
        for key, source in sources.items():
            ignored = ACCESS_OPTIONS["judge"] if source.function == "judge" else ()
            options = {name: x for name, x in source.options.items() if name not in ignored}
            stage = config.stages.get(str(source.model).removeprefix("stage:"))
            model = self.hashes.get(f"{key}.model", source.model)
            settings.append((short_name(source.function or ""), options, model, stage))
            functions.append(f"{key}.function")
        if by_environment and config.environment:
            settings.append((short_name(config.environment.factory), config.environment.options))
            functions.append("environment.factory")
        if by_environment and config.is_gym:
            functions.append("data.path")
        return settings, self._code(functions)

    def _code(self, keys: list[str]) -> dict[str, str]:
        """The hashes of these functions. Those of their files are left out, which hold more."""
        found = {}
        for place, key in enumerate(keys):
            for label, value in self.hashes.items():
                if label.startswith(key + READS):
                    found[f"{place}{label.removeprefix(key)}"] = value
        return found


def _tasks(config: Config) -> list[Any]:
    """With no reward in the config, a built-in task or a Gymnasium environment gives its own."""
    if config.is_gym:
        return [config.data.path, config.data.options]
    sources = settings_by_source(config.data).values()
    return [(data.task or data.path, data.options) for data in sources if not is_own_data(data)]
