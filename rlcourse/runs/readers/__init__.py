"""One reader a kind of log. Each returns no runs for content that is not its kind."""

from rlcourse.errors import UserError
from rlcourse.runs.readers.dicts import read_dicts
from rlcourse.runs.readers.json_logs import read_json
from rlcourse.runs.readers.key_values import read_rows, read_summaries
from rlcourse.runs.readers.source import Source
from rlcourse.runs.readers.tables import read_table
from rlcourse.runs.readers.tensorboard import read_events
from rlcourse.runs.readers.verl import read_verl
from rlcourse.runs.run import Run

# Strictest first: a verl console log also holds dicts, `key value` lines and a W&B summary.
_READERS = (read_events, read_json, read_verl, read_dicts, read_table, read_rows, read_summaries)


def read(source: Source) -> list[Run]:
    """The runs found by the first reader that finds any."""
    for reader in _READERS:
        if runs := reader(source):
            return runs
    if not source.data.strip():
        raise UserError(f"{source.name} is empty. If the run has just started, wait for a step.")
    raise UserError(
        f"{source.name}: no metrics found. Looked for verl's `step:1 - key:value` lines, TRL's "
        "`{'loss': ...}` dicts and trainer_state.json, JSON lines, a CSV table with a header and "
        "rows of numbers (W&B, Stable-Baselines3), a W&B run summary, TensorBoard events and "
        "`step 1 loss 0.5` lines. Give a log that includes its training steps."
    )
