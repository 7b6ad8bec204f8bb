"""A user's own problems: which column is what, and which rows are held out."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlcourse.errors import UserError, first_line
from rlcourse.tasks.chat_rows import check_chat_columns, without_padding
from rlcourse.tasks.files import (
    SUFFIXES,
    Row,
    column_key,
    numbered,
    read_hub,
    read_rows,
    split_file,
)
from rlcourse.tasks.spreadsheets import (
    FileFormat,
    decimal_mark_of,
    ends_in_total,
    with_decimal_points,
)
from rlcourse.tasks.task import Key, Problem, Task, distinct, split, without
from rlcourse.text import Text
from rlcourse.text.messages import standard_message
from rlcourse.usercode.objects import PREFIX, find_object, short_name

log = logging.getLogger(__name__)
PROMPT_COLUMNS = ("prompt", "question", "problem", "messages")


@dataclass(frozen=True)
class Columns:
    """The names of a file's columns. `needs` lists the roles that every row must fill."""

    prompt_column: str | None = None
    answer_column: str = "answer"
    completion_column: str = "completion"
    needs: tuple[str, ...] = ()
    needs_prompt: bool = True  # an environment can make the prompt
    prompt_template: str | None = None  # for `str.format`, in place of a prompt column

    @property
    def prompt_columns(self) -> tuple[str, ...]:
        """The names under which the prompt is looked for."""
        return (self.prompt_column,) if self.prompt_column else PROMPT_COLUMNS

    def problem(self, row: Row) -> Problem:
        """Read one row. Its columns keep their own names, and gain the names of their roles."""
        by_key = {column_key(key): value for key, value in row.values.items()}
        check_chat_columns(by_key, row.where)
        columns = row.values | by_key
        roles = {"answer": self.answer_column, "completion": self.completion_column}
        for role, name in roles.items():
            if column_key(name) in by_key:
                columns[role] = by_key[column_key(name)]
        if "answer" not in columns and isinstance(columns.get("reward_model"), dict):  # verl's
            columns["answer"] = columns["reward_model"].get("ground_truth")
        for role in {"completion", "chosen", "rejected"} & set(self.needs) & set(columns):
            columns[role] = _text(columns[role], row.where, role)
        prompt = self._prompt(by_key, columns, row)
        for role in self.needs:
            if role not in columns:
                raise _no_column(row, roles.get(role, role), role if role in roles else None)
            if columns[role] is None or not str(columns[role]).strip():
                raise UserError(f'{row.where}: the "{roles.get(role, role)}" is empty.')
        columns.pop("prompt", None)
        return Problem(prompt, columns, row.where)

    def _prompt(self, by_key: dict[str, Any], columns: dict[str, Any], row: Row) -> Text:
        """The prompt, which may have to be cut off the front of whole conversations."""
        if self.prompt_template is not None:
            return _text(_filled(self.prompt_template, columns, row), row.where, "prompt")
        name = next((key for key in map(column_key, self.prompt_columns) if key in by_key), None)
        paired = "chosen" in self.needs and {"chosen", "rejected"} <= set(columns)
        if paired and (name is None or _opens_with_user(columns["chosen"])):
            return _cut_shared_start(columns, row.where)
        if not (self.needs_prompt or self.prompt_column or by_key.get(name or "")):
            return ""
        if name is None:
            raise _no_column(row, self.prompt_columns[0], "prompt")
        prompt = _text(by_key[name], row.where, name)
        if isinstance(prompt, str) or len(prompt) == 1:
            return prompt
        own = [i for i, message in enumerate(prompt) if message["role"] == "assistant"]
        imitated = "completion" in self.needs
        # A conversation to imitate may also end with a tool's result or the user's thanks.
        if prompt[-1]["role"] == "assistant" or (own and imitated and "completion" not in columns):
            first = max(own[0], 1) if imitated else len(prompt) - 1
            prompt, columns["completion"] = prompt[:first], prompt[first:]
        return prompt


def own_task(
    path: str,
    columns: Columns,
    *,
    held_out: float = 0.1,
    test_path: str | None = None,
    subset: str | None = None,
    by_row: bool | None = None,
    file_format: FileFormat | None = None,
) -> Task:
    """A file, a folder of train and test files, or a Hub id.

    With no test data, `held_out` (a share below 1, or a count) of the prompts is held out. It is
    of the rows if `by_row`, and by default if no prompt would be left to train on.
    """
    file_format = file_format or FileFormat()
    splits = _read(path, columns, subset, file_format)
    if test_path:
        given = _read(test_path, columns, subset, file_format)
        splits["test"] = given.get("test", given["train"])
    train = [columns.problem(row) for row in splits["train"]]
    test = [columns.problem(row) for row in splits.get("test", splits.get("validation", []))]
    key = Problem.row_key if by_row else Problem.key
    kept, held = _set_apart(train, test, held_out, key)
    if by_row is None and not kept and len(distinct(train, Problem.row_key)) > len(distinct(train)):
        by_row = True
        kept, held = _set_apart(train, test, held_out, Problem.row_key)
    if test and len(kept) < len(train):
        clean = set(map(id, kept))
        first = next(problem.where for problem in train if id(problem) not in clean)
        message = "%d training rows are also held out, and are not trained on (first: %s)."
        log.warning(message, len(train) - len(kept), first)
    name = short_name(path) if path.startswith(PREFIX) else Path(path).name
    return Task(name, kept, held, by_row=bool(by_row))


def _set_apart(
    train: list[Problem], test: list[Problem], held_out: float, key: Key
) -> tuple[list[Problem], list[Problem]]:
    if test or not held_out:
        return without(train, test, key), test
    count = held_out if held_out >= 1 else max(round(held_out * len(distinct(train, key))), 1)
    return split(train, int(count), key)


def _read(
    path: str, columns: Columns, subset: str | None, file_format: FileFormat
) -> dict[str, list[Row]]:
    source = Path(path)
    names = ("train", "test", "validation")
    if path.startswith(PREFIX):
        splits = {name: numbered(rows, "the data") for name, rows in find_object(path).items()}
        if not splits.get("train"):
            raise UserError("The data has no rows to train on.")
        return {name: without_padding(rows) for name, rows in splits.items()}
    if source.is_file():
        return {"train": _read_file(source, columns, file_format)}
    if source.is_dir():
        files = {name: file for name in names if (file := split_file(source, name))}
        if "train" not in files:
            raise UserError(f"{path} has no train.jsonl, train.csv or train.parquet.")
        return {name: _read_file(file, columns, file_format) for name, file in files.items()}
    if source.suffix.lower() in SUFFIXES or len(source.parts) != 2 or path.startswith((".", "/")):
        raise UserError(f"There is no file or folder {path}.")
    return {name: without_padding(rows) for name, rows in read_hub(path, subset, names).items()}


def _read_file(path: Path, columns: Columns, file_format: FileFormat) -> list[Row]:
    known = [*columns.prompt_columns, "chosen"]
    rows = read_rows(path, known_columns=known, encoding=file_format.encoding)
    if path.suffix.lower() == ".parquet":
        return without_padding(rows)
    names = {column_key(name): name for name in rows[0].values}
    answer = names.get(column_key(columns.answer_column))
    if answer is None or not rows[0].separator:  # the rest is about answers from a spreadsheet
        return rows
    must_know = "answer" in columns.needs  # a reward of the user's may take the cells as written
    if (file_format.decimal_mark or decimal_mark_of(rows, answer, must_know=must_know)) == "comma":
        rows = with_decimal_points(rows, answer)
    prompts = [names[key] for key in map(column_key, columns.prompt_columns) if key in names]
    if prompts and file_format.total_row != "keep" and ends_in_total(rows, prompts[0], answer):
        if file_format.total_row == "drop":
            return rows[:-1]
        raise UserError(
            f'{rows[-1].where}: "{rows[-1].values[prompts[0]]}" looks like a total, and not a '
            "problem. Delete the row or set data.total_row=drop. If it is a problem, set "
            "data.total_row=keep."
        )
    return rows


def _text(value: Any, where: str, name: str) -> Text:
    """Plain text, or messages, which a CSV holds as JSON."""
    if isinstance(value, str) and value.lstrip().startswith("[{") and '"role"' in value:
        try:
            value = json.loads(value)
        except ValueError as error:
            raise UserError(f'{where}: the messages in "{name}" are not JSON ({error}).') from error
    if value is None or value == [] or not str(value).strip():
        raise UserError(f'{where}: the "{name}" is empty.')
    if isinstance(value, str | int | float):
        return str(value)
    expected = f'{where}: "{name}" must be text, or a list of {{"role", "content"}} messages.'
    if not isinstance(value, list):
        raise UserError(expected)
    for message in value:
        try:
            standard_message(message)
        except UserError as error:
            raise UserError(f"{expected} {error}") from error
    return value


def _filled(template: str, columns: dict[str, Any], row: Row) -> str:
    """The template with the row's values. An empty cell counts as missing, and not as "None"."""
    try:
        return template.format_map({name: x for name, x in columns.items() if x is not None})
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        raise UserError(
            f"{row.where}: data.prompt_template cannot be filled ({first_line(error)}). The "
            f"columns are: {', '.join(row.values)}. Double a brace that is meant as text."
        ) from error


def _opens_with_user(text: Text) -> bool:
    return isinstance(text, list) and text[0]["role"] != "assistant"


def _cut_shared_start(columns: dict[str, Any], where: str) -> Text:
    """TRL's implicit prompt: what `chosen` and `rejected` have in common."""
    chosen, rejected = columns["chosen"], columns["rejected"]
    if isinstance(chosen, str) and isinstance(rejected, str):
        same = [a == b for a, b in zip(chosen, rejected, strict=False)]
        shared = max(chosen.rfind(" ", 0, [*same, False].index(False)), 0)  # whole words
    else:
        same = [a == b for a, b in zip(chosen[:-1], rejected[:-1], strict=False)]
        shared = [*same, False].index(False)
        if not shared:
            raise UserError(f'{where}: "chosen" and "rejected" share no prompt, and none is given.')
    columns["chosen"], columns["rejected"] = chosen[shared:], rejected[shared:]
    return chosen[:shared]


def _no_column(row: Row, name: str, role: str | None) -> UserError:
    taken = {*PROMPT_COLUMNS, "answer", "data_source", "reward_model", "extra_info", "ability"}
    others = [key for key in row.values if column_key(key) not in taken]
    advice = f" Set data.{role}_column={others[0]}." if role and others else ""
    return UserError(f'{row.where}: no "{name}" column (found: {", ".join(row.values)}).{advice}')
