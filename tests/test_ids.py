"""Ids arrive unchanged by every route, and cost only their own bytes."""

import json
import os

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from opening import command, ids_of, opened, printed, read_csv
from running import load, run, save

from dtolf_mpi import InputError, closest_pairs, lof_scores
from dtolf_mpi.data import ids, loader

POINTS = np.random.default_rng(0).normal(size=(400, 2))
NAMES = ["NA", "007", "", " é ", "x" * 3000, *(f"n{row}" for row in range(5, 400))]
FRAME = pd.DataFrame(POINTS, columns=["x", "y"]).assign(name=NAMES, key=2**60 + np.arange(400))

WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.h5": lambda frame, path: save(
        path,
        frame[["x", "y"]].to_numpy(),
        name=np.array(frame["name"], h5py.string_dtype()),
        key=frame["key"],
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_several_ids_of_uneven_length_pass_through_a_store_into_each_format(
    name, tmp_path, monkeypatch
):
    monkeypatch.setattr(ids, "_BLOCK_BYTES", 9000)
    WRITERS[name](FRAME, path := tmp_path / name)
    command("partition", path, "--id", "name", "--id", "key", "-o", store := tmp_path / "store.h5")
    for suffix in ("csv", "parquet", "h5"):
        command("scores", store, "-o", tmp_path / f"lof.{suffix}")
    assert read_csv(tmp_path / "lof.csv")["name"] == NAMES
    assert pd.read_parquet(tmp_path / "lof.parquet")["name"].tolist() == NAMES
    assert [cell.decode() for cell in load(tmp_path / "lof.h5", "name")] == NAMES
    assert list(map(int, load(tmp_path / "lof.h5", "key"))) == FRAME["key"].tolist()
    assert (tmp_path / "lof.h5").stat().st_size < 60_000
    pairs = closest_pairs(store, within=9)
    assert pairs.ids["name_b"].tolist() == [NAMES[row] for row in pairs.row_b]


def test_ids_of_several_types_become_text(tmp_path):
    FRAME[:2].to_parquet(tmp_path / "a.parquet")
    FRAME[2:4].assign(key=[0.5, 1.5]).to_parquet(tmp_path / "b.parquet")
    rows = opened(tmp_path / "a.parquet", tmp_path / "b.parquet", "--id", "KEY")
    assert ids_of(rows, "key") == [b"%d" % 2**60, b"%d" % (2**60 + 1), b"0.5", b"1.5"]


def test_json_keeps_dates_and_large_integers_as_written(tmp_path):
    lines = ({"x": n + 0.5, "day": f"2024-05-0{n + 1}", "key": 2**64 - 1 - n} for n in range(2))
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, lines)))
    rows = opened(path, "--id", "day", "--id", "key")
    assert ids_of(rows, "day") == [b"2024-05-01", b"2024-05-02"]
    assert ids_of(rows, "key") == [2**64 - 1, 2**64 - 2]


def test_a_store_does_not_lose_its_ids_unasked(tmp_path):
    FRAME.to_csv(tmp_path / "a.csv")
    FRAME[["x", "y"]].to_csv(bare := tmp_path / "b.csv")
    command("partition", tmp_path / "a.csv", "--id", "name", "-o", store := tmp_path / "store.h5")
    assert "lacks the id 'name'" in printed("pairs", store, bare)
    assert printed("pairs", store, bare, "--id", "none").split()[:4] == [
        *("row_a", "row_b", "distance", "0")
    ]


def test_the_second_input_may_name_its_own(tmp_path):
    other = FRAME.rename(columns={"x": "u", "y": "v", "name": "title"})
    options = {"id": "name", "against_id": "title", "against_columns": ["u", "v"]}
    table = closest_pairs(FRAME, 400, against=other, columns=["x", "y"], **options).to_pandas()
    assert table["name_a"].tolist() == table["title_b"].tolist() == NAMES


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("long_rows", [1, 20_000], ids=["one long id", "all long"])
def test_long_ids_stay_within_the_cap(name, long_rows, tmp_path):
    rows = 100_000 if long_rows == 1 else long_rows
    names = [f"{row}" + "x" * 30_000 * (row < long_rows) for row in range(rows)]
    frame = pd.DataFrame(np.random.default_rng(0).random((rows, 2)), columns=["x", "y"])
    WRITERS[name](frame.assign(name=names, key=0), tmp_path / name)
    for words in ("scores -o lof.parquet", "scores -o lof.h5", "pairs --top 9000 -o a.csv.csv"):
        options = f"{words} {name} --id name --memory 500M --stats stats.json"
        run("dtolf", *options.split(), cwd=tmp_path)
        assert (
            json.loads((tmp_path / "stats.json").read_text())["ranks"][0]["peak_bytes"] < 500 << 20
        )
    assert pd.read_parquet(tmp_path / "lof.parquet")["name"].tolist() == names


def replace_file(path):
    (draft := path.with_name("draft")).write_bytes(path.read_bytes())
    draft.replace(path)


def rewrite_in_place(path):
    status = path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:  # the clock of files is coarse
        path.write_bytes(path.read_bytes())
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("change", [replace_file, rewrite_in_place])
@pytest.mark.parametrize("name", WRITERS)
def test_an_input_that_changes_during_a_run_is_an_error(name, change, tmp_path, monkeypatch):
    """HDF5 rows are read only when the job needs them, and the others at once."""
    WRITERS[name](FRAME, path := tmp_path / name)
    expected, load_chunk = lof_scores(path), loader.Part.load

    def changing(part, chunk):
        change(path)
        return load_chunk(part, chunk)

    with monkeypatch.context() as patches, pytest.raises(InputError, match="was changed while"):
        patches.setattr(loader.Part, "load", changing)
        lof_scores(path)
    assert_array_equal(lof_scores(path), expected)
