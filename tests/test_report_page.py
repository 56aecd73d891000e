"""How a report behaves in a real browser."""

import shlex

import numpy as np
import pandas as pd
import pytest
from browser import PATIENCE_MS, chromium, visit  # noqa: F401
from opening import command
from playwright.sync_api import expect

from dtolf_mpi import lof_scores
from dtolf_mpi.report.work import describe_work
from dtolf_mpi.runs import report

HOSTILE = [
    "</script><script>document.body.remove()</script>",
    "<!--<script></title><img src=x onerror=alert(1)>",
    '<a href="x">y</a><b>z</b><br>&amp; &lt; &#65;',
    "%{x} $data ${script} $x^2$ \\u003c 名前",
]

pytestmark = pytest.mark.slow


def small_table():
    """Four rows lie ever less far from a cloud. Three of their ids are one double."""
    frame = pd.DataFrame(np.random.default_rng(0).random((104, 2)), columns=["x", "y"])
    frame.loc[[10, 9, 100, 2], ["x", "y"]] = [[1e12, 0.5], [5.6, 0.5], [0.5, -4], [-2, 0.5]]
    ids, names = np.arange(104), np.array(["z"] * 104, object)
    ids[[10, 9, 100, 2]] = 2**63 - 1, 2**63 - 3, 2**63 - 2, -5
    names[[10, 9, 100, 2]] = "a10", "", "a9", "B"
    return frame.assign(id=ids, name=names)


SMALL = small_table()
FOUR = "outliers -k 5 --top 4 --columns x,y --id id --id name"


def write(folder, frame, words, name="table.parquet"):
    frame.to_parquet(folder / name)
    first, *rest = shlex.split(words)
    command(first, folder / name, *rest, "--report", folder / "report.html")
    return folder / "report.html"


@pytest.fixture
def show(visit, tmp_path):  # noqa: F811
    return lambda *arguments: visit(write(tmp_path, *arguments))


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def column(page, name):
    place = texts(page, "#results th").index(name)
    return texts(page, f"#results td:nth-child({place + 1}) div")


def trace(page, plot, name):
    found = page.locator(plot).evaluate("(p, name) => p.data.find(t => t.name === name)", name)
    return [list(point) for point in zip(found["x"], found["y"], strict=True)]


def point_at_mark(page, result):
    """Returns the mark's place on the screen, once its label shows. The best is drawn last."""
    marks = page.locator("#overview .scatterlayer .trace").nth(1).locator(".point")
    box = marks.nth(marks.count() - 1 - result).bounding_box()
    place = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(*place)
    expect(page.locator("#overview .hovertext")).to_contain_text(f"#{result + 1}")
    return place


def assert_selected(page, result):
    row = SMALL.loc[[10, 9, 100, 2][result], ["x", "y"]]
    expect(page.locator("tr[aria-selected=true] td").first).to_have_text(str(result + 1))
    expect(page.locator("#close-up-title")).to_have_text(f"#{result + 1}, {SMALL.id[row.name]}")
    assert str(row.name) in texts(page, "#details td:nth-child(2)")
    assert trace(page, "#close-up", "outlier") == [row.tolist()]


def test_sorting_and_selecting(show):
    page = show(SMALL, FOUR)
    assert column(page, "id") == list(map(str, SMALL.id[[10, 9, 100, 2]]))
    assert page.locator("#work").count() == 0
    # A nearby mark widens the view; a wild one waits at its edge.
    *_, near, wild = trace(page, "#overview", "results")
    assert near == [5.6, 0.5] and 5.6 < wild[0] < 6
    assert "Diamonds" in page.text_content("#overview-note")
    assert_selected(page, 0)
    page.mouse.click(*point_at_mark(page, 2))
    assert_selected(page, 2)
    assert trace(page, "#overview", "selected") == [[0.5, -4]]
    assert len(trace(page, "#close-up", "its neighbours")) == 5
    # Zooming out returns to this result, not to the first that was shown.
    area, ticks = page.locator("#close-up .nsewdrag"), page.locator("#close-up .xaxislayer-above")
    page.evaluate("Plotly.relayout('close-up', {'xaxis.range': [500, 600]})")
    expect(ticks).to_contain_text("500")
    area.dblclick(force=True, position={"x": 5, "y": 5})
    expect(ticks).not_to_contain_text("500")
    low, high = page.locator("#close-up").evaluate("plot => plot.layout.yaxis.range")
    assert -9 < low < -4 and 0 < high < 9

    for name, ascending, descending in [
        ("lof", "4321", "1234"),
        ("id", "4231", "1324"),
        ("name", "3142", "4132"),
        ("row", "4213", "3124"),
    ]:
        for order in (ascending, descending):
            page.get_by_role("button", name=name, exact=True).press("Enter")
            assert "".join(column(page, "#")) == order, name

    page.locator("#results tbody tr").nth(1).click()
    assert_selected(page, 0)
    for key, result in [("ArrowDown", 1), ("End", 3), ("ArrowDown", 3), ("Home", 2)]:
        page.keyboard.press(key)
        assert_selected(page, result)
    assert page.is_disabled("#previous")
    page.click("#next")
    assert_selected(page, 0)


def test_a_threshold_counts_the_rows_above_it(show):
    points = np.random.default_rng(0).normal(size=(6000, 2))
    points[:3] = 7
    scores = lof_scores(points, 10)
    page = show(pd.DataFrame(points, columns=["x", "y"]), "outliers -k 10 --top 30")
    assert page.locator("#overview .heatmaplayer image").count() == 1
    for value, is_exact in [(0, True), (1.01, False), (1.1, False), (2.05, True), (99, True)]:
        page.fill("#threshold", str(value))
        assert page.text_content("#threshold-option") == f"--above {value}"
        counts, _ = page.text_content("#threshold-count").replace(",", "").split(" of 6000 rows")
        bounds, above = list(map(int, counts.split(" to "))), (scores > value).sum()
        assert 0.9 * above <= bounds[0] <= above <= bounds[-1] <= 1.1 * above
        assert len(bounds) == 1 or not is_exact
        listed = np.sort(scores[2:])[-30:]
        assert page.locator("tr.faded").count() == (listed <= value).sum()
    page.locator("#slider").press("Home")
    assert float(page.input_value("#threshold")) == pytest.approx(scores.min(), abs=0.01)


def test_a_wide_table_fits_a_laptop_and_a_phone(show):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(200, 25)) * 1000)
    frame.columns = [f"a rather long name of the measure {chr(65 + n)}" for n in range(25)]
    frame.iloc[7, 23] = 1e6
    page = show(
        frame.assign(note=[f"{n}" + "long" * 300 for n in range(200)]), "outliers --id note --top 5"
    )
    headings = texts(page, "#results th")
    assert headings[1] == "note" and {"reason", "lof", frame.columns[23]} < set(headings)
    assert len(texts(page, "#details tbody th")) == 27
    is_cut = "cells => cells.some(cell => cell.scrollWidth > cell.clientWidth)"
    for width in (1280, 380):
        page.set_viewport_size({"width": width, "height": 800})
        if width < 500:
            expect(page.locator("#results th")).not_to_have_count(len(headings))
            expect(page.locator("#overview .main-svg").first).to_have_css("width", "326px")
        assert not page.locator("html, #scroller, .number div").evaluate_all(is_cut)


def test_a_map_across_the_date_line_has_coasts_and_true_labels(show):
    places = np.random.default_rng(0).normal(size=(300, 2)) * 2 + [-17, 179]
    places[:, 1] = (places[:, 1] + 180) % 360 - 180
    page = show(pd.DataFrame(places, columns=["lat", "lon"]), "outliers --top 3")
    assert page.locator("#overview .shapelayer path").count() > 0
    ticks = [float(text.replace("\u2212", "-")) for text in texts(page, "#overview .xtick")]
    assert ticks[0] > 150 and -180 < ticks[-1] < -150
    assert "GSHHG" in page.text_content("#credit")


def test_input_text_stays_text(show):
    frame = SMALL[["x", "y"]].set_axis(HOSTILE[2:], axis=1)
    names = [*HOSTILE[:2], "__proto__"]
    frame = frame.assign(**dict.fromkeys(names, HOSTILE * 26))
    ids = " ".join(f"--id {shlex.quote(name)}" for name in names)
    page = show(frame, f"outliers -k 5 --top 4 {ids}", "<img src=x>&amp;.parquet")
    assert page.title() == page.text_content("h1") == "Outliers of <img src=x>&amp;.parquet"
    assert all(name in page.text_content("#facts") for name in frame)
    assert texts(page, "#details tbody th") == [*names, *HOSTILE[2:], "row"]
    assert column(page, HOSTILE[0]) == [HOSTILE[row % 4] for row in (10, 9, 100, 2)]
    assert column(page, "reason")[0].startswith(HOSTILE[2])
    for plot in ("#overview", "#close-up"):
        assert texts(page, f"{plot} .xtitle") + texts(page, f"{plot} .ytitle") == HOSTILE[2:]
    point_at_mark(page, 3)
    assert f"{HOSTILE[3]}: 0.5" in "".join(texts(page, "#overview .hovertext .line"))
    assert f"{HOSTILE[0]}: {HOSTILE[2]}" in texts(page, "#overview .hovertext .line")
    assert page.locator("a[href], img").count() == 0


def test_the_policy_refuses_requests_and_other_scripts(chromium, tmp_path):  # noqa: F811
    head, _ = write(tmp_path, SMALL, "outliers -k 2").read_text().split("<body>", 1)
    (tmp_path / "report.html").write_text(head, encoding="utf-8")
    page = chromium.new_page(offline=True)
    page.goto((tmp_path / "report.html").as_uri(), timeout=PATIENCE_MS)
    script = """patience => new Promise(resolve => {
        const refused = [];
        addEventListener("securitypolicyviolation", event => {
            if (refused.push(event.effectiveDirective) === 3) resolve(refused);
        });
        setTimeout(() => resolve(refused), patience);
        fetch("report.html").catch(() => {});
        new Image().src = "picture.png";
        document.body.appendChild(document.createElement("script")).text = "0";
    })"""
    refused = page.evaluate(script, PATIENCE_MS)
    page.close()
    assert sorted(refused) == ["connect-src", "img-src", "script-src-elem"]


def made_up_stats(count):
    ranks = [
        {
            "rows": 1000 + rank % 7,
            "eliminated": 900,
            "peak_bytes": 10**8,
            "seconds": {"read": 0.5, "local": 2.0},
            "bytes": {"read": 0, "local": 1000},
        }
        for rank in range(count)
    ]
    ranks[count // 3]["seconds"]["local"] = 8.0
    phases = {"read": {"seconds": 0.5, "bytes": 0}, "local": {"seconds": 8, "bytes": 1000 * count}}
    return {"rows": 1000 * count, "eliminated": 900 * count, "phases": phases, "ranks": ranks}


def test_pairs_on_ten_thousand_ranks(show, monkeypatch):
    monkeypatch.setattr(report, "gather_stats", lambda job: made_up_stats(10_000))
    frame = pd.DataFrame({"x": [1, 1, 3, 4, 20.0], "y": [1, 1, 2, 2.5, 9]})
    page = show(frame, "pairs --within 1.5")
    assert column(page, "row") == ["0", "1", "2", "3"]
    assert column(page, "difference") == ["the same values", "they differ in x by 1 and y by 0.5"]
    page.click("#next")
    ends = trace(page, "#close-up", "first") + trace(page, "#close-up", "second")
    assert ends == trace(page, "#overview", "selected") == [[3, 2], [4, 2.5]]
    for value, count in [("0", "1 pair"), ("1.5", "2 pairs"), ("9", "at least 2 pairs")]:
        page.fill("#threshold", value)
        assert page.text_content("#threshold-count") == count
        assert page.text_content("#threshold-option") == f"--within {value}"

    assert page.is_hidden("#phase-time")
    page.click("summary")
    expect(page.locator("#phase-time .bartext")).to_have_text(["500 ms", "8 s"])
    assert texts(page, "#phase-bytes .bartext") == ["0 B", "10 MB"]
    assert texts(page, "#elimination .bartext") == ["10,000,000 (100%)", "9,000,000 (90%)"]
    # The one slow rank is not averaged away.
    local = page.locator("#rank-time").evaluate("plot => plot.data[1].hovertext")
    assert len(local) == 64 and "<b>rank 3333</b><br>local: 8 s" in local
    page.select_option("#measure", "Peak memory")
    assert "largest 100 MB" in page.text_content("#rank-load-note")
    assert (
        len(str(describe_work(made_up_stats(10_000))))
        < len(str(describe_work(made_up_stats(64)))) + 2000
    )


def test_no_results_in_a_constant_column(show):
    page = show(
        pd.DataFrame({"x": [3.0] * 5, "y": np.arange(5) / 2}), "pairs --within 0 --columns x,y"
    )
    assert page.text_content("#results-note") == "None were found."
    assert page.is_hidden("#close-up") and page.is_hidden("#results") and page.is_hidden("#scores")
    assert len(trace(page, "#overview", "rows")) == 5
