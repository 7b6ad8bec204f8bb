"""Logs inside documents: a notebook's outputs, and HTML and Markdown tables, which pandas reads."""

import io
import json
import re
from contextlib import suppress

import pandas as pd

from rlcourse.errors import UserError
from rlcourse.runs.readers.refusals import measure_something
from rlcourse.runs.readers.source import Source
from rlcourse.runs.readers.tables import read_table
from rlcourse.runs.run import Run

_NOTEBOOK = re.compile(rb'\s*+\{\s*+"(?:cells|nbformat|nbformat_minor|metadata)"')
_HTML = re.compile(rb"(?i)\s*+<(?:!doctype html|html|meta|div|table)")
_MARKDOWN = re.compile(r"(?m)^([^\n]*+)\n[ |]*+:?-++:? *+\|[-:| ]*+\n((?:[^\n|]*+\|[^\n]*+\n)++)")


def is_notebook(source: Source) -> bool:
    """Whether it is a Jupyter or Colab notebook."""
    return bool(_NOTEBOOK.match(source.data)) and b'"cells"' in source.data


def notebook_outputs(source: Source) -> list[Source]:
    """Each cell's HTML outputs, and what it printed."""
    texts = []
    try:
        for cell in json.loads(source.data)["cells"]:
            outputs = cell.get("outputs", [])
            texts += ["".join(output.get("data", {}).get("text/html", "")) for output in outputs]
            texts.append("".join("".join(output.get("text", "")) for output in outputs))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"{source.name} is a damaged notebook ({error}). Save it again.") from None
    return [_part(source, text) for text in texts if text]


def read_html(source: Source) -> list[Run]:
    """The tables of a page, such as the one that a Hugging Face trainer shows in a notebook."""
    tables = []
    if _HTML.match(source.data):
        with suppress(ValueError, SyntaxError):  # it has no table
            tables = pd.read_html(
                source.lines(), flavor="lxml", thousands=None, na_values=[], keep_default_na=False
            )
    return _read_all(source, tables)


def read_markdown(source: Source) -> list[Run]:
    """Tables as GitHub shows them. The bars at their edges are optional."""
    if not re.search(rb"-:? ?\| ?:?-", source.data[: 1 << 20]):
        return []
    tables = []
    for header, rows in _MARKDOWN.findall(source.lines().read() + "\n"):
        lines = re.sub("[*`]", "", f"{header}\n{rows}").splitlines()
        edge = "|" if header.lstrip().startswith("|") else ""
        text = "\n".join(line.strip().removeprefix(edge).removesuffix(edge) for line in lines)
        with suppress(ValueError):  # a row is longer than the header
            tables.append(pd.read_csv(io.StringIO(text), sep="|", dtype=str, na_filter=False))
    return _read_all(source, tables)


def _read_all(source: Source, tables: list[pd.DataFrame]) -> list[Run]:
    """The tables that measure something, or else a long one that is much of the document."""
    tables = [
        t.rename(columns=lambda c: str(c).strip()).map(lambda x: str(x).strip()) for t in tables
    ]
    whole = len(tables) == 1 and len(tables[0]) >= 5 and 200 * tables[0].size > len(source.data)
    texts = [t.to_csv(index=False) for t in tables if whole or measure_something(t.columns)]
    return [run for text in texts for run in read_table(_part(source, text))]


def _part(source: Source, text: str) -> Source:
    return Source(source.name, text.encode(errors="replace"), source.warnings)
