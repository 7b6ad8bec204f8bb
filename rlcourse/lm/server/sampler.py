"""A `Sampler` whose engine is a vLLM server, on GPUs of its own."""

import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch

from rlcourse.errors import ServerFailed
from rlcourse.lm.chat import Chat
from rlcourse.lm.sampler import Sample
from rlcourse.lm.server.client import HEALTH_SECONDS, Client
from rlcourse.lm.server.process import ServerOptions, ServerProcess
from rlcourse.lm.server.transfer import WeightFiles
from rlcourse.lm.threads import SharedThreads
from rlcourse.lm.vllm import ending_of, refuse_tied_adapted_head, sampling_parameters
from rlcourse.usercode.calls import Deadline

T = TypeVar("T")
ROWS_AT_ONCE = 512  # each holds a socket, and many systems allow a process 1,024 open files
START_SECONDS = 1800  # a large model is read and compiled first


class VllmServerSampler:
    """Each node's first process starts a server for that node, unless `url` names one for all.

    The process of rank `leader` gives that server its weights. `gather` pools a list from each
    process, so all processes must make every call but `generate`. `folder` is the run's.
    """

    def __init__(
        self,
        chat: Chat,
        options: ServerOptions,
        folder: Path,
        *,
        url: str | None = None,
        timeout: float = 600.0,
        batch_size: int | None = None,
        rank: int = 0,
        leader: int = 0,
        gather: Callable[[list[Any]], list[Any]] = list,
    ) -> None:
        self.chat, self.options, self.folder, self.url = chat, options, folder, url
        self.timeout, self.rows_at_once = timeout, batch_size or ROWS_AT_ONCE
        self.rank, self.leader, self.gather = rank, leader, gather
        self.threads = SharedThreads(self.rows_at_once)
        self.version = -1  # of the server's weights: the number of steps that they have trained
        self.process: ServerProcess | None = None
        self.client: Client | None = None
        self.files = WeightFiles(None)
        self.failed = self.closed = False

    @property
    def leads(self) -> bool:
        return self.rank == self.leader

    def sync(self, policy: Any) -> None:
        """Give the server the policy's weights, in the middle of any answers that it is writing."""
        if self.client is None:
            refuse_tied_adapted_head(policy.model, self.options.model)
            self._connect()
        self.version += 1
        self.together(partial(self._send, policy))

    def sleep(self) -> None:
        """The server has memory of its own, and never sleeps."""

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self.threads.close()
        if self.process:
            self.process.close()
        elif self.leads and self.client:
            shutil.rmtree(self.folder / "server-weights", ignore_errors=True)
            if not self.failed:
                with suppress(ServerFailed):
                    self.client.abort()

    def sample(
        self,
        prompts: Sequence[Sequence[int]],
        max_tokens: Sequence[int],
        *,
        temperature: float,
        stop: Sequence[str] = (),
    ) -> list[Sample]:
        # Seeds come from torch's generator, which differs by run, step and process.
        seeds = torch.randint(2**62, (len(prompts),)).tolist()
        answers = [
            self.threads.submit(partial(self.generate, prompt, limit, temperature, stop, seed))
            for prompt, limit, seed in zip(prompts, max_tokens, seeds, strict=True)
        ]
        self.wait_for(answers)
        return [answer.result()[0] for answer in answers]

    def generate(
        self, prompt: Sequence[int], limit: int, temperature: float, stop: Sequence[str], seed: int
    ) -> tuple[Sample, list[int]]:
        """One sample, and the version that wrote each of its tokens. Any thread may call this."""
        if self.client is None or self.closed:
            raise RuntimeError("The sampler has no weights: call sync(policy) first.")
        parameters = sampling_parameters(self.chat, limit, temperature, stop, seed)
        answer = self.client.generate(list(prompt), parameters)
        ending = ending_of(self.chat, answer["ids"], stopped=answer["stopped"])
        return Sample(answer["ids"], answer["logp"], ending), answer["versions"]

    def wait_for(self, futures: Sequence[Future[Any]], others: Sequence[Future[Any]] = ()) -> None:
        """Wait for work that needs the server. Stop if the server fails, or any of it does.

        A failure among `others` also ends the wait, since they may hold what these are waiting for.
        """

        def watch() -> None:
            assert self.client
            while True:
                unfinished = wait(futures, HEALTH_SECONDS, FIRST_EXCEPTION).not_done
                for future in [*futures, *others]:
                    if future.done():
                        future.result()
                if not unfinished:
                    return
                self.client.check_health()

        self.together(watch)

    def together(self, call: Callable[[], T]) -> T:
        """Make a call on each process. If any finds its server failed, all raise that error."""
        result: Any = None
        failures = []
        try:
            result = call()
        except ServerFailed as error:
            failures.append(f"{error} {self.process.last_error()}" if self.process else str(error))
        if failures := self.gather(failures):
            self.failed = True
            raise ServerFailed(failures[0])
        return result

    def _connect(self) -> None:
        address = self.together(self._start) if self.url is None else self.url
        client = Client(address, timeout=self.timeout, connections=self.rows_at_once)
        url, run = self.gather([(client.url, client.run)])[self.leader]
        client.url, client.run = url, run
        if self.url:  # a run that was killed may have left its answers there
            self.together(lambda: client.abort() if self.leads else None)
        if self.leads:
            # Another machine's server cannot read our scratch folder, but may read the run's.
            shared = self.folder.resolve() / "server-weights"
            self.files = WeightFiles(self.process.scratch if self.process else shared)
        self.client = client

    def _start(self) -> str:
        """The address of a new server, once it answers. Only a leader starts one."""
        if not self.leads:
            return ""
        name = f"server-{self.rank}.log" if self.rank else "server.log"
        self.process = ServerProcess(self.options, self.folder / name)
        client, deadline = Client(self.process.url, timeout=self.timeout), Deadline(START_SECONDS)
        while not self.process.has_ended and deadline.left():
            with suppress(ServerFailed):
                client.check_health()
                return client.url
            time.sleep(0.2)
        raise ServerFailed("The vLLM server did not start.")

    def _send(self, policy: Any) -> None:
        assert self.client
        self.files.write(policy)  # the server goes on writing answers meanwhile
        if self.leads:
            with self.client.changing_weights(self.version):
                self.files.load_into(self.client)
