"""The manual's examples run as they are written, and give what the text says.

Every sample table holds the same points, so a result's name says what it must hold. Lines that
install, build or submit are passed over.
"""

import doctest
import inspect
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from running import load, run, save
from scipy.spatial import KDTree
from sklearn.cluster import DBSCAN

import dtolf_mpi

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]

POINTS = np.random.default_rng(0).normal(size=(300, 2))
EMBEDDINGS = np.random.default_rng(1).normal(size=(200, 24))


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    lines = "".join(examples(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if line.startswith(("dtolf", "mpiexec"))]


def run_commands(page):
    """What each printed."""
    return [run("sh", "-c", line) for line in commands(page)]


def run_python(page):
    """The variables that each example leaves. One that needs ranks has a test of its own."""
    found = []
    for code in examples(page, "python"):
        if "mpi4py" not in code:
            exec(code, variables := {})
            found.append(SimpleNamespace(**variables))
    return found


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(POINTS, columns=["x", "y"])
    frame.assign(name=[f"n{row}" for row in frame.index]).to_csv("stations.csv", index=False)
    np.save("embeddings.npy", EMBEDDINGS)
    save("points.h5", POINTS)
    for day, rows in enumerate(np.split(frame.index.to_numpy(), 2)):
        save(f"day-{day}.h5", POINTS[rows], serial=1000 + rows)
        frame.loc[rows].to_parquet(f"day-{day}.parquet")
    pd.DataFrame({"x": [np.nan], "y": [0.5]}).to_parquet("day-2.parquet")


def check_top(table, points=POINTS, top=100):
    scores = oracle.lof_by_tree(points, 20)
    assert_array_equal(table["row"], np.argsort(-scores)[:top])
    assert_allclose(table["lof"], scores[table["row"]], rtol=1e-8)


def test_the_readme():
    (example,) = run_python("README.md")
    points = np.random.default_rng(0).normal(size=(100_000, 2))
    check_top(example.top.columns(), points, 10)

    explained, *_ = run_commands("README.md")
    assert explained.stdout.split()[:4] == ["row", "lof", "k_distance", "copies"]
    assert "Outliers of stations.csv" in Path("report.html").read_text()
    check_top(top := pd.read_csv("top.csv"))
    assert_array_equal(load("clean.h5"), np.delete(POINTS, top["row"], axis=0))
    expected = pd.DataFrame(oracle.pairs([EMBEDDINGS], 1000, metric="cosine"))
    assert_allclose(pd.read_csv("pairs.csv"), expected, rtol=1e-12)
    assert_array_equal(load("graph.h5", "neighbour"), KDTree(POINTS).query(POINTS, 21)[1][:, 1:])


@pytest.mark.slow
def test_running_alone_and_on_ranks():
    alone, *_ = run_commands("docs/usage.md")
    rows, scores = np.loadtxt(alone.stdout.splitlines()[1:], usecols=(0, 1), unpack=True)
    check_top({"row": rows.astype(int), "lof": scores})
    check_top(pd.read_csv("top.csv"))
    nearest = KDTree(POINTS).query(POINTS, 6)[1][:, 1:].ravel()
    assert pd.read_csv("neighbours.csv")["neighbour_name"].tolist() == [f"n{n}" for n in nearest]


def test_the_functions_and_the_estimator():
    functions, frames, near, clusters, estimator = run_python("docs/usage.md")
    tree = KDTree(near.points)
    assert_array_equal(near.found.neighbour, tree.query(near.points, 6)[1][:, 1:])
    assert_allclose(near.near.distance, tree.query(near.new, 5, distance_upper_bound=0.2)[0])
    assert_array_equal(clusters.labels, DBSCAN(eps=0.1).fit_predict(clusters.points))
    assert_array_equal(functions.top.row, np.argsort(-functions.scores)[:10])
    pairs, points = functions.pairs, functions.points
    assert len(pairs) == 10
    assert_allclose(pairs.distance, np.hypot(*(points[pairs.row_a] - points[pairs.row_b]).T))
    assert frames.top.index.tolist() == [f"n{row}" for row in frames.top["row"]]
    check_top(frames.top, top=5)
    assert 0 < len(estimator.top) < len(estimator.new) / 20
    assert np.median(np.hypot(*estimator.top.T)) > 2


@pytest.mark.slow
def test_each_rank_passes_its_own_rows():
    (code,) = (code for code in examples("docs/usage.md", "python") if "mpi4py" in code)
    Path("script.py").write_text(f"{code}top.to_pandas().to_csv(f'{{comm.rank}}.csv')\n")
    run(sys.executable, "-m", "mpi4py", "script.py", ranks=2)
    points = np.vstack([np.random.default_rng(rank).normal(size=(100_000, 2)) for rank in (0, 1)])
    check_top(pd.read_csv("0.csv"), points)
    assert Path("0.csv").read_text() == Path("1.csv").read_text()


@pytest.mark.slow
def test_files():
    info, _, scores, *_ = run_commands("docs/files.md")
    assert len(pd.read_csv("clean.csv")) == (oracle.lof(POINTS, 20)[0] <= 2).sum()
    kept = KDTree(pd.read_parquet("distinct.parquet")[["x", "y"]])
    assert not kept.query_pairs(0.05) and 0 < kept.query(POINTS)[0].max() <= 0.05
    assert re.search(r"name +left out: text", info.stdout)
    check_top(top := pd.read_csv("top.csv"))
    assert top["name"].tolist() == [f"n{row}" for row in top["row"]]
    assert "dropped 1 of 301 rows" in scores.stderr
    assert_allclose(pd.read_parquet("lof.parquet")["lof"], [*oracle.lof(POINTS, 20)[0], np.nan])


@pytest.mark.slow
def test_the_store():
    run_commands("docs/store.md")
    check_top(top := pd.read_csv("top.csv"))
    assert_array_equal(top["serial"], 1000 + top["row"])
    (first,) = run_python("docs/store.md")
    assert 0 < len(first.rows) < len(POINTS)
    assert_array_equal(first.points, POINTS[first.rows])


@pytest.mark.slow
def test_choosing_a_threshold():
    run_commands("docs/choosing.md")
    is_odd = oracle.lof(POINTS, 20)[0] > 2
    assert sorted(pd.read_csv("odd.csv")["row"]) == np.flatnonzero(is_odd).tolist() != []
    assert_allclose(pd.read_csv("clean.csv")[["x", "y"]], POINTS[~is_odd])


@pytest.mark.slow
def test_results():
    pd.DataFrame(POINTS, columns=["lon", "lat"]).to_csv("towns.csv", index=False)
    run_commands("docs/results.md")
    check_top(top := pd.read_parquet("odd.parquet"))
    assert top["name"].tolist() == [f"n{row}" for row in top["row"]]
    pairs = pd.read_csv("close.csv")
    assert pairs["name_b"].tolist() == [f"n{row}" for row in pairs["row_b"]]
    assert Path("scored.geojson").read_text().count('"Point"') == len(POINTS)


def test_the_model_of_a_ranking():
    (example,) = run_python("docs/architecture.md")
    assert example.top.tolist() == [(-3.0, 4), (-1.0, 0)]


PUBLIC = [*dtolf_mpi.__all__, "KNeighborsTransformer", "LocalOutlierFactor"]


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_name_has_an_example_that_runs_and_a_readable_signature(name):
    public = getattr(dtolf_mpi, name)
    ours = (kind for kind in getattr(public, "__mro__", ()) if "dtolf_mpi" in kind.__module__)
    members = [getattr(public, key) for kind in ours for key in vars(kind) if key[0] != "_"]
    for each in [public, *filter(inspect.isfunction, members)]:
        if each.__module__.startswith("sklearn"):  # it gives each estimator some of its own
            continue
        variables = {key: getattr(dtolf_mpi, key) for key in PUBLIC}
        test = doctest.DocTestParser().get_doctest(each.__doc__ or "", variables, name, None, 0)
        failed, tried = doctest.DocTestRunner().run(test)
        assert (failed, bool(tried)) == (0, True), each
        if each not in (dtolf_mpi.InputError, dtolf_mpi.Options):  # these have no signature
            assert "numpy." not in str(inspect.signature(each))


def test_every_page_with_an_example_has_a_test_above():
    with_examples = {page for page in PAGES if commands(page) or examples(page, "python")}
    tested = re.findall(r'run_(?:commands|python)\("([^"]+)"\)', Path(__file__).read_text())
    assert with_examples == {*tested, "docs/tasks.md"}  # test_recipes.py runs that page
