"""The explorer's three parts that need JavaScript of their own."""

from typing import Any

import traitlets as t
from anywidget import AnyWidget

from rlcourse.runs.charts import script
from rlcourse.runs.readers.source import MAX_BYTES


class Chart(AnyWidget):
    """Shows `chart_data`. Clicks send {"click": PLACE}, {"remove": RUN} or {"close": METRIC}."""

    # anywidget ignores the kernel for good if `_esm` takes 2 s to load, so Bokeh comes afterwards.
    _esm = """
    export default { async render({ model, el }) {
      const library = new Blob([model.get("library")], { type: "text/javascript" });
      const url = URL.createObjectURL(library);
      const { Charts } = await import(url);
      URL.revokeObjectURL(url);
      const charts = new Charts(el, {
        axis: (axis) => { model.set(axis); model.save_changes(); },
        click: (click) => model.send({ click }),
        remove: (remove) => model.send({ remove }),
        close: (close) => model.send({ close }),
      });
      const setAxis = () => charts.setAxis(model.get("zoom"), model.get("progress"));
      model.on("change:zoom", setAxis);
      model.on("change:progress", setAxis);
      setAxis();
      model.on("change:data", () => charts.show(JSON.parse(model.get("data"))));
      charts.show(JSON.parse(model.get("data")));
    } };
    """
    library = t.Unicode(script() + "export { Charts };").tag(sync=True)
    data = t.Unicode('{"legend": [], "spans": [], "panels": [], "arrays": []}').tag(sync=True)
    zoom = t.Any(None).tag(sync=True)  # two places on the axis, or None for all of it
    progress = t.Bool(False).tag(sync=True)  # a place is a percentage of a run, and not a step


class Folds(AnyWidget):
    """HTML whose open folds stay open when it changes. A change waits for a click to end."""

    _esm = """
    export default { render({ model, el }) {
      let pressed = false, shown = null;
      const show = () => {
        if (pressed || shown === model.get("value")) return;
        const folds = () => [...el.querySelectorAll("details")];
        const wasOpen = new Map(folds().map((fold) => [fold.dataset.key, fold.open]));
        el.innerHTML = shown = model.get("value");
        for (const fold of folds()) fold.open = wasOpen.get(fold.dataset.key) ?? fold.open;
      };
      el.style.cssText = "font-size: 13px; color: var(--jp-ui-font-color1)";
      el.style.overflowWrap = "anywhere";
      el.onpointerdown = () => (pressed = true);
      el.onclick = el.onpointerleave = () => setTimeout(() => { pressed = false; show(); });
      model.on("change:value", show);
      show();
    } };
    """
    value = t.Unicode().tag(sync=True)


class Upload(AnyWidget):
    """Like `ipywidgets.FileUpload`, but in pieces: Jupyter drops a message of over 10 MB."""

    _esm = """
    export default { render({ model, el }) {
      const PIECE = 4e6, input = Object.assign(document.createElement("input"), { type: "file" });
      const button = Object.assign(document.createElement("button"), { textContent: "Upload" });
      Object.assign(input, { multiple: true, hidden: true });
      button.className = "jupyter-widgets jupyter-button";
      button.onclick = () => input.click();
      input.onchange = async () => {
        for (const [number, file] of [...input.files].entries()) {
          const { name, size } = file, sent = size > model.get("limit") ? 0 : size;
          for (let at = 0; at === 0 || at < sent; at += PIECE) {
            const piece = await file.slice(at, Math.min(at + PIECE, sent)).arrayBuffer();
            model.send({ number, name, size }, undefined, [piece]);
          }
        }
        model.send({});
        input.value = "";
      };
      el.append(button, input);
    } };
    """
    limit = t.Int(MAX_BYTES).tag(sync=True)  # of a larger file, only the name and size are sent
    value: Any = t.Tuple()

    def __init__(self) -> None:
        super().__init__()
        self._arriving: dict[int, dict[str, Any]] = {}
        self.on_msg(self._receive)

    def _receive(self, _widget: object, file: dict[str, Any], pieces: list[memoryview]) -> None:
        if file:
            new = file | {"content": bytearray()}
            self._arriving.setdefault(file["number"], new)["content"] += b"".join(pieces)
        else:
            files, self._arriving = tuple(self._arriving.values()), {}
            self.value = files
