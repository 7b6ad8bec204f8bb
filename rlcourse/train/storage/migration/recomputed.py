"""What an earlier release did not store, or stored otherwise, worked out from the run's config."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rlcourse.core import Functions
from rlcourse.errors import UserError
from rlcourse.train.config import Config
from rlcourse.train.config.loading import load_config
from rlcourse.train.storage.bases import with_run_models
from rlcourse.train.storage.fingerprints import file_hash, file_of, named_functions, replaced
from rlcourse.train.storage.migration import CALLS
from rlcourse.train.storage.ownership import is_run
from rlcourse.usercode.modules import load_function
from rlcourse.usercode.objects import PREFIX, code_hash

Hashes = dict[str, str]


def upgrade_fingerprints(
    stored: Hashes, today: Hashes, config: Config, functions: Functions
) -> tuple[Hashes, Hashes]:
    """The hashes to compare with the `stored` ones, and those to record if they agree.

    The releases c1a474d and 956141d hashed functions in another way, and stored no "scheme". Their
    hashes give way to today's once every one of them could be checked.
    """
    added_since = ("cispo_loss", "masked_importance_weights")
    table = [
        f"{name}@{code_hash(function)}"
        for name, function in replaced(functions).items()
        if name not in added_since
    ]
    as_then = today | {"functions": ", ".join(table) or "library"}
    for key, name in named_functions(config):
        if name.startswith(PREFIX):
            continue  # an object's name holds its hash
        file = file_of(name)
        if file.is_file():
            as_then[key] = file_hash(file, file.read_bytes().replace(b"\r\n", b"\n"))
        with suppress(UserError):
            as_then[key + CALLS] = code_hash(load_function(name, {}))
    return as_then, today if stored.keys() <= as_then.keys() else stored


def missing_verdict(checkpoint: Path, rule: Callable[[Config], bool]) -> bool:
    """A checkpoint once did not say if it had seen GSM8K's test set, so its run is judged."""
    run = checkpoint.resolve().parent.parent
    return is_run(run) and rule(with_run_models(load_config(run), run))
