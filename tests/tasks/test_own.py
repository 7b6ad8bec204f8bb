import json

import pandas as pd
import pytest

from rlcourse.errors import UserError
from rlcourse.tasks import Columns, own_task

CLEAN = 'prompt,answer\n"Agent, café?",007\nSodium?,NA\n'
ANSWERS = Columns(needs=("answer",))
USER, BOT = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ho"}


def read(tmp_path, content, name="problems.csv", layout=ANSWERS, **options):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return own_task(str(path), layout, **{"held_out": 0} | options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        "sep=;\n Prompt ;ANSWER;\nAgent, café?;007;\n;;\nSodium?;NA;\n",
        "My problems, v2\n\nquestion\tanswer\nAgent, café?\t007\n\nSodium?\tNA",
    ],
)
def test_csv_as_people_save_it_and_answers_stay_text(tmp_path, content):
    found = [(p.prompt, p.columns["answer"]) for p in read(tmp_path, content).train]
    assert found == [("Agent, café?", "007"), ("Sodium?", "NA")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "p.csv",
            "question,solution\nA,1\n",
            r'p.csv, row 2: no "answer" column \(found: question, solution\).*_column=solution',
        ),
        ("p.csv", "prompt,answer\nA,1\n\nB,\n", 'row 4: the "answer" is empty'),
        ("p.csv", "prompt,answer\nA, B,1\n", "row 2: 3 cells under 2 columns"),
        ("p.csv", 'prompt,answer\n"A,1\nB,2\n', "row 2: broken quotes"),
        ("p.csv", "prompt,answer,Answer\nA,1,2\n", "two columns"),
        ("p.csv", "", "no rows"),
        ("p.jsonl", '{"prompt": "A", "answer": 1}\n\n{"prompt": \n', "row 3: not valid JSON"),
        ("p.jsonl", '{"prompt": [{"role": "user"}], "answer": 1}', "row 1: .* list of"),
        ("p.parquet", "PK", "not readable Parquet"),
        ("p.xlsx", "PK", "Save it as CSV"),
    ],
)
def test_bad_files_are_named_with_their_row(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content, name)


def test_verls_parquet(tmp_path):
    row = {"data_source": "mine", "prompt": [USER], "reward_model": {"ground_truth": "72"}}
    (problem,) = read(tmp_path, pd.DataFrame([row]).to_parquet(), "p.parquet").train
    assert (problem.prompt, problem.columns["answer"], problem.columns["data_source"]) == (
        [USER],
        "72",
        "mine",
    )


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"prompt": "It is", "chosen": " blue", "rejected": " black"}, ("It is", " blue")),
        ({"chosen": "It is blue", "rejected": "It is black"}, ("It is", " blue")),
        (
            {"prompt": [USER], "chosen": [BOT], "rejected": [BOT | {"content": "No"}]},
            ([USER], [BOT]),
        ),
        (
            {"prompt": "Hi", "chosen": [USER, BOT], "rejected": [USER, BOT | {"content": "No"}]},
            ([USER], [BOT]),
        ),
    ],
)
def test_trls_pair_formats(tmp_path, row, expected):
    (problem,) = read(
        tmp_path, json.dumps(row), "p.jsonl", Columns(needs=("chosen", "rejected"))
    ).train
    assert (problem.prompt, problem.columns["chosen"]) == expected


def test_copies_of_a_prompt_stay_on_one_side(tmp_path, caplog):
    rows = "prompt,answer\n" + "".join(f"Q {i},1\nq  {i},1\n" for i in range(20))
    task = read(tmp_path, rows, held_out=0.25)
    assert (len(task.train), len(task.held_out)) == (30, 10)
    assert not {p.prompt.split()[1] for p in task.train} & {
        p.prompt.split()[1] for p in task.held_out
    }
    (tmp_path / "test.csv").write_text("prompt,answer\nQ 3,1\n", encoding="utf-8")
    assert len(read(tmp_path, rows, test_path=str(tmp_path / "test.csv")).train) == 38
    assert "2 training rows are also held out" in caplog.text and "row 8" in caplog.text
