"""The explorer's ways in: a path, an upload or a paste."""

from collections.abc import Callable, Sequence
from pathlib import Path

import ipywidgets as w

from rlcourse.errors import UserError
from rlcourse.runs import load_text
from rlcourse.runs.library import Log
from rlcourse.runs.report import text_html


class LogInputs(w.VBox):
    """Hands each log that the user gives to `open_logs`, and shows why if it is refused."""

    def __init__(self, open_logs: Callable[[Sequence[Log]], None]) -> None:
        super().__init__()
        self._open_logs = open_logs
        wide = {"flex": "1 1 14em", "width": "auto"}
        self.path = w.Text(placeholder="Path of a log or a run folder", layout=wide)
        self.pasted = w.Textarea(placeholder="or paste a log here", rows=1, layout=wide)
        self.open_path = w.Button(description="Open", layout={"width": "6em"})
        self.read_pasted = w.Button(description="Read", layout={"width": "6em"})
        self.upload = w.FileUpload(multiple=True, tooltip="Up to 10 MB; open larger logs by path")
        self.message = w.HTML()
        row = [self.path, self.open_path, self.pasted, self.read_pasted, self.upload]
        self.children = [w.Box(row, layout={"flex_flow": "row wrap"}), self.message]
        self.open_path.on_click(lambda _: self._attempt(self._typed_path))
        self.read_pasted.on_click(lambda _: self._attempt(lambda: load_text(self.pasted.value)))
        self.upload.observe(lambda _: self._attempt(self._uploaded), "value")

    def _typed_path(self) -> list[Path]:
        text = self.path.value.strip().strip('"')  # Windows copies a path with quotes
        if not text:
            raise UserError("Type the path of a log or a run folder first.")
        return [Path(text)]

    def _uploaded(self) -> Sequence[Log]:
        files = self.upload.value
        return [run for file in files for run in load_text(bytes(file["content"]), file["name"])]

    def _attempt(self, logs: Callable[[], Sequence[Log]]) -> None:
        try:
            self._open_logs(logs())
        except UserError as error:
            self.message.value = f'<div style="color:#D55E00">{text_html(str(error))}</div>'
        else:
            self.message.value = ""
