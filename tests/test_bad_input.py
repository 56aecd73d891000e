"""One message that names the cause, exit status 2 on every rank, and nothing lost."""

import pickle

import h5py
import numpy as np
import pytest
from running import on_ranks, run, save

from dtolf_mpi import InputError, lof_scores, top_outliers


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad")
    points = np.random.default_rng(0).normal(size=(400, 2))
    good = save(folder / "good.h5", points)
    (folder / "alias.h5").symlink_to(good)
    (folder / "text.h5").write_text("x,y\n1,2\n")
    (folder / "cut.h5").write_bytes(good.read_bytes()[:-100])
    (folder / "folder.csv").mkdir()
    save(folder / "two.h5", a=points, b=points)
    save(folder / "names.h5", names=np.array([b"a", b"b"]))
    save(folder / "empty.h5", points[:0])
    save(folder / "narrow.h5", points[:, 0])
    save(folder / "copies.h5", np.tile(points[:4], (50, 1)))
    save(folder / "close.h5", points * 1e-170)
    for name, value in [("nan", np.nan), ("inf", -np.inf), ("huge", 1e200), ("zero", 0)]:
        save(folder / f"{name}.h5", np.insert(points, 390, [0, value], axis=0))
    with h5py.File(folder / "damaged.h5", "w") as file:
        chunks = file.create_dataset("points", data=points, chunks=(100, 2), compression="gzip")
        chunks.id.write_direct_chunk((300, 0), b"not gzip")
    save(folder / "linked.h5", h5py.ExternalLink("good.h5", "points"))
    save(folder / "images.h5", images=points[:, None], labels=points[:, 0])
    save(folder / "speeds.h5", speeds=points)
    save(folder / "bytes.h5", np.ones(9, np.uint8))
    save(folder / "words.h5", np.ones(9, np.uint64))
    with h5py.File(folder / "outside.h5", "w") as file:
        file.create_dataset("points", data=points, external=str(folder / "raw.bin"))
    (folder / "raw.bin").write_bytes(points[:200].tobytes())
    with h5py.File(folder / "blosc.h5", "w") as file:
        file.create_dataset("points", (400, 2), "f8", compression=32999, allow_unknown_filter=True)
    return folder


MESSAGES = {
    "outliers absent.h5": "cannot read absent.h5: No such file",
    "outliers text.h5": "text.h5 is not an HDF5 file",
    "outliers cut.h5": "truncated file",
    "outliers damaged.h5": "damaged.h5, which may be damaged",
    "outliers two.h5": "'a' (400 x 2, float64), 'b' (400 x 2, float64); give --dataset a, or",
    "outliers two.h5 --dataset c": "no dataset 'c'; it holds 'a' (400 x 2",
    "outliers names.h5": "no table of real numbers; it holds 'names'",
    "outliers empty.h5": "empty.h5 has no rows",
    "outliers good.h5 narrow.h5": "narrow.h5 has 1 columns, but good.h5 has 2",
    "outliers good.h5 --columns 0,2": "no column 2",
    "outliers good.h5 nan.h5": "nan.h5, column 1, row 390: the value is NaN",
    "scores inf.h5 -o lof.h5": "inf.h5, column 1, row 390: the value is infinite",
    "outliers huge.h5": "row 390: 1e+200 is too large",
    "outliers close.h5": "underflow",
    "outliers good.h5 -k 0": "k must be a whole number of at least 1",
    "outliers good.h5 -k many": "argument -k",
    "outliers good.h5 --top 0": "top must be",
    "outliers good.h5 --threads 0": "threads must be",
    "outliers good.h5 -k 400": "at least 401 rows, but the input has 400",
    "outliers copies.h5 -k 4": "at least 5 distinct locations, but the input has 4",
    "outliers nan.h5 -o absent/top.csv": "cannot write absent/top.csv: No such file",
    "outliers nan.h5 --stats absent/stats.json": "cannot write absent/stats.json",
    "outliers good.h5 -o folder.csv": "not an ordinary file",
    "outliers good.h5 -o top.xls": "must end in .csv",
    "pairs good.h5 -o top.csv --groups top.csv": "two outputs",
    "outliers --stats good.h5 nan.h5": "good.h5 must end in .json",
    "scores linked.h5 -o good.h5": "it is an input",
    "outliers images.h5": "'images' (400 x 1 x 2, float64), 'labels' (400, float64); give",
    "outliers good.h5 speeds.h5": "speeds.h5 holds 'speeds', but good.h5 holds 'points'",
    "outliers outside.h5": "raw.bin, which is missing or cut short",
    "outliers blosc.h5": "filter 32999, which is not installed",
    "outliers zero.h5 --metric cosine": "zero.h5, column 0, row 390: this row is all zeros",
    "pairs zero.h5 --metric cosine": "row 390: this row is all zeros",
    "pairs good.h5 --metric bits": "bits needs packed integers, not float64",
    "pairs bytes.h5 --against words.h5 --metric bits": "one width, not uint8 and uint64",
    "pairs good.h5 --against narrow.h5": "2 columns x0, x1, but narrow.h5 has 1",
    "pairs good.h5 --within -1": "within must be a finite number of at least 0",
    "pairs good.h5 --hashes 8": "with the metric lsh only",
    "pairs good.h5 --seed 1": "seed goes with the metric lsh, or with recall",
    "pairs good.h5 --recall 99": "recall must be above 0 and at most 1",
    "pairs good.h5 --recall 0": "recall must be above 0 and at most 1",
    "pairs good.h5 --recall nan": "recall must be above 0 and at most 1",
    "pairs good.h5 --recall 0.9 --metric lsh": "recall goes with euclidean or cosine",
    "pairs good.h5 --recall 0.9 --periodic 9": "recall knows no periodic distance",
    "pairs good.h5 --metric lsh --width 1e-300": "width 1e-300 is too small",
    "pairs nan.h5 --metric hamming": "row 390: the value is NaN",
    "pairs close.h5": "underflow",
    "pairs close.h5 --engine blocks": "underflow",
    "pairs good.h5 --against zero.h5 --groups zero.h5": "it is an input",
    "scores good.h5 -o alias.h5": "it is an input",
}


@pytest.fixture(scope="module")
def endings(folder, tmp_path_factory):
    """One pair of ranks runs them all, so a command that left the ranks out of step would show."""
    output = tmp_path_factory.mktemp("endings") / "endings"
    done = on_ranks(2, "end_each_command", output, *MESSAGES, cwd=folder)
    assert done.stdout + done.stderr == ""
    return pickle.loads(output.read_bytes())


@pytest.mark.parametrize("arguments", MESSAGES)
def test_bad_input_on_two_ranks(arguments, endings):
    ((status, message), other_rank), folder_is_unchanged = endings[arguments]
    assert (status, other_rank) == (2, (2, ""))
    assert len(message.splitlines()) == 1
    assert MESSAGES[arguments] in message
    assert folder_is_unchanged


@pytest.mark.parametrize(
    "arguments",
    ["outliers good.h5 -k many", "outliers damaged.h5", "pairs close.h5 --engine blocks"],
)
def test_each_process_ends_with_status_2(arguments, folder):
    done = run("sh", "-c", f'dtolf {arguments} --quiet; printf "%s" $?', ranks=2, cwd=folder)
    assert done.stdout == "22"
    assert len(done.stderr.splitlines()) == 1
    assert MESSAGES[arguments] in done.stderr


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        ([], {}, "no rows"),
        (np.empty((5, 0)), {}, "no columns"),
        ([[1, 2], [3]], {}, "table of real numbers"),
        ([1j, 2j], {}, "not complex128"),
        (np.ones((2, 2, 2)), {}, "shape"),
        (np.ma.array([1, 2, 3], mask=[0, 1, 0]), {}, "row 1: the value is NaN, or missing"),
        ([1, None, 3], {}, "row 1: the value is NaN"),
        ([1, 10**400], {}, "table of real numbers"),
        ([1, 2, 3], {"comm": "count"}, "comm must be"),
        ([1, 2, 3], {"k": 1.5}, "k must be"),
        ([1, 2, 3], {"top": 0.5}, "top must be"),
        ([1, 2, 3], {"top": "101%"}, "top must be"),
        ([1, 2, 3], {"duplicates": "drop"}, "duplicates must be"),
    ],
)
def test_bad_arguments_from_python(points, options, message):
    with pytest.raises(InputError, match=message):
        top_outliers(points, **{"k": 1} | options)


def test_the_largest_and_smallest_units_that_are_accepted_are_right(points):
    for scale in (2.0**505, 2.0**-440):
        np.testing.assert_allclose(lof_scores(points * scale), lof_scores(points), rtol=1e-14)
