"""Which columns and rows are used, what is said about it, and the numbers that rows keep."""

import logging
import re
import shlex

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from opening import command, opened, parse, read, read_csv
from running import run, save

from dtolf_mpi import InputError, closest_pairs, lof_scores, top_outliers
from dtolf_mpi.cli.info import describe
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.team import Team

RANDOM = np.random.default_rng(0)
POINTS = RANDOM.normal(size=(300, 2))
FRAME = pd.DataFrame(POINTS, columns=["x", "y (mm)"])
ROWS = np.arange(300)


@pytest.mark.parametrize("name", ["id", "Sample Number", "userID", "EVA_NR", "Class", "is_fraud"])
def test_whole_numbers_named_as_ids_or_labels_are_left_out(name, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    FRAME.assign(**{name: ROWS % 40}).to_csv(tmp_path / "a.csv", index=False)
    assert read(tmp_path / "a.csv")[0] == ["x", "y (mm)"]
    assert f"columns used: x, y (mm); left out: {name} (" in caplog.text


def test_measurements_are_used_whatever_their_names(tmp_path):
    extra = {"refractive index": POINTS[:, 0] ** 2, "mass": RANDOM.integers(99, size=300)}
    FRAME.assign(**extra).to_csv(tmp_path / "a.csv", index=False)
    assert read(tmp_path / "a.csv")[0] == ["x", "y (mm)", *extra]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("values", "finding"),
    [(ROWS + 1.0, "a row counter"), (ROWS * 7919 % 10007, "an id"), (ROWS % 3, "a label")],
)
def test_a_column_in_doubt_is_asked_about_in_words_that_work(values, finding, suffix, tmp_path):
    getattr(FRAME.assign(n=values), f"to_{suffix}")(path := tmp_path / f"a.{suffix}", index=False)
    with pytest.raises(InputError, match=f"'n' may be {finding}") as error:
        read(path)
    options = re.search("give (.*) to leave it out, or (.*) to use it", str(error.value)).groups()
    assert [read(path, *shlex.split(each))[1].shape[1] for each in options] == [2, 3]
    assert read(path, "--id", "n")[0] == ["x", "y (mm)"]


def test_plain_arrays_are_asked_about_too(tmp_path):
    np.save(path := tmp_path / "a.npy", np.column_stack([ROWS, RANDOM.random((300, 30))]))
    with pytest.raises(InputError, match="'x0' may be a row counter; give --columns 1-30 to"):
        read(path)
    assert read(path, "--columns", "1-30")[0] == read(path, "--id", 0)[0]
    with pytest.raises(InputError, match="'x2' may be a label"):
        read(save(tmp_path / "a.h5", np.column_stack([POINTS, ROWS % 2])))


@pytest.mark.parametrize(
    ("wanted", "message"),
    [("z", r"no column 'z': it has 'x', 'y \(mm\)'"), ("1-2", "are 0 to 1"), ("x,0", "twice")],
)
def test_bad_choices(wanted, message, tmp_path):
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.csv", "--columns", wanted)


def test_inputs_that_are_compared_match_by_name(tmp_path):
    a, b, output = (tmp_path / name for name in ("a.csv", "b.parquet", "pairs.csv"))
    FRAME.to_csv(a)
    FRAME[["y (mm)", "x"]].to_parquet(b)
    command("pairs", a, "--against", b, "-o", output)
    assert set(read_csv(output)["distance"]) == {"0.0"}
    FRAME.rename(columns={"x": "z"}).to_parquet(b)
    with pytest.raises(InputError, match=r"give --columns 'x,y \(mm\)' --against-columns 'z,y"):
        command("pairs", a, "--against", b)


def test_info_shows_a_doubt_and_does_not_fail(tmp_path, capsys):
    FRAME.assign(n=ROWS % 2).to_csv(path := tmp_path / "a.csv", sep=";", decimal=",")
    describe(Job(Team(None)), parse("info", path))
    shown = " ".join(capsys.readouterr().out.split())
    assert "delimiter ';', decimal ',', header on line 1" in shown
    assert "0 index left out: the index 1 x used 2 y (mm) used 3 n in doubt" in shown
    describe(Job(Team(None)), parse("info", path, "--columns", "x"))
    assert "rows 300" in " ".join(capsys.readouterr().out.split())


KEPT = np.flatnonzero((ROWS > 110) & (ROWS % 7 != 5))  # on three ranks, the first keeps none
GAPPY = np.where(np.isin(ROWS, KEPT)[:, None], POINTS, [1.5, np.nan])
IDS = [f"{row:04}" for row in ROWS]


def check_scores(path):
    table, expected = read_csv(path), np.full(300, np.nan)
    expected[KEPT] = lof_scores(POINTS[KEPT])
    assert (table["row"], table["name"]) == (list(map(str, ROWS)), IDS)
    assert_array_equal(np.array(table["lof"], float), expected)


def test_dropped_rows_keep_their_numbers_in_every_result_and_in_a_store(tmp_path):
    flat = save(tmp_path / "a.h5", GAPPY, name=np.array(IDS, "S")), "--id", "name"
    with pytest.raises(InputError, match=r"a\.h5, column 1, row 0: .*--missing drop"):
        command("outliers", *flat)
    flat, store, output = (*flat, "--missing", "drop"), tmp_path / "s.h5", tmp_path / "out.csv"
    command("partition", *flat, "-o", store)
    for given in (flat, [store]):
        command("scores", *given, "-o", output)
        check_scores(output)
        command("outliers", *given, "-o", output)
        assert read_csv(output)["name"] == [IDS[n] for n in KEPT[top_outliers(POINTS[KEPT]).row]]
        command("pairs", *given, "-o", output, "--groups", tmp_path / "groups.csv")
        pairs, expected = read_csv(output), closest_pairs(POINTS[KEPT])
        assert pairs["row_b"] == list(map(str, KEPT[expected.row_b]))
        assert set(read_csv(tmp_path / "groups.csv")["row"]) == {*pairs["row_a"], *pairs["row_b"]}
    both = opened(store, *flat)
    assert_array_equal(both.numbering.reported(np.arange(2 * len(KEPT))), [*KEPT, *(300 + KEPT)])
    with h5py.File(store, "r+") as file:
        del file["dropped"]
    with pytest.raises(InputError, match="altered"):
        opened(store)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "lines.csv", "a.parquet"])
def test_ranks_share_the_reading(name, tmp_path):
    notes = "many\n" + "1,2,3,4\n" * 40 if name == "lines.csv" else "none"
    frame = pd.DataFrame(GAPPY, columns=["x", "y"]).assign(name=IDS, notes=notes)
    (frame.to_csv if "csv" in name else frame.to_parquet)(tmp_path / name, index=False)
    options = f"scores {name} --id name --missing drop -o out.csv"
    done = run("dtolf", *options.split(), ranks=3, cwd=tmp_path)
    check_scores(tmp_path / "out.csv")
    assert done.stderr.count("columns used: x, y; left out: name (the id), notes (text)") == 1
    assert f"dropped {300 - len(KEPT)} of 300 rows" in done.stderr


@pytest.mark.parametrize(("cell", "fault"), [("1.5.2", "not a number"), ("inf", "infinite")])
def test_the_last_rank_names_its_cell_in_the_whole_file(cell, fault, tmp_path):
    frame = FRAME.astype(object)
    frame.loc[290, "x"] = cell
    frame.to_csv(tmp_path / "a.csv")
    done = run("dtolf", "outliers", "a.csv", "--quiet", ranks=3, status=2, cwd=tmp_path)
    assert re.fullmatch(f".* a.csv, column 'x', row 290, line 292: .*{fault}\n", done.stderr)


@pytest.mark.parametrize(
    ("name", "columns", "rows"),
    [
        ("airports", ["latitude", "longitude"], 3376),
        ("zipcodes", ["latitude", "longitude"], 42049),
        ("D_Bahnhof_2020_alle", ["Longitude", "Latitude"], 6519),
    ],
)
def test_real_maps_need_no_options(name, columns, rows, outside_data):
    names, values = read(outside_data / "data" / "csv" / f"{name}.csv")
    assert (names, len(values)) == (columns, rows)


def test_real_gaps_are_named_and_can_be_dropped(outside_data):
    path = outside_data / "data" / "csv" / "penguins_raw.csv"
    with pytest.raises(InputError, match=r"row 0, line 2: .*--missing drop"):
        read(path)
    assert read(path, "--missing", "drop")[1].shape == (330, 6)


def test_a_small_batch_cannot_change_the_columns_of_what_it_is_compared_with(tmp_path):
    old, new, output = (tmp_path / name for name in ("old.csv", "new.csv", "out.csv"))
    points = np.random.default_rng(0).random((50, 3))
    np.savetxt(old, points, delimiter=",", header="x,y,z", comments="")
    for text in ("x,y,z\n0.1,0.2,ERR\n", "x,y,z\n0.1,0.2,\n"):
        new.write_text(text)
        for words in (("scores", new, "--reference", old), ("pairs", new, "--against", old)):
            with pytest.raises(InputError, match=r"\bz\b"):
                command(*words, "-o", output)
    new.write_text("z,code,x,y\n0.3,007,0.1,0.2\n")
    command("scores", new, "--reference", old, "--id", "code", "-o", output)
    expected = lof_scores([[0.1, 0.2, 0.3]], reference=points)[0]
    assert read_csv(output) == {"row": ["0"], "lof": [str(expected)], "code": ["007"]}
