"""`rlcourse serve`: a config's vLLM server on its own, which runs find by `sampler.url`."""

from contextlib import closing, suppress

import torch
from urllib3.util import parse_url

from rlcourse.errors import UserError
from rlcourse.lm import Chat
from rlcourse.lm.server.process import ServerProcess
from rlcourse.train.config.loading import Source, load_config
from rlcourse.train.hardware.split import server_gpus
from rlcourse.train.worlds.samplers import server_options


def serve(source: Source, *overrides: str) -> None:
    """Serve on the visible GPUs, or on the first `sampler.gpus` of them, until Ctrl-C."""
    config = load_config(source, "sampler=vllm-server", *overrides)
    settings = config.sampler
    if settings.url is None:
        raise UserError("Say where to listen, as in sampler.url=http://127.0.0.1:8000.")
    if config.model.path == "tiny" or config.model.path.startswith("stage:"):
        raise UserError(f"{config.model.path} exists only within a run. Set model=FOLDER.")
    on_gpus = torch.cuda.is_available() and config.device != "cpu"
    gpus: tuple[str, ...] = ()
    if on_gpus:
        count = settings.gpus or torch.cuda.device_count()
        gpus = server_gpus(settings.model_copy(update={"gpus": count}), trainers=0)
    device = torch.device("cuda" if on_gpus else "cpu")
    options = server_options(config, Chat.load(config.model.path), device, gpus)
    address = parse_url(settings.url)
    assert address.host and address.port
    server = ServerProcess(options, None, address.host.strip("[]"), address.port)
    with closing(server), suppress(KeyboardInterrupt):
        server.keeper.wait()
        raise UserError("The vLLM server has ended. Its own messages, above, say why.")
