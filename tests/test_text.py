"""Text as people save it gives the clean file's values, or an error that names the place."""

import bz2
import gzip
import lzma
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from opening import ids_of, opened, read, values_of
from running import run

from dtolf_mpi import InputError
from dtolf_mpi.data import loader
from dtolf_mpi.io import reader

POINTS = np.random.default_rng(0).normal(size=(1500, 2))
LINES = ["name,x,y", *(f"n{row},{x!r},{y!r}" for row, (x, y) in enumerate(POINTS.tolist()))]
CLEAN = "\n".join(LINES) + "\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

SAVED = {
    "clean": CLEAN,
    "no last newline": CLEAN[:-1],
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "quoted decimal commas": re.sub("[^;\n]+", r'"\g<0>"', GERMAN).replace(";", ","),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "spaces": CLEAN.replace(",", ", "),
    "empty rows": "\n" + CLEAN.replace("\nn7", "\n\n,,\n \nn7") + ",,\r\n,,",
    "title": "Survey, 2024\n\n" + CLEAN,
    "padded title": "Survey;;\nMade in;2024;\n;;\n" + GERMAN,
    "last delimiter": CLEAN.replace("\n", ",\n"),
    "lines in cells": re.sub(r"\n(n\d*3),", '\n"\\1\n1,2,3\n""quoted""",', CLEAN),
    "padded gaps and Fortran": re.sub(r"(\.\d+)\n", r"\1D+00\n", CLEAN).replace(
        "\nn7,", "\n , ,  \nn7,"
    ),
    "concatenated": CLEAN.replace("\nn700,", f"\n{LINES[0]}\nn700,"),
    "comments": '# by me, "today\n' + CLEAN.replace("\nn700,", "\n# a note\n## 1,2\nn700,"),
    "ids with marks": CLEAN.replace("\nn", "\n#"),
    "inch marks": re.sub(r"\n(n\d*3),", '\n\\1 5",', CLEAN),
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_BYTES", 1000)


def write(folder, text, name="table.csv"):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder / name


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_give_the_clean_values(form, tmp_path):
    names, values = read(write(tmp_path, SAVED[form]))
    assert names == ["x", "y"]
    assert_array_equal(values, POINTS)


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text_is_read_unless_it_is_cut_short(suffix, codec, tmp_path):
    packed = codec.compress(CLEAN.encode())
    assert_array_equal(read(write(tmp_path, packed, f"a.csv.{suffix}"))[1], POINTS)
    with pytest.raises(InputError, match="may be damaged"):
        read(write(tmp_path, packed[:-30], f"a.csv.{suffix}"))


def test_files_join_by_the_names_of_their_columns(tmp_path):
    other = write(tmp_path, "y;extra;x\n2,5;a;1,5\n", "other.csv")
    empty = write(tmp_path, "name,x,y\n", "empty.csv")
    assert_array_equal(read(empty, write(tmp_path, CLEAN), other)[1], [*POINTS, [1.5, 2.5]])
    with pytest.raises(InputError, match=r"other\.csv has no column 'y'"):
        read(write(tmp_path, CLEAN), write(tmp_path, "x,z\n1.5,2\n", "other.csv"))


@pytest.mark.parametrize(
    ("header", "names"), [("", "x0 x1"), ("a b", "a b"), ("a note by me", "x0 x1")]
)
def test_what_numpy_writes(header, names, tmp_path):
    np.savetxt(tmp_path / "a.txt", POINTS, header=header)
    found = read(tmp_path / "a.txt")
    assert found[0] == names.split()
    assert_array_equal(found[1], POINTS)


@pytest.mark.parametrize("row", [0, 3, 1400])
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("a,1.5,2.O", "column 'y', row {row}, line {line}: '2.O' is not a number"),
        ("a,,2", "column 'x', row {row}, line {line}: .* missing.* --missing drop"),
        ("a,1,NA", "column 'y', row {row}, line {line}: .* missing.* --missing drop"),
        ('a,"1,5",2', "column 'x', row {row}, line {line}: .* decimal mark"),
        ("a,1,2,3", "row {row}, line {line}: it has 4 cells, not 3"),
        ('"a,1,2', "(row {row}, )?line {line}: a quote opens and never closes"),
    ],
)
def test_a_bad_row_is_named(cells, message, row, tmp_path):
    lines = ["Title", LINES[0], "", *LINES[1 : row + 1], ",,", cells, *LINES[row + 1 :]]
    with pytest.raises(InputError, match="table.csv, " + message.format(row=row, line=row + 5)):
        read(write(tmp_path, "\n".join(lines)))


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        ("a,2019,2020\nb,1.5,7\nc,3.5,2\n", "--header 1", "--header 1", [[1.5, 7], [3.5, 2]]),
        ("1.5,2.x\n1.5,7\n3.5,2\n", "words and numbers", "--header 1", [[1.5, 7], [3.5, 2]]),
        ("x\n1,5\n2,25\n7,5\n", "--decimal comma", "--decimal comma", [[1.5], [2.25], [7.5]]),
        ("Title\n1.5,7\n3.5,2\n", "--header 0", "--header 0", [[1.5, 7], [3.5, 2]]),
        ("x\ty\n1,250\t7\n3,500\t2\n", "or thousands", "--decimal comma", [[1.25, 7], [3.5, 2]]),
        ("x,y\n$1.50,7.5\n$3,2\n", r"'\$1.50'.*--columns y ", "--columns y", [[7.5], [2]]),
        ("x;y\n1.250;7\n500;2\n", "or thousands", "--decimal point", [[1.25, 7], [500, 2]]),
        ("day,y\n45352,7.5\n45352,2\n", "'day' may be dates", "--columns y", [[7.5], [2]]),
    ],
)  # fmt: skip
def test_what_is_unclear_is_asked(text, message, options, expected, tmp_path):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, text))
    assert_array_equal(read(tmp_path / "table.csv", *options.split())[1], expected)


@pytest.mark.parametrize("end", ["", "\n,,\n", "\r\n" * 3000])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_a_row_of_totals_is_asked_about(name, end, tmp_path):
    text = f"{CLEAN}Total,1.5,2.5{end}".encode()
    path = write(tmp_path, gzip.compress(text) if name.endswith("gz") else text, name)
    with pytest.raises(InputError, match="named 'Total'; give --total drop"):
        read(path)
    assert_array_equal(read(path, "--total", "drop")[1], POINTS)
    assert_array_equal(read(path, "--total", "keep")[1], [*POINTS, [1.5, 2.5]])


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize(
    "text",
    [
        "n,x,y\na,7,2\nb,1,9\nTotal,8,11\nMean,4,5.5",
        "n x y\na 7 2\nb 1 9\nTotal 8 11\n",
        'n,x,y\ra,7,2\rb,1,9\r"Sum 2020:",8,11\r"","",""\r',
        'n,x,y\na,7,2\nb,1,9\nTotal,"1,450","14,200"\n',
        'x,y,n\n7,2,a\n1,9,"see the\ntotal, above"\n',
        "n,x,y\na,7,2\nMean Street,1,9\n",
    ],
)
def test_only_totals_are_dropped_and_they_decide_nothing(text, suffix, tmp_path):
    path = write(tmp_path, gzip.compress(text.encode()) if suffix else text, f"a.txt{suffix}")
    values = read(path, "--total", "drop", "--columns", "x,y")[1]
    assert (values.tolist(), values.dtype) == ([[7, 2], [1, 9]], np.int64)


def test_info_lists_a_total_as_a_question(tmp_path):
    path = write(tmp_path, gzip.compress(f"{CLEAN}Total,1,2".encode()), "a.csv.gz")
    assert re.search(
        "columns.*to decide.*--total", run("dtolf", "info", path, ranks=2).stdout, re.S
    )


def test_an_open_quote_in_a_compressed_file_is_named_by_its_row(tmp_path):
    with pytest.raises(InputError, match="row 1500, line 1502: a quote opens"):
        read(write(tmp_path, gzip.compress(f'{CLEAN}"a,1,2\n'.encode()), "a.csv.gz"))


def test_a_chunk_of_several_blocks_keeps_its_rows_and_ids_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "block_rows", lambda _: 7)
    source = opened(write(tmp_path, CLEAN), "--id", "name")
    assert_array_equal(values_of(source), POINTS)
    assert ids_of(source, "name") == [b"n%d" % row for row in range(1500)]


@pytest.mark.parametrize("text", ["", "\n,,\n", "x,y\n"])
def test_a_file_without_rows(text, tmp_path):
    with pytest.raises(InputError, match="has no rows"):
        read(write(tmp_path, text))


def test_other_encodings_are_refused_where_they_would_matter(tmp_path):
    with pytest.raises(InputError, match="not UTF-8 text; give --encoding utf-16-le"):
        read(write(tmp_path, CLEAN.encode("utf-16-le")))
    with pytest.raises(InputError, match="line 11 has a zero byte"):
        read(write(tmp_path, CLEAN.replace("n9,", "\0,")))
    path = write(tmp_path, CLEAN.replace("n9,", "é,").encode("cp1252"))
    assert_array_equal(read(path)[1], POINTS)
    with pytest.raises(InputError, match="column 'name', row 9, line 11: this is not UTF-8"):
        read(path, "--id", "name")


def test_integers_stay_exact_until_a_fraction_comes(tmp_path):
    hashes = np.random.default_rng(0).integers(2**64, size=1500, dtype=np.uint64)
    text = "hash\n" + "\n".join(map(str, hashes))
    assert read(write(tmp_path, text))[1][:, 0].tolist() == hashes.tolist()
    source = opened(write(tmp_path, "x\n" + "7\n" * 5000 + "0.5\n"))
    assert source.dtype == np.float64
    assert values_of(source)[-2:, 0].tolist() == [7, 0.5]


@pytest.mark.parametrize("cell", ["0x10", "0X1F", "0b1", "1_000", "1d3", "true"])
def test_numbers_in_other_notations_are_text(cell, tmp_path):
    text = "name,x\n" + f"{cell},{2**60 + 1}\n" * 1200
    assert read(write(tmp_path, text))[1].tolist() == [[2**60 + 1]] * 1200
    with pytest.raises(InputError, match=f"row 1200, line 1202: '{cell}' is not a number"):
        read(write(tmp_path, f"{text}a,{cell}\n"))


@pytest.mark.parametrize(
    ("name", "text", "names"),
    [
        ("a.txt", "Sample name\tx\ty\nDepth 0.5\t1.5\t7\nDepth 2.5\t3.5\t2\n", "x y"),
        ("a.txt", "x y\n1,5 7,0\n3,5 2,0\n", "x y"),
        ("a.txt", "# ra dec\n# deg deg\n1.5 7\n3.5 2\n", "ra dec"),
        ("a.txt", "% survey\n% x y\n1.5 7\n3.5 2\n", "x y"),
        (
            "a.cat.txt",
            "#   1 X_IMAGE  x [pixel]\n#   2 Y_IMAGE  y\n 1.5  7\n 3.5  2\n",
            "X_IMAGE Y_IMAGE",
        ),
        ("a.csv", "name,08:00:00,deadbeef\na,1.5,7\nb,3.5,2\n", "08:00:00 deadbeef"),
        ("a.csv", 'n, v \n3,"[np.float32(1.5), np.float32(7.0)]"\n9,"[3.5, 2.0]"\n', "v_0 v_1"),
        ("a.csv", 'n,v\n3,"tensor([1.5, 7.0])"\n9,"tensor([3.5, 2.0])"\n', "v_0 v_1"),
        ("a.csv", '"[1.5, 7.0]"\n"[3.5, 2.0]"\n', "x0_0 x0_1"),
        ("a.tsv", "x\ty\n1.5\t7\n   \t1\n  NA\t1\n3.5\t2\n", "x y"),
        ("a.jsonl", '{"p": {"x": 1.5}, "y.z": 7}\n\n{"p": {"x": 3.5}, "y.z": 2}', "p.x y.z"),
    ],
)
def test_layouts_of_other_programs(name, text, names, tmp_path):
    found, values = read(write(tmp_path, text, name), "--missing", "drop")
    assert (found, values.tolist()) == (names.split(), [[1.5, 7], [3.5, 2]])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "x;y\n1,5;7\n#NV;2\n3,5;2\n", "'#NV' is not a number; give --missing-values"),
        ("a.csv", "x,y\n1.5,7\n--,2\n3.5,2\n", "give --missing-values -- if"),
        ("a.tsv", 'n\tx\n"Heroes\t1.5\nb\t2.5\nsay "hi\t3.5\nc\t1\n', "line 2: a quote opens, and"),
        (
            "a.csv",
            "ra,dec\n01:00:00,1:2:3\n02:00:00,1:2:3\n12.5,1:2:3\n",
            "'12.5' is no angle in h:m:s",
        ),
        ("a.csv", 'x,size\n1.5,"(224, 224)"\n3.5,"(64, 64)"\n', "--columns x to .* size alone"),
        ("a.csv", "x,at\n1.5,POINT (1 2)\n3.5,POINT (3 4)\n", "'at' holds points as text"),
        (
            "a.csv",
            'n,v\n1,"[0.5 ... 0.25]"\n7,"[0.1 ... 0.3]"\n',
            "'v' holds vectors that were cut",
        ),
        ("a.csv", "x,z\n" + "1.5,-\n" * 9 + "2.5,4\n", "'z' may be numbers.*--missing-values - "),
        ("a.csv", 'bin,x\n"(1.5, 2.5]",1.5\n"(2.5, 3.5]",3.5\n', "'bin' may be numbers"),
        ("a.csv", "0\n1.5\n3.5\n", "--header 1 if it is the header"),
        ("a.jsonl", '{"x": 1, "y": 2}\n{"x": "N/A", "y": 5}\n', "'x' holds numbers as text"),
        ("a.jsonl", '{"x": 1,\n"y": 2}\n{"x": 3,\n"y": 5}\n', "line 1: this is no whole object"),
        ("a.json", '{"x": {"0": 1.5, "1": 2.5}}', "one JSON document.*lines=True"),
        ("a.out", "x,y\n1.5,2\n", "--encoding .*; give --format csv"),
    ],
)
def test_what_would_be_misread_is_refused(name, text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, text, name))


def test_a_later_file_may_spell_its_angles_otherwise(tmp_path):
    first = write(tmp_path, "ra,dec\n01:00:00,-00:30:00\n", "a.csv")
    assert read(first, write(tmp_path, "ra,dec\n15.0,-0.5\n"))[1].tolist() == [[15, -0.5]] * 2


def test_an_id_keeps_its_empty_lines_and_dashes_may_be_missing(tmp_path):
    path = write(tmp_path, 'name,x\n"a\n\n# b",1.5\n,\nc,--\nd,2.5\n')
    rows = opened(path, "--id", "name", "--missing-values", "--", "--missing", "drop")
    assert ids_of(rows, "name") == [b"a\n\n# b", b"c", b"d"]


def test_a_later_files_hash_without_a_letter_is_still_hexadecimal(tmp_path):
    first = write(tmp_path, "hash\nf0f0f0f0f0f0f0f1\n", "a.csv")
    values = read(first, write(tmp_path, "hash\n1234567890123456\n"), "--metric", "bits")[1]
    assert values[:, 0].tolist() == [0xF0F0F0F0F0F0F0F1, 0x1234567890123456]
