"""Which weights have learned from GSM8K's test problems, and so may have no part in its score.

There is one rule, `learns_from_test_set`. Its verdict is stored with whatever a run makes: in a
model's config.json, and in a checkpoint's state.json.
"""

from pathlib import Path

from rlcourse.errors import UserError
from rlcourse.train.config import Config
from rlcourse.train.storage import checkpoints
from rlcourse.train.storage.migration.recomputed import missing_verdict
from rlcourse.train.worlds.data import SAW_TEST_SET, settings_by_source


def learns_from_test_set(config: Config) -> bool:
    """Whether a run trains on the test problems, or starts from or is taught by weights that did.

    The config's models must be folders or Hub ids, and no longer `stage:NAME` or runs.
    """
    sources = settings_by_source(config.data).values()
    if any("gsm8k-pairs" in (data.path, data.task) for data in sources):
        return True
    scorers = [source.model for source in [*config.reward.functions, config.eval.judge] if source]
    models = [config.model.path, config.model.critic, config.model.teacher, *scorers]
    if any(is_marked_model(path) for path in models if path):
        return True
    # A fork's own checkpoints remember, when the one that it began from has been pruned.
    own = checkpoints.saved(Path(config.out, "checkpoints")) if config.out else []
    if any(_stored_mark(checkpoint) for checkpoint in own):
        return True
    return config.init_from is not None and is_marked_checkpoint(Path(config.init_from))


def is_marked_checkpoint(path: Path) -> bool:
    """Whether a checkpoint has the mark."""
    mark = _stored_mark(path)
    return missing_verdict(path, learns_from_test_set) if mark is None else mark


def _stored_mark(checkpoint: Path) -> bool | None:
    try:
        return checkpoints.read_state(checkpoint).get(SAW_TEST_SET)
    except UserError:  # it is gone or damaged, which is reported if it is needed
        return None


def is_marked_model(path: str) -> bool:
    """Whether a model's folder or Hub id has the mark."""
    from rlcourse.lm.loading import load_architecture

    if Path(path).name == "adapter" and Path(path).with_name("config.json").is_file():
        path = str(Path(path).parent)  # the adapters are part of the model that they lie in
    try:
        return getattr(load_architecture(path), SAW_TEST_SET, False)
    except UserError:  # it is reported when the run loads the model
        return False
