"""Small files that are easy to misread, each with its right answer, alone and on two ranks."""

import pickle
import re
from pathlib import Path

import pytest
from opening import printed
from running import on_ranks, run

FOLDER = Path(__file__).with_name("small_inputs")
TOP = "outliers -k 3 --top 1"
ROW_9, ON_EARTH = r"\n +9 +9\.76127477 ", r"\n +9 +9\.80043481 "
CLEAN = [
    *("clean.csv", "clean.data", "clean.npz", "clean.fits", "clean.jsonl", "aligned.txt"),
    *("r_rownames.csv", "blosc.h5", "utf16.csv", "float_index.parquet", "hive"),
    *("virtual/moved.h5", "virtual/empty_source.h5", "units_row.csv --header 1-2"),
    "serial_dates.csv --columns temp,salt",
]


def pairs(*rows):
    return "".join(r"\n +" + " +".join(map(re.escape, row.split())) + ".*" for row in rows) + r"\n$"


EXPECTED = {f"{TOP} {words}": ROW_9 for words in CLEAN} | {
    f"{TOP} fill.nc": r"error: .*'temp', row 2: .*missing",
    f"{TOP} fill.nc --missing drop": r"\n +9 +8\.837",
    f"{TOP} fill.csv": "error: .*'temp' is -9999 in 1 of 12 rows",
    f"{TOP} fill.csv --missing-values -9999,0 --missing drop": r"\n +9 +8\.837",
    f"{TOP} fill.csv --missing-values none": r"\n +2 ",
    f"{TOP} unwritten.h5": "error: .*rows 12 to 15 were never written",
    f"{TOP} bounds.nc": ON_EARTH,
    f"{TOP} phantom.nc": ON_EARTH,
    f"{TOP} geo.parquet": ON_EARTH,
    f"{TOP} hive --columns year,temp": r"year +temp +salt\n +9 .* 2021 +28\.5",
    f"{TOP} serial_dates.csv": "error: .*'visited' may be dates",
    f"{TOP} air.csv": "error: .*'NO' is named like an id.*'heat_index'",
    f"{TOP} air.csv --columns NO,heat_index,wind": r"\n +9 ",
    f"{TOP} late_column.csv.gz": "error: .*'b' is empty in its first rows",
    f"{TOP} circle.csv": "error: .*--header 1 if it is the header, or --header 0",
    f"{TOP} units_row.csv": "error: .*--header 1-2",
    f"{TOP} sparse_column.csv": "error: .*'rare' alone would cost 7 of 12.*give --columns x,y ",
    f"{TOP} virtual/lost_source.h5": "error: .*gone.h5: No such file",
    "pairs packed.nc --top 1": pairs("0 1 0.5099"),
    "pairs radec.csv --within 20arcsec": pairs("2 3 0.628", "0 1 0.709", "4 5 17.999"),
    "pairs radec.csv --top 1": pairs("2 3 0.0001745"),
    "pairs seam3.csv --top 1": "error: .*; give --columns lat,lon ",
    "pairs seam3.csv --within 3km": pairs("0 1 2.089"),
    "pairs snapshot.hdf5 --top 1": pairs("0 1 0.1"),
    "pairs snapshot.hdf5 --top 1 --periodic none": pairs("2 3"),
    "pairs openpmd.h5 --dataset data/0/particles/e/position --top 1": pairs("0 2 0.4"),
    "pairs embedding.parquet --metric cosine --top 1": pairs("0 1 7.582"),
    "pairs embedding.parquet --metric cosine --top 1 --columns embedding": pairs("0 1 7.582"),
    "pairs embedding_cell.csv --metric cosine --top 1": pairs("0 1 7.582"),
    "pairs hash_ids.csv --header 0 --id 0": r"^(.*\n){11}$",
    "pairs hash_ids.csv --id 0": "#12 +#13",
    "pairs day1.parquet --id x --id name --top 1": pairs("0 1 1.4 0.5 a 2.5 b"),
    "pairs latin1.csv --id name --top 1": "error: .*--encoding cp1252",
    "pairs latin1.csv --id name --top 1 --encoding cp1252": pairs("0 1 0.1 Café Über"),
    "pairs sexagesimal.csv --within 2arcsec": pairs("0 1 1"),
    "pairs hash_hex.csv --id file --metric bits --missing drop --top 1": pairs("0 1 1 p0.jpg"),
    "pairs hash_hole.csv --id file --metric bits --missing drop --top 1": pairs("0 1 1 p0.jpg"),
    "pairs zero_row.npy --metric cosine --missing drop": pairs("0 1", "1 3", "0 3"),
    "pairs minus_sign.csv --top 1": pairs("0 1 0.1"),
}


@pytest.fixture(scope="module")
def on_two_ranks(tmp_path_factory):
    output = tmp_path_factory.mktemp("printouts") / "printouts"
    on_ranks(2, "print_each_command", output, *EXPECTED, cwd=FOLDER)
    return pickle.loads(output.read_bytes())


@pytest.mark.parametrize("line", EXPECTED)
def test_the_right_answer(line, on_two_ranks, monkeypatch):
    monkeypatch.chdir(FOLDER)
    alone = printed(*line.split())
    assert re.search(EXPECTED[line], alone), alone
    assert on_two_ranks[line] == alone


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_stores_ids_survive_when_rows_are_added(ranks, tmp_path):
    first, both = tmp_path / "first.h5", tmp_path / "both.h5"
    printed("partition", FOLDER / "day1.parquet", "--id", "name", "-o", first)
    run("dtolf", "partition", first, FOLDER / "day2.parquet", "-o", both, ranks=ranks)
    assert printed("pairs", both, "--top", 1).split()[-2:] == ["a", "e"]
