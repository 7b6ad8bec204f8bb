"""From a config to what answers the model between its turns: tools, a user, an environment."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from rlcourse.errors import UserError
from rlcourse.lm import Chat, PythonTool, Responder, SimulatedUser, Tools, calculator
from rlcourse.lm.environments import Environments
from rlcourse.lm.server.sampler import ROWS_AT_ONCE
from rlcourse.lm.tiny import tiny_tokenizer
from rlcourse.lm.tools import schema_of
from rlcourse.tasks.guessing import GuessingGame
from rlcourse.train.config import Config
from rlcourse.train.config.schema import PYTHON_TOOLS
from rlcourse.usercode.modules import load_function
from rlcourse.usercode.objects import short_name

log = logging.getLogger(__name__)
ENVIRONMENTS = {"guess": GuessingGame}


class Responders:
    """A config's tools and environment, and the chat in which the model is told of them."""

    def __init__(self, config: Config, columns: set[str]) -> None:
        self.config, self.columns = config, columns
        self.environments = load_environments(config)
        self.tools = [self._tool(name) for name in config.tools.functions]
        source = self.environments
        methods = source.methods(source.probe) if source else []
        self.tags = config.tools.format == "tags"
        if methods and self.tags:  # TRL shows tools by the template, so we do where it can
            template = self._chat(config.model.path, []).template
            self.tags = not (template and template.shows_tools)
        described = [] if self.tags else [*self.tools, *methods]
        self.chat = self._chat(config.model.path, described)
        self.chat.refuse_unknown_options()
        if described and (reason := self.chat.why_no_tools()):
            advice = " Set tools.format=tags." if config.tools.format == "chat" else ""
            raise UserError(f"{config.model.path}: {reason}{advice}")
        self._warn_of_monty()
        added = self.chat.tokenizer.added_tokens_decoder.values()
        self.reserved = tuple(token.content for token in added if token.special)
        self.in_episodes = bool(methods)  # an episode's own responder then runs all the tools
        if source:
            room = self.chat.context - config.longest_completion
            self.environments = replace(
                source,
                reserved=self.reserved,
                max_prompt_tokens=min(config.data.max_prompt_tokens, room),
                tools=self._with_methods,
            )

    @property
    def max_turns(self) -> int:
        return (self.config.environment or self.config.tools).max_turns

    def stateless(self) -> list[Responder]:
        """Those that serve all conversations."""
        settings = self.config.tools
        found: list[Responder] = []
        if self.tools and not self.in_episodes:
            found.append(self._responder(self.tools, settings.timeout))
        if settings.user:
            found.append(SimulatedUser(load_function(settings.user, {}), settings.timeout))
        return found

    def plain_chat(self, path: str) -> Chat:
        """Another model's chat under the same settings, with no tools."""
        return self._chat(path, [])

    def close(self) -> None:
        for name, tool in zip(self.config.tools.functions, self.tools, strict=True):
            if name in PYTHON_TOOLS:
                tool.close()

    def _tool(self, name: str) -> Any:
        settings = self.config.tools
        if name not in PYTHON_TOOLS:
            known: dict[str, Any] = dict.fromkeys(PYTHON_TOOLS) | {"calculator": calculator}
            return load_function(name, known)
        limits: Any = {"timeout": settings.timeout, "max_chars": settings.max_chars}
        return PythonTool(**settings.python.model_dump(), **limits, name=name)

    def _warn_of_monty(self) -> None:
        """The tiny model writes only arithmetic, which Monty gets right."""
        settings = self.config.tools
        if settings.python.sandbox != "monty" or not set(settings.functions) & set(PYTHON_TOOLS):
            return
        if len(self.chat.tokenizer) != len(tiny_tokenizer()):
            log.warning(
                "This config names the sandbox monty, which is not CPython and gets some ordinary "
                "programs wrong. Set tools.python.sandbox=bubblewrap, also when you resume."
            )

    def _with_methods(self, methods: list[Callable[..., Any]]) -> Tools:
        """With no limit of their own, methods run in their episode's thread, under its limit."""
        return self._responder([*self.tools, *methods], None)

    def _responder(self, tools: list[Any], timeout: float | None) -> Tools:
        most = self.config.tools.max_chars
        return Tools(tools, tags=self.tags, timeout=timeout, max_chars=most, reserved=self.reserved)

    def _chat(self, path: str, tools: list[Any]) -> Chat:
        data, options = self.config.data, dict(self.config.data.template_options)
        if tools:
            options["tools"] = [schema_of(tool, self.columns) for tool in tools]
        return Chat.load(
            path, use_template=data.chat_template, system_prompt=data.system_prompt, options=options
        )


def load_environments(config: Config) -> Environments | None:
    """The config's environment, if it has one."""
    if (settings := config.environment) is None:
        return None
    environments = Environments(
        partial(load_function(settings.factory, ENVIRONMENTS), **settings.options),
        name=f"The environment {short_name(settings.factory)}",
        has_data=config.data.is_given,
        timeout=settings.timeout,
        concurrency=settings.concurrency,
    )
    if config.sampler.is_server and settings.concurrency is None:
        # Episodes outlast a step, so none can have the main thread. TRL's form shares one other.
        at_once = config.sampler.batch_size or ROWS_AT_ONCE
        return replace(environments, concurrency=at_once if environments.is_gymnasium else 1)
    return environments
