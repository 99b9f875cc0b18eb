"""`report.html` in Chromium, on a phone and on a wide screen."""

import csv
import json
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.app.test_load_run import write_photographs
from tests.commands import SHORT_RUN
from tests.datamodules.detection.exports import TINY_MODEL

pytestmark = pytest.mark.full("needs a browser")

ODD = "=<img src=x onerror=window.hit=1>"
CLASSES = [ODD, "rare", *(f"class {number} with a name that takes more than one line" for number in range(99))]
WARNING = f"Mind {ODD} and the rest of this sentence"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(params=[390, 1400])
def show(request, browser):
    """Opens a report, which must then fit the screen, fetch nothing, raise nothing and take no name for markup."""
    width, requests, errors = request.param, [], []
    page = browser.new_page(offline=True, viewport={"width": width, "height": 800}, has_touch=width < 800)
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    yield lambda report: page.goto((report.folder / "report.html").as_uri()) and page
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert (page.evaluate("window.hit"), page.locator("img[src=x]").count()) == (None, 0)
    assert (len([url for url in requests if not url.startswith(("data:", "blob:"))]), errors) == (1, [])
    page.close()


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    root = tmp_path_factory.mktemp("photographs")
    arguments = write_photographs(root / "train", CLASSES, 2)
    write_photographs(root / "val", [name for name in CLASSES if name != "rare"], 1)
    return "dataset=images", f"dataset.root={root}", *arguments[1:]


@pytest.fixture(scope="module")
def many(trained, photographs, tmp_path_factory):
    """100 runs. The curve `ODD` of run N is N + step / 1000, at the steps 0, 10, ... 1000."""
    run, folder = trained(*photographs, *SHORT_RUN), tmp_path_factory.mktemp("many")
    steps = np.arange(1001)
    for number in range(100):
        copy = shutil.copytree(run.folder, folder / f"{ODD}{number:02}")
        config = (copy / "config.yaml").read_text().replace("note: null", f"note: '{ODD}{number}'")
        (copy / "config.yaml").write_text(config.replace("seed: 0", f"seed: {number * 37 % 100}"))
        (copy / "result.json").write_text(json.dumps(run.result | {"warnings": [WARNING] * (number == 1)}))
        rows = np.c_[steps, np.random.default_rng(number).random(len(steps))].tolist()
        with (copy / "logs/metrics.csv").open("w") as file:
            known = [[step, "", number + step / 1000] for step in range(0, 1001, 10)]
            csv.writer(file).writerows([["step", "noise", ODD], *rows, *known])
    return trained("task=report", f"task.runs={folder}", "task.details=1", "task.mistakes=2")


@pytest.fixture(scope="module")
def kinds(trained, folders, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    for name, run in folders.items():
        shutil.copytree(run, folder / name)
    return trained("task=report", f"task.runs={folder}", "task.details=4", "task.mistakes=2", "task.max_samples=12")


@pytest.fixture(scope="module")
def folders(trained, tmp_path_factory):
    root = tmp_path_factory.mktemp("table")
    arguments = write_photographs(root, [ODD], 30)
    with (root / "labels.csv").open("w") as file:
        rows = ([f"{ODD}/{n}.png", "|".join(["any", ODD, "third"][: 1 + n % 3]), 100 + n] for n in range(30))
        csv.writer(file).writerows([["path", "tags", "age"], *rows])
    table = "dataset=images", *arguments, f"dataset.manifest={root}/labels.csv", *SHORT_RUN
    return {
        "tags": trained(*table, "dataset.target=tags", "dataset.columns.label=tags").folder,
        "values": trained(*table, "dataset.target=values", "dataset.columns.label=age").folder,
        "boxes": trained("dataset=boxes", *TINY_MODEL, *SHORT_RUN).folder,
        "clips": trained("dataset=ucf101", *SHORT_RUN).folder,
    }


def section(page, name):
    return page.locator("section", has=page.get_by_role("heading", name=name, exact=True))


def drawn(figure):
    figure.scroll_into_view_if_needed()
    figure.locator(".trace").first.wait_for(state="attached")
    return figure


def point_at(page, target):
    """With a finger on the phone, and else with the mouse."""
    box = target.bounding_box()
    move = page.touchscreen.tap if page.viewport_size["width"] < 800 else page.mouse.move
    move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def test_the_table_sorts_by_keyboard_and_has_warnings_at_the_runs_names(show, many):
    page = show(many)
    assert (many.folder / "report.html").stat().st_size < 10e6
    assert f"\n'{ODD}00," in (many.folder / "runs.csv").read_text()
    heads = page.locator("#runs thead th").all_inner_texts()
    assert heads[:6] == ["run", "best val/top1", "last val/top1", "worst class", "status", "time waiting for data"]
    assert re.fullmatch(r"\d+\.\d%", page.locator("#runs td:nth-child(6)").first.inner_text())
    assert page.locator(f"#runs td:nth-child({heads.index('note') + 1})").first.inner_text() == f"{ODD}0"
    assert "wait_share" not in page.inner_text("body")
    for order in (range(100), range(99, -1, -1)):
        page.get_by_role("button", name="seed").press("Enter")
        seeds = page.locator(f"#runs td:nth-child({heads.index('seed') + 1})").all_inner_texts()
        assert seeds == list(map(str, order))
    page.locator("#runs tbody th", has_text=f"{ODD}01").get_by_text("1 warning").press("Enter")
    assert page.locator(":target h2 + p").inner_text() == f"Warning: {WARNING}"


def test_a_curve_gives_its_values_to_the_pointer_or_finger_and_to_the_keyboard(show, many):
    page = show(many)
    figure = drawn(page.locator(".curve", has=page.locator("figcaption", has_text=ODD)))
    entry = figure.locator(".legend li").nth(7)
    assert entry.inner_text().split("\n") == [f"{ODD}07", "8"]
    figure.locator("input").press("Home")
    page.keyboard.press("ArrowRight")
    assert (figure.locator("output").inner_text(), entry.locator("b").inner_text()) == ("step 10", "7.01")
    figure.locator(".drawing").scroll_into_view_if_needed()
    point_at(page, figure.locator(".drawing .trace").nth(50))
    expect(figure.locator("output")).to_have_text("step 500")
    assert entry.locator("b").inner_text() == "7.5"
    assert figure.locator(".legend").evaluate("legend => legend.scrollWidth <= legend.clientWidth")


def test_each_run_has_a_colour_of_its_own_and_can_be_stressed_or_hidden(show, many):
    page = show(many)
    figure = drawn(page.locator(".curve").first)
    strokes = "paths => paths.map(path => getComputedStyle(path).stroke)"
    colours = figure.locator(".js-line").evaluate_all(strokes)
    assert len(set(colours)) == 100
    keys = page.locator("#runs .key path").evaluate_all(strokes)
    levels = [np.array(re.findall(r"\d+", " ".join(own)), int) for own in (colours, keys)]
    assert levels[0] == pytest.approx(levels[1], abs=1)
    box = page.get_by_role("checkbox", name=f"{ODD}12")
    box.focus()
    opacities = figure.locator(".trace").evaluate_all("all => all.map(one => getComputedStyle(one).opacity)")
    assert [number for number, opacity in enumerate(opacities) if opacity == "1"] == [12]
    box.press("Space")
    expect(figure.locator(".js-line")).to_have_count(99)
    assert f"{ODD}12" not in figure.inner_text()


def test_the_worst_class_comes_first_and_the_matrix_has_axes_and_whole_names(show, many):
    page = show(many)
    link = page.locator("#runs td a")
    worst = link.inner_text()
    link.press("Enter")
    assert (
        page.locator(":target + .worst b").inner_text() == page.locator(".classes tbody th").first.inner_text() == worst
    )
    scores = list(map(float, page.locator(".classes td:nth-child(2)").all_inner_texts()))
    assert len(scores) == 100 and scores == sorted(scores)
    assert page.locator("details.absent p").inner_text().startswith("rare")
    matrix = page.locator(".matrix")
    page.locator(".scroll:has(.matrix)").scroll_into_view_if_needed()
    assert matrix.locator("tbody th").all_text_contents() == sorted(set(CLASSES) - {"rare"})
    assert matrix.locator(".axes div").all_text_contents() == ["predicted class →", "true class ↓"]
    is_cut = "one => one.scrollWidth > one.clientWidth + 1 || one.scrollHeight > one.clientHeight + 1"
    assert matrix.locator("tbody th, th div").evaluate_all(f"all => all.filter({is_cut}).length") == 0
    assert "task.runs=" in page.locator("section").nth(3).locator("code").inner_text()


def test_names_stay_in_view_among_the_columns_of_several_data_sets(show, kinds):
    page = show(kinds)
    heads = page.locator("#runs thead th").all_inner_texts()
    assert heads[:7] == ["run", "metric", "best", "last", "worst class", "status", "dataset.name"] and len(heads) > 50
    names = page.locator("#runs tbody th")
    before = [name.bounding_box() for name in names.all()]
    page.locator("#runs").evaluate("table => table.parentNode.scrollLeft = table.scrollWidth")
    assert page.locator("#runs thead th").nth(1).bounding_box()["x"] < 0
    assert [name.bounding_box() for name in names.all()] == before
    assert before[0]["width"] < page.viewport_size["width"] / 2


def test_tags_values_and_boxes_each_have_their_view_of_mistakes(show, kinds):
    page = show(kinds)
    tags, values, boxes = (section(page, name) for name in ("tags", "values", "boxes"))
    assert sorted(tags.locator(".classes tbody th").all_inner_texts()) == [ODD, "any", "third"]
    assert re.search("missed|wrongly", tags.locator(".mistake").first.inner_text())
    assert boxes.locator(".worst").is_visible() and boxes.locator(".mistake").first.locator("img").count() == 2
    assert page.locator(".matrix").count() == 1  # of the clips
    figure = drawn(values.locator(".values"))
    worst = values.locator(".mistake figcaption b").all_inner_texts()
    for name in worst:
        age = 100 + int(re.search(r"(\d+)\.png", name)[1])
        expect(figure.locator("output")).to_contain_text(f"{name}: true {age}, predicted")
        figure.locator("input").press("ArrowRight")
    figure.locator(".drawing").scroll_into_view_if_needed()
    point_at(page, figure.locator(".point").first)
    expect(figure.locator("output")).to_contain_text(worst[0])


def test_a_clip_plays_and_can_be_paused(show, kinds):
    page = show(kinds)
    clip = page.locator("video").first
    clip.scroll_into_view_if_needed()
    expect(clip).not_to_have_js_property("currentTime", 0)
    expect(clip).to_have_js_property("paused", False)
    clip.press("Space")
    expect(clip).to_have_js_property("paused", True)


def test_a_report_of_one_run_shows_its_settings(show, trained, folders):
    page = show(trained("task=report", f"task.runs={folders['tags']}", "task.details=0"))
    assert page.locator(".settings tr", has_text="dataset.target").locator("td").inner_text() == "tags"
    assert page.locator(".settings tr", has_text="trainer.max_steps").is_visible()
