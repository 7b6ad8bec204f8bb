"""Starting vLLM's server as a process that cannot outlive ours."""

import importlib.util
import os
import re
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch

from rlcourse.errors import UserError
from rlcourse.lm.loading import load_architecture
from rlcourse.lm.multimodal import is_multimodal
from rlcourse.lm.pretrained import adapter_base
from rlcourse.lm.vllm import CPU_CACHE_BYTES

LOOPBACK = "127.0.0.1"
ENTRY = "vllm.entrypoints.launchers.api_server.entry"  # `vllm serve` crashes on the CPU build
EXTENSION = "rlcourse.lm.server.transfer.AdapterLoader"
# What a launcher tells the trainer's processes. vLLM's would take it to be about them.
LAUNCHERS_VARIABLES = ("RANK", "LOCAL_", "WORLD_SIZE", "MASTER_", "GROUP_", "ROLE_", "TORCHELASTIC")


@dataclass(frozen=True)
class ServerOptions:
    """What a server runs, and where. With no `gpus` it runs on the CPU."""

    model: str
    dtype: torch.dtype
    max_length: int
    gpus: tuple[str, ...] = ()  # as CUDA_VISIBLE_DEVICES names them
    tensor_parallel: int = 1
    memory_share: float = 0.9

    def command(self, host: str, port: int) -> list[str]:
        """The command line that starts it."""
        path = adapter_base(self.model) or self.model
        values = {
            "model": path,
            "host": host,
            "port": port,
            "dtype": str(self.dtype).removeprefix("torch."),
            "max-model-len": self.max_length,
            "tensor-parallel-size": self.tensor_parallel,
            "generation-config": "vllm",  # the model's own top_k and penalties must not leak in
            "logprobs-mode": "processed_logprobs",  # after the temperature
            "worker-extension-cls": EXTENSION,
            "allowed-origins": "[]",  # no web page may read its replies
        }
        flags = ["enable-scale-out", "disable-uvicorn-access-log", "disable-log-stats"]
        if is_multimodal(load_architecture(path)):
            flags.append("language-model-only")
        if self.gpus:
            values["data-parallel-size"] = len(self.gpus) // self.tensor_parallel
            values["gpu-memory-utilization"] = self.memory_share
        else:
            values["kv-cache-memory-bytes"] = CPU_CACHE_BYTES
            values["gpu-memory-utilization"] = 0.01  # only checked against the free RAM
            # On a CPU, chunked prefill fails for requests that have a seed.
            flags += ["enforce-eager", "no-enable-chunked-prefill"]
        arguments = [f"--{name}={value}" for name, value in values.items()]
        return [sys.executable, "-P", "-m", ENTRY, *arguments, *(f"--{flag}" for flag in flags)]

    def environment(self) -> dict[str, str]:
        """Our own variables, with those that the server needs."""
        variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(LAUNCHERS_VARIABLES)
        }
        variables.setdefault("VLLM_NO_USAGE_STATS", "1")
        variables["VLLM_SERVER_DEV_MODE"] = "1"  # opens the routes that pause and reload
        variables["VLLM_HOST_IP"] = LOOPBACK  # for the sockets between its own processes
        variables["GLOO_SOCKET_IFNAME"] = "lo"
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(self.gpus)
        if not self.gpus:  # or the engine gets a worker process, and both spin on the cores
            variables["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
        return variables


class ServerProcess:
    """A server of our own. It writes to `log`, or else to our terminal."""

    def __init__(
        self, options: ServerOptions, log: Path | None, host: str = LOOPBACK, port: int = 0
    ) -> None:
        if importlib.util.find_spec("vllm") is None:
            raise UserError(
                'sampler=vllm-server needs vLLM and two GPUs: pip install ".[scale]" in the '
                "rlcourse folder. Or set sampler=torch."
            )
        port = port or _free_port()
        command = options.command(host, port)
        self.url, self.log = f"http://{host}:{port}", log
        self.scratch = Path(tempfile.mkdtemp(prefix="rlcourse-server-"))  # for weights in transit
        self.output = log.open("ab") if log else None
        self.earlier_bytes = self.output.tell() if self.output else 0  # from before a resume
        self.keeper = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("keeper.py"), self.scratch, *command],
            env=options.environment(),
            stdin=subprocess.PIPE,
            stdout=self.output,
            stderr=self.output,
            start_new_session=True,  # Ctrl-C must leave it time to finish the trainer's last step
        )

    @property
    def has_ended(self) -> bool:
        return self.keeper.poll() is not None

    def last_error(self) -> str:
        """A sentence with the first exception in its log, which is the cause of any others."""
        if self.log is None:
            return ""
        printed = self.log.read_bytes()[self.earlier_bytes :].decode(errors="replace")
        for line in printed.splitlines():
            error = re.search(r"\w*Error: .*", line)
            if error and "WARNING" not in line:
                return f'Its log, {self.log}, says "{error[0][:400]}".'
        return f"Its log is {self.log}."

    def close(self) -> None:
        """End it, and wait until it is gone."""
        self.keeper.terminate()
        self.keeper.communicate()
        if self.output:
            self.output.close()


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]
