"""The calls to vLLM's server, over HTTP."""

import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import urllib3

from rlcourse.errors import ServerFailed, first_line
from rlcourse.lm.threads import SharedThreads
from rlcourse.usercode.calls import Deadline

HEALTH_SECONDS = 1.0  # between two looks at a server that we are waiting for


class Client:
    """Any number of threads may `generate` at once, over at most `connections` sockets."""

    def __init__(self, url: str, *, timeout: float, connections: int = 1) -> None:
        self.url, self.timeout = url.rstrip("/"), timeout
        self.run = uuid.uuid4().hex[:8]  # tells our weights from those of any other run
        # An answer may take any time, so it has no limit: `check_health` is what notices a hang.
        # A request is repeated in case the server had just closed its idle connection.
        repeats = urllib3.Retry(2, allowed_methods=None, redirect=False)
        self.answers = urllib3.PoolManager(maxsize=connections, block=True, retries=repeats)
        once = {"Connection": "close"}  # so these calls never meet a closed one
        self.admin = urllib3.PoolManager(headers=once, maxsize=2, timeout=timeout, retries=False)

    def generate(self, ids: list[int], parameters: dict[str, Any]) -> dict[str, Any]:
        """The server's continuation of the ids, with the log-prob and version of each token."""
        body = {"token_ids": ids, "sampling_params": parameters}
        (choice,) = self._call(self.answers, "POST", "/inference/v1/generate", body)["choices"]
        if choice["finish_reason"] not in ("stop", "length"):
            raise self._failed(f'broke off an answer ("{choice["finish_reason"]}")')
        versions = []
        for span in choice["weight_versions"]:
            run, _, version = span["version"].partition("/")
            if run != self.run:
                raise self._failed("has another run's weights. A server can serve only one run")
            versions += [int(version)] * (span["end"] - span["start"])
        return {
            "ids": choice["token_ids"],
            "logp": [token["logprob"] for token in choice["logprobs"]["content"]],
            "versions": versions,
            "stopped": choice["finish_reason"] == "stop",
        }

    @contextmanager
    def changing_weights(self, version: int) -> Iterator[None]:
        """Hold the answers that are under way, and let them go on with the new version.

        Clearing the cache makes the server compute their keys and values again. Otherwise the
        later tokens would come from a mixture of two versions, and match the log-probs of neither.
        """
        self._admin("POST", "/pause?mode=keep&clear_cache=true")
        yield
        self._admin("POST", "/update_weight_version", {"new_version": f"{self.run}/{version}"})
        self._admin("POST", "/resume")

    def call_workers(self, method: str, **keywords: str) -> None:
        """Call a method of each of the server's workers."""
        self._admin("POST", "/collective_rpc", {"method": method, "kwargs": keywords})

    def abort(self) -> None:
        """Drop every answer that is under way."""
        self._admin("POST", "/abort_requests", {})

    def is_paused(self) -> bool:
        """The engine answers this between two of its steps, so it does not if it hangs."""
        return self._admin("GET", "/is_paused")["is_paused"]

    def check_health(self) -> None:
        """Raise `ServerFailed` unless the engine is at work."""
        if self.is_paused():
            raise self._failed("was paused by another program")

    def _admin(self, method: str, path: str, body: Any = None) -> Any:
        """If the engine dies during a call, no reply ever comes. Only /health then shows it."""
        with closing(SharedThreads(1)) as thread:
            reply = thread.submit(partial(self._call, self.admin, method, path, body))
        while not Deadline(HEALTH_SECONDS).is_met_by(reply):
            self._call(self.admin, "GET", "/health", None)
        return reply.result()

    def _call(self, pool: urllib3.PoolManager, method: str, path: str, body: Any) -> Any:
        try:
            reply = pool.request(method, self.url + path, json=body, redirect=False)
        except urllib3.exceptions.ReadTimeoutError as error:
            limit = f"sampler.timeout={self.timeout:g} seconds"
            raise self._failed(f"hangs: it has not answered for {limit}") from error
        except urllib3.exceptions.HTTPError as error:
            cause = error.__cause__ or error
            raise self._failed(f"cannot be reached ({first_line(cause)})") from error
        route = path.partition("?")[0]
        if reply.status == 404 or b"is not implemented" in reply.data[:1000]:
            raise self._failed(f"lacks what {route} needs. Start it with `rlcourse serve`")
        if reply.status == 503 and route == "/health":
            raise self._failed("has died: its engine is gone")
        if reply.status != 200:
            text = reply.data[:400].decode(errors="replace")
            raise self._failed(f"answered {route} with the status {reply.status}: {text!r}")
        try:
            return reply.json() if reply.data else None
        except ValueError as error:
            raise self._failed(f"answered {route} with what is not JSON") from error

    def _failed(self, what: str) -> ServerFailed:
        return ServerFailed(f"The vLLM server at {self.url} {what}.")
