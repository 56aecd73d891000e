"""Options as commands take them, and real reports in a real browser."""

import sys

import numpy as np
import pandas as pd
import pytest
from browser import chromium, visit  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal
from opening import command
from running import load, run, save

from dtolf_mpi import lof_scores, top_outliers


@pytest.fixture
def places(tmp_path):
    """Row 3 has no latitude, and row 200 lies a degree east of the others, across the date line."""
    angles = np.random.default_rng(0).normal(size=(300, 2)) / 100 + [179.5, 0]
    angles[3, 1], angles[200] = np.nan, [-179.5, 0]
    frame = pd.DataFrame(angles, columns=["lon", "lat"]).assign(
        name=[f"<b>{n}" for n in range(300)]
    )
    frame.to_csv(tmp_path / "places.csv", index=False)
    return frame


def test_a_map_is_explained_and_reported_in_the_numbers_of_the_input(places, tmp_path, visit):  # noqa: F811
    options = "-k 5,9 --top 3 --missing drop --id name --explain -o top.csv --report page.html"
    done = run("dtolf", "outliers", "places.csv", *options.split(), ranks=2, cwd=tmp_path)
    assert "haversine, in metres, with lat as the latitude" in done.stderr
    table, kept = pd.read_csv(tmp_path / "top.csv"), places.dropna()
    expected = top_outliers(kept[["lon", "lat"]], [5, 9], 3, explain=True).to_pandas()
    assert_array_equal(table["row"], kept.index[expected["row"]])
    assert_allclose(table["lof_k5"], expected["lof_k5"])
    neighbours = kept.index[list(map(int, expected["neighbours"].iloc[0].split()))]
    assert table["neighbours"][0] == " ".join(map(str, neighbours))
    assert table.loc[0, ["row", "set_apart_by"]].tolist() == [200, "lon high 100%"]

    page = visit(tmp_path / "page.html")
    assert "<b>200" in page.locator("#results tbody tr").first.inner_text()
    assert "about 110 km to the west" in page.text_content("#close-up-note")
    assert "1 of 300 rows, for missing values" in page.text_content("#facts")
    traces = page.locator("#close-up").evaluate("plot => plot.data.map(trace => [...trace.x])")
    (around,), (own,) = ([x for x in traces if len(x) == count] for count in (9, 1))
    assert_allclose(np.subtract(around, own), -1, rtol=0.05)
    assert page.locator("#work:not([open])").count() == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("columns", "words"),
    [
        (30, "outliers"),
        (1, "outliers"),
        (3, "pairs"),
        (3, "pairs --within 0"),
        (4, "pairs --metric lsh"),
    ],
)
def test_every_kind_of_result_is_drawn(columns, words, tmp_path, visit):  # noqa: F811
    path = save(tmp_path / "points.h5", np.random.default_rng(0).normal(size=(400, columns)))
    command(*words.split(), path, "--top", 7, "--report", tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    assert page.locator("#overview .scatterlayer .point").count() >= 400
    assert (page.locator("#results tbody tr").count() == 7) == ("within" not in words)


def test_new_rows_against_a_store_in_a_periodic_box(tmp_path):
    old, new = np.split(np.random.default_rng(0).random((900, 2)) * 12, [700])
    command("partition", save(tmp_path / "old.h5", old), "-o", tmp_path / "store.h5")
    options = "--reference store.h5 -k 4,8 --periodic 10 --resolution 0.01 -o lof.h5"
    run("dtolf", "scores", save(tmp_path / "new.h5", new), *options.split(), ranks=3, cwd=tmp_path)
    expected = lof_scores(new, 4, reference=old, periodic=10, resolution=0.01)
    assert_array_equal(load(tmp_path / "lof.h5", "lof_k4"), expected)


def test_a_plain_run_imports_no_optional_library(points_file):
    done = run(sys.executable, "-Ximporttime", "-m", "dtolf_mpi", "outliers", points_file)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "h5py" in imported
    assert not imported & {"hdf5plugin", "pandas", "plotly", "pyarrow", "sklearn"}
