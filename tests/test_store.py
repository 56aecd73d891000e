"""Stores: the same results as their rows give, and no result from a damaged one."""

import json
import re
import shutil
import zlib
from pathlib import Path

import h5py
import numpy as np
import oracle
import oracle_options
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from running import load, on_ranks, read_store, run, save, write_store_of

from dtolf_mpi.partition.from_store import StoredBoxes

FIXTURES = Path(__file__).with_name("fixtures")


def blocks_of(store):
    return sorted(store.parent.glob(f"{store.name}.*.blocks/block-*.h5"))


@pytest.mark.slow
def test_stores_equal_flat_rows(tmp_path):
    done = on_ranks(3, "stores_equal_flat_rows", 0, 14, tmp_path, status=None)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_a_moved_store_keeps_rows_ids_and_names_and_needs_no_shuffle(tmp_path):
    points = np.random.default_rng(0).normal(size=(80_000, 3)).astype(np.float32)
    points[::4] = 0.25
    names = np.array([f"{row:05}é" for row in range(len(points))], h5py.string_dtype())
    (tmp_path / "old").mkdir()
    flat = save(tmp_path / "flat.h5", points, name=names), "--columns", "2,0", "--id", "name"
    run("dtolf", "partition", *flat, "-o", tmp_path / "old" / "store.h5", ranks=2)
    store = (tmp_path / "old").rename(tmp_path / "new") / "store.h5"

    for job, header in [
        ("outliers", "row,lof,k_distance,copies,name,x2,x0"),
        ("scores", "row,lof,name"),
        ("pairs", "row_a,row_b,distance,name_a,name_b"),
    ]:
        run("dtolf", job, *flat, "--carry", "none", "-o", "flat.csv", cwd=tmp_path)
        run("dtolf", job, store, "-o", "store.csv", "--stats", "stats.json", ranks=3, cwd=tmp_path)
        lines = (tmp_path / "store.csv").read_text().splitlines()
        assert lines == (tmp_path / "flat.csv").read_text().splitlines()
        assert lines[0] == header
        assert f",{int(lines[-1].split(',')[0]):05}é" in lines[-1]
        stats = json.loads((tmp_path / "stats.json").read_text())
        assert stats["phases"]["partition"]["bytes"] == 0


def test_stores_and_flat_files_join_end_to_end(tmp_path, points):
    store, flat = (
        write_store_of(points[:400], tmp_path / "a.h5"),
        save(tmp_path / "b.h5", points[400:]),
    )
    run("dtolf", "scores", flat, store, "-o", tmp_path / "lof.h5", ranks=2)
    expected = oracle.lof(np.roll(points, 200, axis=0), 20)[0]
    assert_allclose(load(tmp_path / "lof.h5", "lof"), expected, rtol=1e-12)


def test_the_files_do_not_depend_on_ranks_and_an_old_store_is_replaced(tmp_path, points_file):
    store, contents = tmp_path / "store.h5", []
    for ranks in (None, 3):
        run("dtolf", "partition", points_file, "-o", store, ranks=ranks)
        contents.append([path.read_bytes() for path in blocks_of(store)])
    assert contents[0] == contents[1] != []
    assert len(list(tmp_path.iterdir())) == 3


def test_plain_h5py_reads_the_documented_format(tmp_path, points):
    store, seen = write_store_of(points, tmp_path / "store.h5"), []
    with h5py.File(store) as file:
        for number, (block, start, count) in enumerate(
            zip(file["block"], file["start"], file["count"], strict=True)
        ):
            path = tmp_path / file.attrs["folder"] / f"block-{block:06}.h5"
            values, rows = (load(path, name)[start : start + count] for name in ("points", "rows"))
            assert_array_equal(values, points[rows])
            assert_array_equal(file["checksums"][number], [zlib.crc32(values), zlib.crc32(rows)])
            inside = values[:, file["box_columns"][:]]
            assert ((file["low"][number] <= inside) & (inside < file["high"][number])).all()
            seen += rows.tolist()
    assert sorted(seen) == list(range(len(points)))


def edit(path, name, change):
    with h5py.File(path, "r+") as file:
        if name in file:
            file[name][1] = change(file[name][1])
        else:
            file.attrs[name] = change(file.attrs[name])


def swap(a, b):
    first, second = a.read_bytes(), b.read_bytes()
    a.write_bytes(second)
    b.write_bytes(first)


DAMAGE = {
    "missing": (lambda _, blocks: blocks[5].unlink(), "missing its block .*block-000005"),
    "no folder": (lambda _, blocks: shutil.rmtree(blocks[0].parent), "missing its block"),
    "truncated": (lambda _, b: b[5].write_bytes(b[5].read_bytes()[:-9]), "block-000005.* damaged"),
    "emptied": (lambda _, blocks: blocks[5].write_bytes(b""), "block-000005.h5 is not an HDF5"),
    "swapped": (lambda _, blocks: swap(blocks[5], blocks[7]), "block-00000[57].* checksum"),
    "value": (lambda _, b: edit(b[5], "points", lambda p: p + 1e-9), "block-000005.* checksum"),
    "row": (lambda _, b: edit(b[5], "rows", lambda row: row + 1), "block-000005.* checksum"),
    "cut": (lambda store, _: edit(store, "cut_value", lambda x: x + 1), "manifest .* altered"),
    "newer": (lambda store, _: edit(store, "version", lambda v: v + 1), "version 3.* upgrade"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_store_is_refused_by_name(damage, tmp_path, points):
    store, (spoil, message) = write_store_of(points, tmp_path / "store.h5"), DAMAGE[damage]
    spoil(store, blocks_of(store))
    done = run("dtolf", "outliers", store, ranks=2, status=2, timeout=60)
    assert done.stdout == ""
    assert len(re.findall(f"dtolf: error: .*{message}", done.stderr)) == 1


@pytest.mark.parametrize("fault", ["ulimit -f 100;", "echo NaN;"])
def test_a_failed_write_leaves_the_earlier_store_whole(fault, tmp_path, points):
    write_store_of(points, tmp_path / "store.h5")
    large = np.random.default_rng(0).random((200_000, 2))
    save(tmp_path / "points.h5", large * (np.nan if "NaN" in fault else 1))
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    command = f"{fault} dtolf partition points.h5 -o store.h5"
    done = run("sh", "-c", command, cwd=tmp_path, status=2 if "NaN" in fault else 1)
    assert ("is NaN" if "NaN" in fault else "File too large") in done.stderr
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_format_1_opens_whole(tmp_path):
    """These files were written once, and must never be made again."""
    folder = FIXTURES / "format-1"
    run("dtolf", "scores", folder / "store.h5", "-k", 3, "-o", tmp_path / "scores.h5")
    for name in ("lof", "name"):
        assert_array_equal(load(tmp_path / "scores.h5", name), load(folder / "scores.h5", name))
    points = np.column_stack([np.arange(130) ** 2 % 101, np.arange(130) % 7])
    assert_allclose(load(folder / "scores.h5", "lof"), oracle.lof(points, 3)[0], rtol=1e-12)
    with h5py.File(folder / "scores.h5") as file:
        assert (file.attrs["k"], file.attrs["metric"], file["name"][7]) == (3, "euclidean", b"007")


def test_format_2_opens_whole(tmp_path):
    """It has two ids, one of very uneven length, a dropped row and a periodic box."""
    folder = FIXTURES / "format-2"
    run("dtolf", "scores", folder / "store.h5", "-k", 3, "-o", tmp_path / "scores.h5")
    for name in ("lof", "name", "key"):
        assert_array_equal(load(tmp_path / "scores.h5", name), load(folder / "scores.h5", name))
    points = np.column_stack([np.arange(130) ** 2 % 101, np.arange(130) % 7])[1:]
    expected = oracle_options.Truth(
        points, 3, "distinct", metric="euclidean", periodic=(101, 101)
    ).lof
    assert_allclose(load(folder / "scores.h5", "lof"), [np.nan, *expected], rtol=1e-12)
    assert load(folder / "scores.h5", "name")[7:9].tolist() == [b"007" * 100, b"008"]


def test_the_copies_that_a_job_keeps_count_towards_its_memory(tmp_path):
    points = np.random.default_rng(0).random((40_000, 2))
    points[::2] = 0.5
    rows = read_store(write_store_of(points, tmp_path / "store.h5"))
    stored = StoredBoxes(rows.job.team, rows.store)
    for max_copies_sent in (1, 5000, 2**62):
        partitions = stored.partitions(0, max_copies_sent)
        assert (
            partitions.largest
            == len(partitions.load(0).rows)
            == 20_000 + min(max_copies_sent, 20_000)
        )
