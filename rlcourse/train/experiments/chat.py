"""Talking to a trained model, with its run's system prompt and tools."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlcourse.errors import UserError
from rlcourse.tasks import Problem, Task
from rlcourse.text import Messages
from rlcourse.train.config.loading import load_config
from rlcourse.train.experiments.evaluation import as_model, config_for, open_worker
from rlcourse.train.hardware.processes import Processes
from rlcourse.train.storage.trained import find_trained


@contextmanager
def open_chat(
    model: str | Path, *overrides: str, temperature: float = 0.0
) -> Iterator[Callable[[str], str]]:
    """A function from a line to the model's reply. A model with a chat template remembers."""
    trained = find_trained(model)
    history = Messages()
    run = config_for(model, trained, None, overrides, {} if trained else {"data": "chat"})
    alone: dict[str, Any] = {
        "reward": [],
        "eval.judge": None,
        "tools.user": None,
        "environment": None,
        "data": "chat",
        "sampler": {"name": "torch", "url": None},
    }
    with as_model(model, trained) as weights:
        config = load_config(run, model=weights, **alone)
        with open_worker(config, Task("chat", [], [], {}, {}), Processes(config)) as worker:

            def reply(line: str) -> str:
                earlier = history if worker.chat.templated else []
                problem = Problem([*earlier, {"role": "user", "content": line}])
                if excess := worker.prompt_excess(problem):
                    history.clear()
                    raise UserError(f"The talk starts afresh, as {excess}.")
                (row,) = worker.rollout([problem], temperature=temperature)
                history[:] = [*problem.prompt, *row.messages]  # type: ignore[list-item]
                text = worker.chat.decode(row.ids)
                return f"{text} […]" if row.truncated else text

            yield reply
