"""The report in Chromium. Charts are read as a person reads them: on screen, against their axes."""

import base64
import io
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from axe_playwright_python.sync_playwright import Axe
from PIL import Image

from informer_fast.forecast.report import AttentionMap, LearningCurve, ReportData
from tests.forecast.report.examples import ERRORS, SCORES, attention_map, report, window

PHONE = 320
NAMES = [
    "</option></select></template></title></script><script>document.title='x'</script>",
    '"><img src=x onerror="document.title=1">',
    "{{ 7 * 7 }} {% raw %} ${1} &amp; <!--",
    "負荷 عربى 🙂",
    "long" * 60,
]


def label_centres(chart, axis):
    """Label -> its centre on the screen along that axis."""
    size = {"x": "width", "y": "height"}[axis]
    labels = chart.locator(f".{axis} span").all()
    boxes = {label.inner_text(): label.bounding_box() for label in labels}
    return {text: box[axis] + box[size] / 2 for text, box in boxes.items()}


def read_line(chart, style):
    """For each unbroken piece: its points' x on the screen, and their values by the y labels."""
    path = chart.locator(f"path.{style}:not(.dots)").first
    matrix = path.evaluate("p => { const m = p.getScreenCTM(); return [[m.a, m.d], [m.e, m.f]] }")
    labels = label_centres(chart, "y")
    to_value = np.polyfit(list(labels.values()), [float(t.replace(",", "")) for t in labels], 1)
    pieces = []
    for piece in path.get_attribute("d").split("M")[1:]:
        moves = np.array(re.findall(r"-?\d+", piece), float).reshape(-1, 2)
        x, y = (moves.cumsum(0) * matrix[0] + matrix[1]).T
        pieces.append((x, np.polyval(to_value, y)))
    return pieces


def table_rows(page, caption):
    rows = page.get_by_role("table", name=caption, exact=True).locator("tr").all()
    return [row.locator("th, td").all_text_contents() for row in rows]


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def open_details(page):
    for summary in page.locator("details:not([open]) summary").element_handles():
        summary.click()


def test_scores_stand_beside_the_baselines_with_the_verdict(open_report):
    page = open_report(report())
    assert page.get_by_text("The linear baseline has a lower scaled MSE").is_visible()
    assert table_rows(page, "In the file's units")[:2] == [
        ["Forecaster", "MSE", "MAE", "RMSE", "sMAPE\N{NO-BREAK SPACE}%"],
        ["Model", "1,025", "16.40", "32.02", "12.30"],
    ]
    assert table_rows(page, "Scaled")[3] == ["Seasonal naive", "0.5200", "0.4160", "0.7211"]
    bold = page.get_by_role("table", name="Scaled", exact=True).locator("strong")
    assert bold.all_text_contents() == ["0.3800", "0.3040", "0.6164"]
    assert "should hold 80% of the test values. It holds 72%" in page.inner_text("main")
    open_details(page)
    assert table_rows(page, "MAE in the column's units")[2][:3] == ["meter 1", "0.8200", "2.600"]


@pytest.mark.parametrize("width", [PHONE, 1000])
def test_the_chosen_column_and_window_are_drawn_in_the_files_units_and_dates(open_report, width):
    data = report(target="meter 1")
    page = open_report(data, width)
    chart = page.locator("#forecasts-panel .chart")
    [(_, opening)] = read_line(chart, "model")
    assert opening == pytest.approx(data.windows[-1].forecast[:, 1], abs=2)

    page.get_by_label("Column", exact=True).select_option(label="meter 2")
    page.get_by_label("Forecast from", exact=True).select_option(label="2024-03-15 00:00")
    chosen = data.windows[1]
    [(truth_x, truth)], [(x, forecast)] = read_line(chart, "truth"), read_line(chart, "model")
    assert truth == pytest.approx([*chosen.history[-48:, 2], *chosen.truth[:, 2]], abs=2)
    assert forecast == pytest.approx(chosen.forecast[:, 2], abs=2)
    assert x == pytest.approx(truth_x[48:])
    assert label_centres(chart, "x") == pytest.approx(
        {"14 Mar": truth_x[24], "15 Mar": x[0]}, abs=1
    )
    [(_, band)] = read_line(chart, "band")
    assert band == pytest.approx([*chosen.quantiles[:, 2, 0], *chosen.quantiles[::-1, 2, 2]], abs=2)
    assert "MAE in this window: 20.00" in page.inner_text("#forecasts-panel")


def test_the_page_opens_with_the_future_and_scores_each_series(open_report):
    future = [window(i, 1, levels=(0.1, 0.5, 0.9), series=NAMES[i]) for i in range(2)]
    future = [replace(one, truth=one.truth[:0]) for one in future]
    each = dict.fromkeys(NAMES[:2], SCORES)
    page = open_report(report(1, future=future, series_scores=each, sampled_from=90_000), PHONE)
    assert page.locator("h2").all_text_contents()[:2] == ["Forecast", "Scores"]
    page.select_option("#future-window", index=0)
    [(_, forecast)] = read_line(page.locator("#future-panel"), "model")
    [(_, history)] = read_line(page.locator("#future-panel"), "truth")
    assert forecast == pytest.approx(future[0].forecast[:, 0], abs=2)
    assert history == pytest.approx(future[0].history[-48:, 0], abs=2)
    assert "MAE in this window: 40.00" in page.inner_text("#forecasts-panel")
    assert table_rows(page, "MAE of each series")[2][:3] == [NAMES[1], "16.40", "52.00"]
    assert "2,857 test windows, an even sample of all 90,000," in page.inner_text("main")
    assert not overflows(page)
    results = Axe().run(page)
    assert results.violations_count == 0, results.generate_report()


def test_missing_truth_leaves_gaps(open_report):
    data = report(n_windows=1)
    data.windows[0].truth[[5, 6, 8], 0] = np.nan
    data.windows[0].truth[:, 1] = np.nan
    page = open_report(data)
    assert [len(x) for x, _ in read_line(page.locator("#forecasts-panel"), "truth")] == [48 + 5, 15]
    assert page.get_attribute("#forecasts-panel .truth.dots", "d").startswith(f"M{48 + 7} ")
    assert "MAE in this window: 10.00" in page.inner_text("#forecasts-panel")
    page.select_option("#forecasts-column", label="meter 1")
    assert "No true value is known" in page.inner_text("#forecasts-panel")


def test_error_by_horizon_and_learning_curves_read_true(open_report):
    data = report()
    page = open_report(data)
    horizon = page.get_by_role("region", name="Error by horizon")
    for name in ERRORS:
        key = horizon.locator("li", has_text=name.replace("_", " ")).locator("path")
        [(x, errors)] = read_line(horizon.locator(".chart"), key.get_attribute("class"))
        assert errors == pytest.approx(data.horizon_errors[name], abs=0.01)
        assert label_centres(horizon, "x")["10"] == pytest.approx(x[9], abs=1)

    chart = page.get_by_role("img", name="Learning curves")
    [(x, train)], [(_, validation)] = read_line(chart, "other-0"), read_line(chart, "model")
    assert train == pytest.approx([0.5, 0.4, 0.35], abs=0.005)
    assert validation == pytest.approx([0.7, 0.62, 0.6, 0.63], abs=0.005)
    epochs, mark = label_centres(chart, "x"), chart.locator(".mark").bounding_box()
    assert x == pytest.approx([epochs[epoch] for epoch in "123"], abs=1)
    assert mark["x"] + mark["width"] / 2 == pytest.approx(epochs["2"], abs=1)


@pytest.mark.parametrize("length", [96, 2048])
def test_a_selected_query_is_marked_beside_its_row(open_report, length):
    query, key = length // 4, length // 2
    weights = np.full((1, length, length), 1 / length, np.float32)
    weights[0, query] = np.arange(length) == key
    page = open_report(report(attention=[AttentionMap("Layer", weights, np.array([[query]]))]))
    picture, tick = page.locator(".heads img"), page.locator(".selected").bounding_box()
    assert picture.get_attribute("alt").endswith(f"counted from 0: {query}.")
    assert picture.evaluate("image => image.naturalWidth") == min(length, 192)
    box = picture.bounding_box()
    tick_y = tick["y"] + tick["height"] / 2 - box["y"]
    assert tick_y == pytest.approx((query + 0.5) / length * box["height"], abs=1)

    png = base64.b64decode(picture.get_attribute("src").partition(",")[2])
    pixels = np.array(Image.open(io.BytesIO(png)).convert("RGB"), int)
    redness, side = pixels[..., 0] - pixels[..., 2], len(pixels)
    assert np.argwhere(redness > 0).tolist() == [[side // 4, side // 2]]
    assert np.flatnonzero(redness.any(1)).tolist() == [side // 4]


def test_names_stay_text_and_fit_a_phone(open_report):
    everything = " ".join(NAMES)
    data = report(
        len(NAMES),
        title=everything,
        columns=NAMES,
        verdict=everything,
        windows=[window(0, len(NAMES), series=name) for name in NAMES],
        attention=[attention_map(everything, 48)],
        facts={name: name for name in NAMES},
        notes=NAMES,
    )
    page = open_report(data, PHONE)
    open_details(page)
    assert page.title() == f"Forecast report: {everything}"
    assert page.text_content("h1 bdi") == page.text_content(".verdict") == everything
    for selector in ("#forecasts-column option", "dt", "dd", "h3 + ul li"):
        assert page.locator(selector).all_text_contents() == NAMES
    windows = page.locator("#forecasts-window option").all_text_contents()
    assert windows == [f"{name}, 2024-03-05 00:00" for name in NAMES]
    assert [row[0] for row in table_rows(page, "MAE in the column's units")[1:]] == NAMES
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 4)
    assert not overflows(page)


@pytest.mark.parametrize(("width", "scheme"), [(1000, "light"), (PHONE, "dark")])
def test_the_page_is_accessible(open_report, width, scheme):
    page = open_report(report(), width, color_scheme=scheme)
    page.keyboard.press("Tab")
    for _ in range(3):  # past the two score tables and the columns' summary
        page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    assert page.get_by_role("img", name="Forecast against truth meter 1 2024-04-04").is_visible()
    open_details(page)
    results = Axe().run(page)
    assert results.violations_count == 0, results.generate_report()
    assert not overflows(page)


def test_without_scripts_the_page_shows_one_window(open_report):
    page = open_report(report(), java_script_enabled=False)
    assert page.locator("#forecasts-panel .model").is_visible()
    assert not page.locator("#forecasts-column").is_visible()
    assert "meter 0, from 2024-04-04 00:00" in page.inner_text("main")


def test_absent_parts_are_left_out(open_report):
    page = open_report(ReportData("a.csv", ["a"], SCORES, 1, learning=LearningCurve([], [])))
    assert page.locator("h2").all_text_contents() == ["Scores"]
    assert page.locator(".verdict").count() == 0


def test_one_step_without_dates_quantiles_or_selection(open_report):
    undated = replace(window(pred_len=1), times=pd.RangeIndex(1000, 1097))
    exact = attention_map("Layer", 8, n_selected=None)
    page = open_report(report(pred_len=1, levels=(), windows=[undated], attention=[exact]))
    assert page.text_content("#forecasts-window").strip() == "row 1,096"
    assert list(label_centres(page.locator("#forecasts-panel"), "x"))[:2] == ["1,050", "1,060"]
    assert page.locator(".model.dots").count() == 3  # forecast, horizon and validation
    assert page.locator(".band").count() == 0
    assert "selected" not in page.inner_text("main")


def test_every_one_of_321_columns_can_be_chosen(open_report):
    data = report(321, n_windows=2, seq_len=2048, pred_len=720)
    data.windows[-1].truth[333, 320] = 322_000
    page = open_report(data)
    page.select_option("#forecasts-column", label="meter 320")
    [(_, truth)] = read_line(page.locator("#forecasts-panel"), "truth")
    assert truth.max() == pytest.approx(322_000, abs=10)
