"""Published answers and real inputs, from the folder DTOLF_DATA."""

import shutil
from pathlib import Path

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from running import load, run

from dtolf_mpi import lof_scores


@pytest.mark.parametrize("duplicates", ["distinct", "count"])
def test_elkis_answer(duplicates, outside_data):
    table = np.genfromtxt(outside_data / "known" / "elki-6d.ascii", str)
    scores, noise = (
        lof_scores(table[:, :6].astype(float), 10, duplicates=duplicates),
        table[:, 6] == "Noise",
    )
    assert scores[1292] == pytest.approx(1.1945314199156365, rel=1e-12)
    roc_auc = (np.sign(scores[noise, None] - scores[~noise]).mean() + 1) / 2
    assert roc_auc == pytest.approx(0.8921680672268908, rel=1e-12)


@pytest.mark.parametrize("duplicates", ["distinct", "count"])
def test_rs_answer(duplicates, outside_data):
    points = np.loadtxt(outside_data / "known" / "r-blobs600.csv", delimiter=",")
    expected = np.loadtxt(outside_data / "known" / "r-blobs600-lof-k4.txt")
    assert_allclose(lof_scores(points, 4, duplicates=duplicates), expected, rtol=0, atol=5.1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "k"),
    [("osm_nodes", 6), ("tiger_segments", 6), ("gshhg_shoreline", 6), ("sdss_quasars", 20)],
)
def test_whole_real_inputs_agree_with_a_tree_reference(name, k, outside_data, tmp_path):
    path = outside_data / "data" / f"{name}.h5"
    run("dtolf", "outliers", path, "-k", k, "--top", 1000, "-o", tmp_path / "top.h5", ranks=2)
    run("dtolf", "scores", path, "-k", k, "-o", tmp_path / "lof.h5", ranks=3)
    points, scores = load(path), load(tmp_path / "lof.h5", "lof")
    assert_allclose(scores, oracle.lof_by_tree(points, k), rtol=1e-12)
    rows, copies = oracle.top_rows(points, scores, 1000)
    for column, expected in [("row", rows), ("lof", scores[rows]), ("copies", copies)]:
        assert_array_equal(load(tmp_path / "top.h5", column), expected)


def test_the_readme_shows_what_its_first_commands_give(outside_data, tmp_path):
    readme = (Path(__file__).parent.parent / "README.md").read_text()
    shutil.copy(outside_data / "data/csv/airports.csv", tmp_path)
    for shown in readme.split("```console\n")[1].partition("```")[0].split("$ ")[1:]:
        line, _, output = shown.partition("\n")
        assert run(*line.split(), cwd=tmp_path).stdout == output
    lines = [len(path.read_text().splitlines()) for path in sorted(tmp_path.glob("*.csv"))]
    assert lines[0] - lines[1] == 3
