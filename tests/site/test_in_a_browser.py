"""The site and the slides in a reader's hands: on a desktop, on a phone and in Firefox, offline."""

import io
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import numpy as np
import pytest
from PIL import Image

from benchmarks.lab import browser_page
from rlcourse.runs.reference import explain
from rlcourse.runs.style import to_png
from rlcourse.tasks.guessing import GuessingGame
from rlcourse.widgets import clinic
from rlcourse.widgets.groups import group_editor
from tools.lessons import LESSONS
from tools.site.preview import slide_problems

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("site")]

SETTLE = """async () => {
  await document.fonts.ready;
  await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
}"""
CUT_OFF = """(selector) => [...document.querySelectorAll(selector)]
  .filter((box) => box.scrollWidth > box.clientWidth + 1)
  .map((box) => box.textContent.slice(0, 60))"""


def only_on(name):
    return pytest.mark.parametrize("device", [name], indirect=True)


@pytest.fixture(scope="module")
def browser(device):
    with browser_page(device) as page:
        page.context.set_offline(True)
        errors = []
        page.on("pageerror", lambda error: errors.append(f"{page.url}: {error}"))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or errors.append(r.url))
        yield page, errors


@pytest.fixture
def page(browser):
    page, errors = browser
    errors.clear()
    page.goto("about:blank")
    yield page
    assert errors == []


@pytest.fixture
def press(device):
    """A tap on the phone, and a click elsewhere."""
    return lambda element: element.tap() if device == "phone" else element.click()


def open_lesson(page, site, name, folder="notebooks"):
    page.goto(next((site / folder).glob(f"[0-9][0-9]_{name}.html")).as_uri())
    page.evaluate(SETTLE)
    if folder == "slides":
        page.wait_for_function("Reveal.isReady()")


def local(url):
    return Path(unquote(urlsplit(url).path))


def picture_of(widget):
    return Image.open(local(widget.locator("img").evaluate("image => image.src")))


def far_pixels(picture, figure):
    drawn = Image.open(io.BytesIO(to_png(figure))).convert("RGB")
    return (np.abs(np.asarray(picture, int) - np.asarray(drawn, int)).mean(-1) > 40).sum()


@only_on("phone")
def test_every_page_is_light_and_nothing_on_it_is_cut_off_unseen(site, page):
    cut_off = {}
    for path in [site / "index.html", *site.glob("[dnr]*/*.html")]:
        page.goto(path.as_uri())
        page.evaluate(SETTLE)
        loaded = page.evaluate(
            "[...document.querySelectorAll('img, script[src], [rel=stylesheet]')]"
            ".map((each) => each.src ?? each.href)"
        )
        assert sum(local(url).stat().st_size for url in {page.url, *loaded}) < 2e6, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
        assert page.locator(".math").count() == page.locator(".math > * > *:first-child").count()
        whole = "div.math, .table-wrapper, :is(.output, .highlight pre):not(.scrolls)"
        if found := page.evaluate(CUT_OFF, whole):
            cut_off[path.name] = found
    assert cut_off == {}


@only_on("phone")
def test_a_table_too_wide_for_a_phone_names_the_column_of_each_value(site, page):
    page.goto((site / "docs" / "config.html").as_uri())
    row = page.locator("table.stacked tr", has_text="optimizer.lr").first
    assert row.locator(".column:visible").all_inner_texts() == ["Key", "Default", "Meaning"]


def test_a_figure_opens_at_full_size(site, page, press):
    open_lesson(page, site, "grpo")
    figure = page.locator("article img.plot").first
    press(figure)
    large = page.locator("dialog img")
    page.wait_for_function("document.querySelector('dialog img').naturalWidth")
    assert large.bounding_box()["width"] == pytest.approx(int(figure.get_attribute("width")), abs=1)
    press(page.get_by_role("button", name="Close"))
    large.wait_for(state="detached")


def test_a_slider_brings_the_frame_that_the_lesson_asks_for(site, page):
    open_lesson(page, site, "grpo")
    widget = page.locator(".widget").first
    first, slider = picture_of(widget), widget.locator("input").first
    slider.press("Home")
    real = group_editor()
    values = {name: control.value for name, control in real.controls.items()}
    values["r1"] = float(widget.locator("output").first.inner_text())
    drawn = real.draw(**values)
    assert values["r1"] < 1
    assert far_pixels(picture_of(widget), drawn) < far_pixels(first, drawn) / 10


def test_a_metric_can_be_looked_up(site, page):
    open_lesson(page, site, "reading_a_log")
    widget = page.locator(".widget:has(pre)")
    name = widget.locator("option:not([selected])").first.inner_text()
    widget.locator("select").select_option(label=name)
    assert widget.locator("pre:visible").inner_text().split() == explain(name).split()


def test_the_mystery_runs_give_the_feedback_and_the_score_of_the_notebook(site, page, press):
    open_lesson(page, site, "when_runs_break")
    game = page.locator(".mystery")
    real = clinic.mystery_runs()
    moves = [("diagnosis", "B"), ("diagnosis", "A"), ("run", "C"), ("diagnosis", "C")]
    for control, value in [*moves, ("run", "D"), ("reveal", True), ("diagnosis", "D")]:
        real.controls[control].value = value
        field = game.locator(f"[name={control}]")
        press(field) if control == "reveal" else field.select_option(value)
        figure = real.draw(**{name: each.value for name, each in real.controls.items()})
        shown = game.locator("p").all_inner_texts()
        assert " ".join(shown).split() == figure.texts[-1].get_text().split()
    cured, broken = (clinic.draw_run("D", cured) for cured in (True, False))
    assert far_pixels(picture_of(game), cured) < far_pixels(picture_of(game), broken) / 10


def test_a_text_game_answers_as_the_real_one_does(site, page, press):
    open_lesson(page, site, "agents")
    game = page.locator(".game").first
    page.evaluate("() => { Math.random = () => 11.5 / 15; }")
    press(game.get_by_role("button", name="New game"))
    real = GuessingGame()
    real.reset(seed=11)
    for turn in ["8", "14", "10", "12"]:
        hint, _, over, *_ = real.step(turn)
        button = game.get_by_role("button", name=turn, exact=True)
        press(button)
        assert game.locator("pre").inner_text().splitlines()[-1].startswith(f"game: {hint} ")
        assert button.is_disabled() == over
    assert hint == "right"


def test_search_results_have_snippets_and_the_right_function(site, page):
    page.goto(f"{(site / 'search.html').as_uri()}?q=group_advantages")
    first = page.locator("#search-results li").first
    assert first.locator("a").inner_text() == "rlcourse.core.group_advantages"
    assert "group" in first.locator(".context").inner_text()
    page.goto(f"{(site / 'search.html').as_uri()}?q=Bellman")
    lesson = page.locator("#search-results li", has_text="MDPs and values").first
    assert "Bellman" in lesson.locator(".context").inner_text()


def test_a_reader_takes_a_quiz_and_goes_on(site, page, press):
    open_lesson(page, site, "mdps_and_values")
    press(page.locator("details.wrong summary").first)
    page.get_by_text("Right at the first try: 0 of").wait_for()
    press(page.locator("details.right summary").last)
    page.get_by_text("Right at the first try: 1 of").wait_for()
    colab = page.get_by_role("link", name="Open in Colab").get_attribute("href")
    copy = nbformat.read(site / colab.partition("/owner/name/blob/gh-pages/")[2], 4)
    assert copy.cells[0].source.endswith(' @ git+https://github.com/owner/name"')
    press(page.locator("a.next-page"))
    page.wait_for_url(f"**/{LESSONS[2].stem}.html")


@only_on("desktop")
def test_every_slide_of_every_deck_fits(site, page):
    problems = []
    for lesson in LESSONS:
        open_lesson(page, site, lesson.stem[3:], "slides")
        assert page.locator(".present .sheet h1").inner_text().startswith(lesson.name[:2])
        for number in range(page.evaluate("Reveal.getTotalSlides()")):
            page.evaluate("(number) => Reveal.slide(number)", number)
            problems += [(lesson.name, number + 1, each) for each in slide_problems(page)]
    assert problems == []


@pytest.mark.parametrize(("key", "step"), [("ArrowRight", 1), ("PageDown", 1), ("PageUp", -1)])
def test_keys_turn_the_slides_after_a_slider_was_touched(site, page, press, key, step):
    open_lesson(page, site, "grpo", "slides")
    start = page.evaluate("Reveal.getSlides().findIndex((s) => s.querySelector('[type=range]'))")
    page.evaluate("(number) => Reveal.slide(number)", start)
    slider = page.locator(".present [type=range]").first
    press(slider)
    slider.focus()
    value = slider.input_value()
    page.keyboard.press(key)
    assert page.evaluate("Reveal.getIndices().h") == start + step
    assert page.locator("[type=range]").first.input_value() == value


@pytest.mark.parametrize("device", ["desktop", "firefox"], indirect=True)
def test_the_speakers_notes_show_each_formula_once(site, page):
    open_lesson(page, site, "grpo", "slides")
    notes = page.evaluate("Reveal.getSlides().map((s) => s.querySelector('.notes').innerHTML)")
    page.goto("about:blank")  # the speaker's window gets the notes' HTML, and none of our styles
    page.set_content("".join(notes))
    formulas = page.evaluate(
        "[...document.querySelectorAll('.math')].map((formula) => ["
        "formula.querySelectorAll('math').length, formula.querySelectorAll('.katex-html').length,"
        "formula.querySelector('annotation').getBoundingClientRect().width])"
    )
    assert len(formulas) > 20 and all(each == [1, 0, 0] for each in formulas)
