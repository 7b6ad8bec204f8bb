"""What `sampler=vllm-server` means for the other settings: its defaults, and what it refuses."""

from collections.abc import Iterator
from ipaddress import ip_address

from urllib3.exceptions import LocationParseError
from urllib3.util import parse_url

from rlcourse.train.config.schema import Config
from rlcourse.train.config.trees import Tree
from rlcourse.train.recipe_parts import RecipeParts

MEMORY_SHARE = 0.9  # its GPUs have nothing else to hold
IMPORTANCE_CAP = 2.0  # as in verl, slime and SkyRL
SELF_CORRECTING = ("cispo",)  # objectives that already weight by the ratio to the sampler


def with_server_defaults(config: Config) -> Config:
    """Fill in what the user has left unsaid. Stale tokens must not go uncorrected by default."""
    sampler, recipe = config.sampler, config.recipe
    if not sampler.is_server:
        return config
    if "memory_share" not in sampler.model_fields_set:
        sampler = sampler.model_copy(update={"memory_share": MEMORY_SHARE})
    chosen = "importance_cap" in recipe.model_fields_set or recipe.importance_mask
    if sampler.lag and not chosen and recipe.objective not in SELF_CORRECTING:
        recipe = recipe.model_copy(update={"importance_cap": IMPORTANCE_CAP})
    return config.model_copy(update={"sampler": sampler, "recipe": recipe})


def forget_defaults(resolved: Tree) -> None:
    """A resolved config spells out its defaults, which would hide those of a server or a lag."""
    sampler, recipe = resolved.get("sampler", {}), resolved.get("recipe", {})
    is_server = sampler.get("name") == "vllm-server"
    if not (is_server and sampler.get("lag")) and recipe.get("importance_cap") is None:
        recipe.pop("importance_cap", None)
    if not is_server and sampler.get("memory_share") == 0.5:
        del sampler["memory_share"]


def server_conflicts(config: Config) -> Iterator[str]:
    """A message for each setting that does not go with the sampler."""
    sampler = config.sampler
    if not sampler.is_server:
        if sampler.url:
            yield "sampler.url needs sampler.name=vllm-server."
        return
    if config.is_gym or RecipeParts(config.recipe).supervised:
        yield "sampler=vllm-server is for RL on a language model. Set sampler=torch."
    if sampler.gpus and sampler.gpus % sampler.tensor_parallel:
        yield f"sampler.tensor_parallel must divide sampler.gpus, {sampler.gpus}."
    if sampler.url is None:
        return
    host = _host_of(sampler.url)
    if host is None:
        yield "sampler.url must have the form http://HOST:PORT, such as http://127.0.0.1:8000."
    elif not _is_loopback(host) and host != (sampler.allow_host or "").lower():
        yield (
            f"sampler.url is on {host}, which is not this machine's loopback address. Anyone who "
            "can reach a server there can replace its weights, since its routes have no password. "
            f"If you trust that network, set sampler.allow_host={host}."
        )


def _host_of(url: str) -> str | None:
    try:
        parts = parse_url(url)
    except LocationParseError:
        return None
    has_more = parts.auth or parts.query or parts.fragment or parts.path not in (None, "/")
    if parts.scheme != "http" or not (parts.host and parts.port) or has_more:
        return None
    return parts.host.strip("[]")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
