"""Spider (Yu et al. 2018): questions about databases, with the SQL that answers them."""

import hashlib
import logging
import re
from collections.abc import Sequence
from typing import Any

from rlcourse.errors import UserError, did_you_mean
from rlcourse.tasks.files import Row
from rlcourse.tasks.sql.reward import why_it_cannot_tell
from rlcourse.tasks.sql.spider_files import Tables, read_spider
from rlcourse.tasks.task import Problem, Task, distinct, without
from rlcourse.text import Messages

log = logging.getLogger(__name__)

INSTRUCTION = "Answer each question with one SQLite query."
# Worked examples of our own: a table, its columns, a question and its query.
EXAMPLES = [
    (
        "books",
        ["id", "title", "author", "year", "pages"],
        "Which books have more than 300 pages? Give their titles.",
        "SELECT title FROM books WHERE pages > 300;",
    ),
    (
        "trees",
        ["id", "species", "height", "park"],
        "How many trees are there in each park?",
        "SELECT park, count(*) FROM trees GROUP BY park;",
    ),
    (
        "lakes",
        ["id", "name", "depth", "area"],
        "What is the name of the deepest lake?",
        "SELECT name FROM lakes ORDER BY depth DESC LIMIT 1;",
    ),
    (
        "bakers",
        ["id", "name", "town", "age"],
        "List the names and towns of all bakers, from the youngest to the oldest.",
        "SELECT name, town FROM bakers ORDER BY age ASC;",
    ),
    (
        "boats",
        ["id", "name", "harbour", "length"],
        "Which harbour has the most boats?",
        "SELECT harbour FROM boats GROUP BY harbour ORDER BY count(*) DESC LIMIT 1;",
    ),
    (
        "parcels",
        ["id", "sender", "weight", "city"],
        "What are the average and the largest weight of the parcels for Oslo?",
        "SELECT avg(weight), max(weight) FROM parcels WHERE city = 'Oslo';",
    ),
    (
        "recipes",
        ["id", "dish", "cuisine", "minutes"],
        "How many different cuisines are there?",
        "SELECT count(DISTINCT cuisine) FROM recipes;",
    ),
    (
        "choirs",
        ["id", "name", "county", "singers"],
        "Show the counties that have at least two choirs.",
        "SELECT county FROM choirs GROUP BY county HAVING count(*) >= 2;",
    ),
]
# A question is of the first kind whose pattern is in its reference query.
KINDS = {
    "group": r"\bGROUP\s+BY\b",
    "sort": r"\bORDER\s+BY\b",
    "filter": r"\bWHERE\b",
    "aggregate": r"\b(count|sum|avg|min|max)\s*\(",
    "list": r"",
}
TUNING_DATABASES = 20


def spider(
    path: str | None = None, examples: int = 2, kind: str | None = None, tuning: bool = False
) -> Task:
    """Spider's questions about one table. Those about its development databases are held out.

    The prompt begins with some worked `examples`. With a `kind`, only questions of that kind are
    trained on. With `tuning`, some training databases are held out in place of the development
    ones, so that settings can be chosen without a look at the final test.
    """
    if not 0 <= examples <= len(EXAMPLES):
        raise UserError(f"Spider's prompt can have 0 to {len(EXAMPLES)} examples, not {examples}.")
    if kind is not None and kind not in KINDS:
        raise UserError(f'There is no kind of question "{kind}". {did_you_mean(kind, KINDS)}')
    tables, train, held_out = read_spider(path)
    if tuning:
        set_aside = sorted({row.values["db_id"] for row in train}, key=_shuffled)[:TUNING_DATABASES]
        held_out = [row for row in train if row.values["db_id"] in set_aside]
        train = [row for row in train if row.values["db_id"] not in set_aside]

    kept_held_out = _problems(held_out, tables, examples)
    kept_held_out.sort(key=lambda problem: _shuffled(problem.where))  # a few then cover them all
    kept_train = without(_problems(train, tables, examples), kept_held_out)
    if kind is not None:
        kept_train = [problem for problem in kept_train if problem.columns["kind"] == kind]
    log.info(
        f"Spider: {len(kept_train):,} of {len(train):,} training questions and "
        f"{len(kept_held_out):,} of {len(held_out):,} held-out ones are kept. They are about one "
        "table, spell out every text that the query needs, and can be judged by same-rows."
    )
    return Task("spider", kept_train, kept_held_out, {"same-rows": 1.0}, {"accuracy": "same-rows"})


def sql_prompt(table: str, columns: Sequence[str], question: str, *, examples: int = 2) -> Messages:
    """The task's prompt for any question about any table: worked examples, then the question."""

    def asked(table: str, columns: Sequence[str], question: str) -> dict[str, Any]:
        return {"role": "user", "content": f"Table {table}({', '.join(columns)})\n{question}"}

    messages = [{"role": "system", "content": INSTRUCTION}]
    for its_table, its_columns, its_question, query in EXAMPLES[:examples]:
        messages.append(asked(its_table, its_columns, its_question))
        messages.append({"role": "assistant", "content": query})
    return [*messages, asked(table, columns, question)]


def _problems(rows: list[Row], tables: Tables, examples: int) -> list[Problem]:
    problems = []
    for row in rows:
        database = row.values["db_id"]
        question = " ".join(row.values["question"].split())
        query = row.values["query"].strip().removesuffix(";").strip()
        name = _only_table(query)
        if name not in tables[database] or not _texts_are_given(query, question):
            continue
        table = tables[database][name]
        columns = {
            "answer": query,
            "context": table.create_statement(),
            "completion": _tidied(query),
            "database": database,
            "kind": next(k for k, pattern in KINDS.items() if re.search(pattern, query, re.I)),
        }
        prompt = sql_prompt(table.name, list(table.types), question, examples=examples)
        problems.append(Problem(prompt, columns, row.where))
    return [problem for problem in distinct(problems) if not why_it_cannot_tell(problem)]


def _only_table(query: str) -> str | None:
    """The table's name in lower case, if the query has no join and no subquery."""
    sources = re.findall(r"\b(?:FROM|JOIN)\s+(\w*)", query, re.IGNORECASE)
    return sources[0].lower() if len(sources) == 1 else None


def _texts_are_given(query: str, question: str) -> bool:
    """No model that sees only the columns can know that "female" is stored as 'F'."""
    texts = [text.strip("%") for _, text in re.findall(r"""(['"])(.*?)\1""", query)]
    return all(re.search(rf"(?<!\w){re.escape(text)}(?!\w)", question) for text in texts)


def _tidied(query: str) -> str:
    """A reference as a model would write it, for SFT. Spider puts wide gaps around its signs."""
    return " ".join(query.split()).replace(" ,", ",") + ";"


def _shuffled(name: str) -> bytes:
    """A key that sorts names in an order which looks random and never changes."""
    return hashlib.sha256(name.encode()).digest()
