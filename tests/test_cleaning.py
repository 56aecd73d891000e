"""Cleaned data equals the input without some rows, as each format's usual library reads both."""

import numpy as np
import pandas as pd
import pytest
from cleaning_cases import KEPT, REMOVED, SUFFIXES, clean, clean_all
from numpy.testing import assert_array_equal
from opening import command, ids_of, opened, read
from running import on_ranks, save
from writers import FRAME, IDS, INPUTS, NAMED, NAMES, POINTS, WITHOUT_IDS, made

from dtolf_mpi import InputError

pytestmark = [
    pytest.mark.usefixtures("small_cleaned_blocks"),
    pytest.mark.filterwarnings("ignore:serializing objects with pickle"),  # by to_hdf
]


def conversions():
    """Each input goes to one format by default, and to the others in the slow tests."""
    for number, name in enumerate(INPUTS):
        for place, suffix in enumerate(SUFFIXES):
            yield pytest.param(name, suffix, marks=[pytest.mark.slow] * bool((number - place) % 5))


@pytest.mark.parametrize(("name", "suffix"), list(conversions()))
def test_any_input_reads_back_from_any_format(name, suffix, tmp_path):
    path = clean(made(name, tmp_path), tmp_path / f"kept{suffix}")
    names = read(tmp_path / name)[0]
    # Labels and the like are now columns too.
    words = ["--columns", ",".join(names)]
    if names[0].startswith("v_") and (
        suffix == ".h5" or f"{name}{suffix}" == "tensors.parquet.npy"
    ):
        words = []  # the vectors are now a plain array
    assert_array_equal(read(path, *words)[1], POINTS[KEPT])
    if name in NAMED and name not in WITHOUT_IDS:
        assert ids_of(opened(path, *words, "--id", "name"), "name") == [IDS[row] for row in KEPT]


def test_a_store_gives_its_rows_in_order_with_their_ids(tmp_path):
    frame = FRAME.assign(x=FRAME.x.where(FRAME.index % 50 != 3))
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    command("partition", path, "--id", "name", "--missing", "drop", "-o", tmp_path / "store.h5")
    found = pd.read_parquet(clean(tmp_path / "store.h5", tmp_path / "kept.parquet"))
    assert found.name.tolist() == [NAMES[row] for row in KEPT]
    assert_array_equal(found[list("xyz")], np.where(frame[["x"]].isna(), np.nan, POINTS)[KEPT])


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".las"])
def test_no_row_need_remain(suffix, tmp_path):
    for name in ("a.parquet", "a.fits", "columns.h5", "a.las"):
        assert clean(made(name, tmp_path), tmp_path / f"kept{suffix}", range(300)).stat().st_size


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("kept.xlsx", "needs one of .csv, "),
        ("kept.jsonl", "needs one of .csv, "),
        ("kept.fits.gz", "needs one of .csv, "),
        ("kept.las", "LAS needs the columns x, y and z, but the input has x, y"),
    ],
)
def test_an_output_that_cannot_hold_the_input_is_refused(name, fault, tmp_path):
    with pytest.raises(InputError, match=fault):
        clean(FRAME[["x", "y"]], tmp_path / name, before_writing=pytest.fail)


def test_a_changed_input_leaves_the_old_output(tmp_path):
    path, kept = save(tmp_path / "a.h5", POINTS), tmp_path / "kept.csv"
    kept.write_text("old")
    with pytest.raises(InputError, match="was changed while it was read"):
        clean(path, kept, before_writing=lambda: save(path, POINTS[::-1]))
    assert kept.read_text() == "old" and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("ranks", [3, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 5))])
def test_ranks_write_the_same_bytes(ranks, tmp_path, monkeypatch):
    monkeypatch.undo()
    inputs, alone, together = folders = [tmp_path / name for name in "abc"]
    for folder in folders:
        folder.mkdir()
    for name in ("a.csv", "a.parquet", "columns.h5"):
        made(name, inputs)
    command("partition", inputs / "a.csv", "--id", "name", "-o", inputs / "store.h5")
    clean_all(inputs, alone)
    on_ranks(ranks, "clean_all", inputs, together)
    assert len(REMOVED) > ranks and len(list(together.iterdir())) == 20
    for path in alone.iterdir():
        assert (together / path.name).read_bytes() == path.read_bytes(), path.name
