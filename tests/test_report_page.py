import math

import numpy as np
import pytest
from browser import PATIENCE_MS, chromium, visit  # noqa: F401
from playwright.sync_api import expect

from dtolf_mpi.report.columns import describe_column
from dtolf_mpi.report.page import CloseUp, Picture, render

OUTLIERS = {
    "row": [10, 9, 100, 2],
    "lof": [math.inf, 10.5, 9.25, 2.0],
    "id": [2**63 - 1, 2**63 - 3, 2**63 - 2, -5],  # three of them are one double
    "depth": [1e-9, math.nan, -3.0, -20.0],
    "name": ["a10", "", "a9", "B"],
}
MARKS = np.array([[[1.0, 1.0]], [[8.0, 3.0]], [[11.0, 4.0]], [[1e12, 2.0]]])
HOSTILE = [
    "</script><script>document.body.remove()</script>",
    "<!--<script></title><img src=x onerror=alert(1)>",
    '<a href="x">y</a><b>z</b><br>&amp; &lt; &#65;',
    "%{x} $data ${script} $x^2$ \\u003c 名前",
]

pytestmark = pytest.mark.slow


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


def page_of(table=OUTLIERS, marks=MARKS, *, axes=("x", "y"), ranks=3, extent=(0, 10), **more):
    density = np.zeros((20, 40), np.int64)
    density[5, 30], density[6, 30] = 1000, 1
    picture = Picture(axes, density, np.array([extent, (0, 5)], float), marks)
    offsets = np.array([[1.0, 0.0], [0.0, 2.0], [-30.0, 1.0]])
    is_neighbour = np.array([True, True, False]) & (marks.shape[1] == 1)
    close_ups = [CloseUp(axes, m, m[0] + offsets, np.arange(3), is_neighbour) for m in marks]
    heading = {"title": "Outliers", "facts": {"k": 2}, "total": len(marks), **more}
    stats = made_up_stats(ranks)
    return render(table=table, picture=picture, close_ups=close_ups, stats=stats, **heading)


@pytest.fixture
def show(visit, tmp_path):  # noqa: F811
    def save_and_visit(*arguments, **options):
        path = tmp_path / "report.html"
        path.write_text(page_of(*arguments, **options), encoding="utf-8")
        return visit(path)

    return save_and_visit


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def column(page, place):
    return texts(page, f"tbody td:nth-child({place + 1})")


def trace(page, plot, name):
    found = page.locator(plot).evaluate("(p, name) => p.data.find(t => t.name === name)", name)
    return [list(point) for point in zip(found["x"], found["y"], strict=True)]


def point_at_mark(page, result):
    """Returns the mark's place on the screen, once its label shows. The best is drawn last."""
    box = page.locator("#overview .scatterlayer .point").nth(len(MARKS) - 1 - result).bounding_box()
    place = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(*place)
    expect(page.locator("#overview .hovertext")).to_contain_text(f"#{result + 1}")
    return place


def assert_selected(page, result):
    expect(page.locator("tr[aria-selected=true] td").first).to_have_text(str(result + 1))
    expect(page.locator("#close-up-note")).to_contain_text(f"row {OUTLIERS['row'][result]} ")
    assert trace(page, "#close-up", "outlier") == MARKS[result].tolist()


def test_every_plot_is_drawn_and_fits_a_narrow_window(show):
    page = show(total=12_345)
    assert page.locator("#overview .heatmaplayer image").count() == 1
    heat = page.locator("#overview").evaluate("plot => plot.data[0]")
    assert [heat["z"][line][30] for line in (5, 6, 7)] == [3, 0, None]
    assert (heat["x0"], heat["dx"], heat["y0"], heat["dy"]) == (0.125, 0.25, 0.125, 0.25)
    # A nearby mark widens the view; a wild one waits at its edge.
    wild, near, *_ = trace(page, "#overview", "results")
    assert near == [11, 4] and 11 < wild[0] < 12
    assert "Diamonds" in page.text_content("#overview-note")

    assert trace(page, "#close-up", "neighbours") == [[2, 1], [1, 3]]
    points = page.locator("#close-up .scatterlayer .point").all()
    other, right, above = (point.bounding_box() for point in points[:3])
    scale = (right["y"] - above["y"]) / 2
    assert right["x"] - above["x"] == pytest.approx(scale, rel=0.02)
    assert other["x"] < above["x"]

    assert "The first 4 of 12,345" in page.text_content("#results-note")
    assert texts(page, "#phase-time .bartext") == ["500 ms", "8 s"]
    assert texts(page, "#phase-bytes .bartext") == ["0 B", "3 kB"]
    assert texts(page, "#elimination .bartext") == ["3,000 (100%)", "2,700 (90%)"]
    assert trace(page, "#rank-time", "local") == [[0, 2], [1, 8], [2, 2]]
    assert trace(page, "#rank-load", "Rows") == [[0, 1000], [1, 1001], [2, 1002]]
    page.select_option("#measure", "Peak memory")
    assert "largest 100 MB" in page.text_content("#rank-load-note")

    page.set_viewport_size({"width": 380, "height": 800})
    for plot in page.locator(".plot").all():
        expect(plot.locator(".main-svg").first).to_have_css("width", "326px")
    assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_sorting_and_selecting(show):
    page = show()
    assert column(page, 3) == list(map(str, OUTLIERS["id"]))
    assert_selected(page, 0)
    page.mouse.click(*point_at_mark(page, 2))
    assert_selected(page, 2)
    assert trace(page, "#overview", "selected") == [[11, 4]]
    # Zooming out returns to this result, not to the first that was shown.
    area, ticks = page.locator("#close-up .nsewdrag"), page.locator("#close-up .xaxislayer-above")
    page.evaluate("Plotly.relayout('close-up', {'xaxis.range': [500, 600]})")
    expect(ticks).to_contain_text("500")
    area.dblclick(force=True, position={"x": 5, "y": 5})
    expect(ticks).not_to_contain_text("500")
    low, high = page.locator("#close-up").evaluate("plot => plot.layout.xaxis.range")
    assert low < -19 and high > 12

    for name, ascending, descending in [
        ("lof", "4321", "1234"),
        ("id", "4231", "1324"),
        ("depth", "4312", "1342"),
        ("name", "3142", "4132"),
        ("row", "4213", "3124"),
    ]:
        for order in (ascending, descending):
            page.get_by_role("button", name=name, exact=True).press("Enter")
            assert "".join(column(page, 0)) == order, name

    page.locator("tbody tr").nth(1).click()
    assert_selected(page, 0)
    for key, result in [("ArrowDown", 1), ("End", 3), ("ArrowDown", 3), ("Home", 2)]:
        page.keyboard.press(key)
        assert_selected(page, result)
    assert page.is_disabled("#previous")
    page.click("#next")
    assert_selected(page, 0)
    page.get_by_role("button", name="name", exact=True).press("Tab")
    page.keyboard.press("ArrowUp")
    assert_selected(page, 2)


def test_input_text_stays_text(show):
    title = " ".join(HOSTILE)
    table = dict.fromkeys([*HOSTILE, "__proto__", "7"], HOSTILE)
    facts = {text: text for text in HOSTILE}
    page = show(table, axes=tuple(HOSTILE[2:]), title=title, facts=facts)
    assert page.title() == page.text_content("h1") == title
    assert texts(page, "dt") == texts(page, "dd") == column(page, 1) == HOSTILE
    assert texts(page, "th") == ["#", *table]
    for plot in ("#overview", "#close-up"):
        assert texts(page, f"{plot} .xtitle") + texts(page, f"{plot} .ytitle") == HOSTILE[2:]
    for result in (2, 3):
        point_at_mark(page, result)
        lines = texts(page, "#overview .hovertext .line")
        assert lines[1:] == [f"{name}: {HOSTILE[result]}" for name in table]
    assert page.locator("a[href], img").count() == 0


def test_the_policy_refuses_requests_and_other_scripts(chromium, tmp_path):  # noqa: F811
    head, _ = page_of().split("<body>", 1)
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


def test_pairs_on_ten_thousand_ranks(show):
    marks = np.array([[[1.0, 1.0], [1.0, 1.0]], [[3.0, 2.0], [4.0, 2.5]], [[np.inf, np.nan]] * 2])
    table = {"row_a": [1, 2, 3], "row_b": [5, 6, 7], "distance": [0.0, 1.1, math.inf]}
    page = show(table, marks, ranks=10_000)
    assert page.text_content("#results-title") == "Pairs"
    assert column(page, 3) == ["0.0", "1.1", "inf"]
    page.click("#next")
    ends = trace(page, "#close-up", "row a") + trace(page, "#close-up", "row b")
    assert ends == trace(page, "#overview", "selected") == marks[1].tolist()
    page.click("#next")
    assert trace(page, "#close-up", "row a") == [[None, None]]
    # The one slow rank is not averaged away.
    local = page.locator("#rank-time").evaluate("plot => plot.data[1].hovertext")
    assert len(local) == 64 and "<b>rank 3333</b><br>local: 8 s" in local


def test_no_results_in_a_constant_column(show):
    page = show({"row_a": [], "row_b": []}, np.empty((0, 2, 2)), ranks=1, extent=(3, 3))
    assert page.text_content("#results-note") == "None were found."
    assert page.is_hidden("#close-up") and page.is_hidden("#results")
    assert page.locator("#overview .heatmaplayer image").bounding_box()["width"] > 500


def test_size_does_not_grow_with_the_ranks():
    assert len(page_of(ranks=10_000)) < len(page_of(ranks=64)) + 2000


def test_a_file_name_that_is_not_utf8_can_be_saved():
    assert b"<title>caf?.csv</title>" in page_of(title="caf\udce9.csv").encode()


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([1.5, 20.25, None], ["1.50", "20.25", ""]),
        ([-122.41941559, 3.0], ["-122.4194", "3.0000"]),
        ([5e6, 0.001234567], ["5000000.00000", "0.00123"]),
        ([1e-300, math.inf, math.nan], ["1.0000e-300", "inf", "nan"]),
    ],
)
def test_a_column_of_floats_has_one_format(values, shown):
    assert describe_column("x", values)["shown"] == shown
