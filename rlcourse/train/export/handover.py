"""What an exported script calls: a config's problems and rewards, in the other trainer's form."""

import json
import math
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import TrainerState

from rlcourse.errors import UserError
from rlcourse.lm.chat import Chat
from rlcourse.outputs import whole_file, write_whole
from rlcourse.tasks import Problem
from rlcourse.tasks.signatures import function_reward
from rlcourse.text import Messages, Text
from rlcourse.text.messages import as_messages, standard_tools
from rlcourse.train.config import RewardSource
from rlcourse.train.config.loading import load_config
from rlcourse.train.recipe_parts import RecipeParts
from rlcourse.train.worlds.data import config_task, fitting
from rlcourse.train.worlds.responders import load_environments

__all__ = ["Handover"]

WRITTEN = ("completion", "chosen", "rejected")


class Handover:
    """The problems and rewards of `task_settings(config)`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.config = config = load_config(settings)
        self.parts = RecipeParts(self.config.recipe)
        self.task = config_task(config)
        self.has_tools = any(problem.columns.get("tools") for problem in self.task.train)
        self.chat = Chat.load(
            config.model.path,
            use_template=config.data.chat_template,
            system_prompt=config.data.system_prompt,
            options=config.data.template_options,
        )
        self.chat.refuse_unknown_options()
        self.sources = config.reward_sources(self.task.rewards)

    def trl_dataset(self) -> Dataset:
        """The training problems: as conversations if the model has a chat template."""
        rows = [self._trl_row(problem) for problem in self._fitting(self.task.train)]
        # Messages differ in their keys, and a plain table would fill them all out with nulls.
        as_json = self.chat.templated and self.parts.supervised
        return Dataset.from_list(rows, on_mixed_types="use_json" if as_json else None)

    def trl_rewards(self) -> list[Any]:
        """Functions, and the paths of reward models."""
        return [source.model or self._reward(source) for source in self.sources]

    def trl_environment(self) -> Callable[[], Any]:
        """What makes an instance of the environment."""
        source = load_environments(self.config)
        assert source
        return source.factory

    def reward_weights(self) -> list[float]:
        """In the order of `trl_rewards`."""
        return [source.weight for source in self.sources]

    def write_verl_data(self, folder: Path) -> None:
        """train.parquet and test.parquet, with each row's columns in `extra_info`."""
        if not self.chat.templated:
            raise UserError("verl puts every prompt in a chat template, and this run uses none.")
        folder.mkdir(parents=True, exist_ok=True)
        for name, problems in {"train": self.task.train, "test": self.task.held_out}.items():
            rows = [self._verl_row(problem) for problem in self._fitting(problems)]
            with whole_file(folder / f"{name}.parquet") as file:
                Dataset.from_list(rows).to_parquet(file)

    def write_verl_files(self, folder: str | Path) -> None:
        """The data, and a reward.py that needs nothing but this Python beside verl's."""
        self.write_verl_data(Path(folder))
        client = Path(__file__).with_name("verl_reward.py").read_text(encoding="utf-8")
        write_whole(Path(folder, "reward.py"), client)
        write_whole(Path(folder, "python.txt"), sys.executable)

    def serve_verl(self) -> None:
        """Answer reward.py: a line of JSON in, a line with the score or the error out."""
        answers = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)  # whatever a reward prints must not pass for an answer
        for line in sys.stdin:
            text, row = json.loads(line)
            try:
                answer: dict[str, Any] = {"score": self.verl_score(text, json.loads(row))}
            except Exception:
                answer = {"error": traceback.format_exc()}
            print(json.dumps(answer), file=answers, flush=True)

    def verl_score(self, text: str, columns: dict[str, Any]) -> float:
        """The weighted sum of the rewards of one completion."""
        row: dict[str, Any] = {name: [value] for name, value in columns.items()}
        row["prompts"] = row["prompt"]
        row["completions"] = [as_messages(text, "assistant")]
        row["completion_ids"] = [self.chat.encode(text)]
        row["trainer_state"] = TrainerState()
        row["log_metric"] = row["log_extra"] = lambda *_: None
        scores = [(s.weight, self._reward(s)(**row)[0]) for s in self.sources if s.function]
        applying = [(weight, score) for weight, score in scores if score is not None]
        return float(sum(weight * score for weight, score in applying if not math.isnan(score)))

    def _fitting(self, problems: list[Problem]) -> list[Problem]:
        limit = self.config.data.max_prompt_tokens

        def excess(problem: Problem) -> str | None:
            length = len(self.chat.prompt_ids(problem.prompt, tools=problem.columns.get("tools")))
            return f"the prompt has {length} tokens, over {limit}" if length > limit else None

        return fitting(problems, excess, self.config.data.overlong)

    def _prompt(self, problem: Problem) -> Any:
        if not self.chat.templated:
            return self.chat.render(problem.prompt)
        return self.chat.with_system(self._adapted(problem.prompt, "user"))

    def _trl_row(self, problem: Problem) -> dict[str, Any]:
        row = {"prompt": self._prompt(problem)}
        tools = standard_tools(problem.columns.get("tools"))
        if tools and not self.parts.supervised:
            raise UserError(
                f"{problem.where} has tools of its own, which an RL export cannot show."
            )
        if not self.parts.supervised:
            columns = {name: v for name, v in problem.columns.items() if name not in WRITTEN}
            if not self.config.environment:
                row["plain_text"] = isinstance(problem.prompt, str)
            return columns | row
        for name in self.parts.written_columns:
            text = problem.columns[name]
            row[name] = self._adapted(text, "assistant") if self.chat.templated else text
        if self.has_tools:  # as JSON, so that a table does not give every tool the others' keys
            row["tools"] = json.dumps(tools) if tools else None
        return row

    def _adapted(self, text: Text, role: str) -> Messages:
        """Messages with their thinking and their calls where the chat template looks for them."""
        assert self.chat.template
        return [self.chat.template.adapt(message) for message in as_messages(text, role)]

    def _verl_row(self, problem: Problem) -> dict[str, Any]:
        row = self._trl_row(problem)
        rule = {"style": "rule", "ground_truth": str(row.get("answer", ""))}
        source = {"data_source": self.task.name, "prompt": row["prompt"]}
        as_text = {"as_json": json.dumps(row, default=str)}  # verl turns lists into arrays
        return source | {"reward_model": rule, "extra_info": row | as_text}

    def _reward(self, source: RewardSource) -> Callable[..., Any]:
        """The function, given plain text where the data had it, and only columns that it takes."""
        own = function_reward(source.function or "", source.weight, source.options)

        def reward(plain_text: Sequence[bool] = (), **columns: Any) -> Any:
            if self.chat.templated and self.chat.thinks and not self.config.environment:
                # The other trainer leaves the thinking in the content.
                turns = zip(columns["prompts"], columns["completion_ids"], strict=True)
                columns["completions"] = [
                    [self.chat.parse(self.chat.prompt_ids(prompt), ids)] for prompt, ids in turns
                ]
            if self.chat.templated and plain_text:
                for key in ("prompts", "completions"):
                    pairs = zip(columns[key], plain_text, strict=True)
                    columns[key] = [text[-1]["content"] if plain else text for text, plain in pairs]
            table = {name: column for name, column in columns.items() if isinstance(column, list)}
            scores = list(own(table, {n: x for n, x in columns.items() if n not in table}, None))
            if failures := [score for score in scores if isinstance(score, Exception)]:
                raise failures[0]  # the judge returns its errors, which TRL would take for numbers
            return scores

        reward.__name__ = own.name
        return reward
