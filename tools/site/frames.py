"""A widget with no kernel: a frame drawn ahead for each combination of the values that it names."""

import io
import json
import math
from collections.abc import Iterator
from html import escape
from itertools import product
from pathlib import Path
from typing import Any

import ipywidgets as w
from PIL import Image

from rlcourse.errors import UserError, did_you_mean
from rlcourse.runs.style import to_png

Grid = dict[str, list[Any]]  # for each control, its values in the order in which it shows them


def choose_grid(controls: dict[str, Any], named: Grid) -> Grid:
    """Each control's starting value, and those that the lesson names for it."""
    for name, values in named.items():
        if name not in controls:
            raise UserError(f'the widget has no control "{name}". {did_you_mean(name, controls)}')
        for value in values:
            if not _can_take(controls[name], value):
                raise UserError(f'the control "{name}" cannot be set to {value!r}.')
    grid = {}
    for name, control in controls.items():
        order = _choices(control).index if _is_selection(control) else None
        grid[name] = sorted({control.value, *named.get(name, [])}, key=order)
    return grid


def smallest_grid(controls: dict[str, Any], grid: Grid) -> Grid:
    """For a quick build. The first two controls that can move keep two values, the others one."""
    smallest = {name: [control.value] for name, control in controls.items()}
    for name in [name for name, values in grid.items() if len(values) > 1][:2]:
        start = controls[name].value
        other = next(value for value in grid[name] if value != start)
        smallest[name] = sorted([start, other], key=grid[name].index)
    return smallest


def picture_frames(widget: Any, grid: Grid, folder: Path, address: str) -> str:
    """Save an `InteractiveFigure`'s frames in `folder`. The HTML shows them from `address`."""
    folder.mkdir(parents=True)
    for number, values in enumerate(_combinations(grid)):
        width, height = save_frame(widget.draw(**values), folder / f"{number}.webp")
    first = _first_frame(widget.controls, grid)
    return (
        f'<div class="widget" data-frames="{address}">{_fields(widget.controls, grid)}'
        f'<img class="plot" src="{address}/{first}.webp" width="{width}" height="{height}" '
        'alt="A figure that follows the controls above"></div>'
    )


def text_frames(widget: Any, grid: Grid) -> str:
    """For a widget whose `view` is HTML. Every frame is in the page, and all but one are hidden."""
    # The other controls are left to the widget: each step of a run has other groups, for example.
    grid = {name: values for name, values in grid.items() if len(values) > 1}
    fields, first = _fields(widget.controls, grid), _first_frame(widget.controls, grid)
    frames = []
    for number, values in enumerate(_combinations(grid)):
        for name, value in values.items():
            if not _can_take(widget.controls[name], value):
                raise UserError(f"the controls cannot be set to {values} together.")
            widget.controls[name].value = value
        html = widget.view.value.replace("\n", "&#10;")  # a blank line would end the HTML block
        hidden = "" if number == first else " hidden"
        frames.append(f'<div class="output" data-frame{hidden}>{html}</div>')
    return f'<div class="widget">{fields}{"".join(frames)}</div>'


def one_picture(figure: Any, folder: Path, address: str) -> str:
    """A figure that no control changes."""
    folder.mkdir(parents=True)
    width, height = save_frame(figure, folder / "0.webp")
    size = f'width="{width}" height="{height}"'
    return f'<p><img class="plot" src="{address}/0.webp" {size} alt="The figure of this cell"></p>'


def save_frame(figure: Any, path: Path) -> tuple[int, int]:
    """Write a figure as a small file, and give its width and height."""
    picture = Image.open(io.BytesIO(to_png(figure))).convert("RGB")
    picture.save(path, quality=85, method=2)
    return picture.size


def _is_selection(control: Any) -> bool:
    return hasattr(control, "index")


def _options(control: Any) -> list[tuple[str, Any]]:
    """A selection's labels and values. ipywidgets takes them in three forms."""
    if isinstance(control.options, dict):
        return list(control.options.items())
    return [each if isinstance(each, tuple) else (_written(each), each) for each in control.options]


def _choices(control: Any) -> list[Any]:
    return [value for _, value in _options(control)]


def _can_take(control: Any, value: Any) -> bool:
    if _is_selection(control):
        return value in _choices(control)
    if isinstance(control.value, bool | str):
        return isinstance(value, type(control.value))
    if isinstance(value, bool) or not isinstance(value, int | type(control.value)):
        return False
    if isinstance(control, w.FloatLogSlider):
        return control.base**control.min <= value <= control.base**control.max
    steps = (value - control.min) / control.step
    return control.min <= value <= control.max and math.isclose(steps, round(steps), abs_tol=1e-6)


def _combinations(grid: Grid) -> Iterator[dict[str, Any]]:
    """In the frames' order, in which the last control changes fastest."""
    for values in product(*grid.values()):
        yield dict(zip(grid, values, strict=True))


def _first_frame(controls: dict[str, Any], grid: Grid) -> int:
    return list(_combinations(grid)).index({name: controls[name].value for name in grid})


def _written(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _label(control: Any, value: Any) -> str:
    if _is_selection(control):
        return _options(control)[_choices(control).index(value)][0]
    return _written(value)


def _fields(controls: dict[str, Any], grid: Grid) -> str:
    """The controls that can move, and then a line with the values of those that cannot."""
    fields, fixed = [], []
    for name, values in grid.items():
        control = controls[name]
        if len(values) > 1:
            fields.append(f"<label>{escape(control.description)} {_field(control, values)}</label>")
        else:
            fixed.append(f"{control.description} = {_label(control, values[0])}")
    html = f'<div class="fields">{"".join(fields)}</div>'
    if fixed:
        html += f'<p class="fixed">Fixed here: {escape(", ".join(fixed))}.</p>'
    return html


def _field(control: Any, values: list[Any]) -> str:
    labels, start = [_label(control, value) for value in values], values.index(control.value)
    data = f'data-labels="{escape(json.dumps(labels))}" autocomplete="off"'
    if isinstance(control, w.Checkbox):
        return f'<input type="checkbox" {data}{" checked" if control.value else ""}>'
    if isinstance(control, w.Dropdown) or isinstance(control.value, str):
        options = (
            f'<option value="{i}"{" selected" if i == start else ""}>{escape(label)}</option>'
            for i, label in enumerate(labels)
        )
        return f"<select {data}>{''.join(options)}</select>"
    slider = f'<input type="range" max="{len(values) - 1}" value="{start}" {data}>'
    return f"{slider}<output>{escape(labels[start])}</output>"
