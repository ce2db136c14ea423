import bz2
import gzip
import io
import lzma
import sqlite3
import tarfile
import uuid
import zipfile
from contextlib import closing

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tabserve.errors import TableError, TooLargeError
from tabserve.table.options import ReadOptions
from tabserve.table.reader import open_table

FRAME = pd.DataFrame({"size": [1.5, 2.0, 3.25], "city": ["Zürich", "Bath", "Bath"]})
ROWS = [["1.5", "Zürich"], ["2", "Bath"], ["3.25", "Bath"]]
CSV = "size,city\n1.5,Zürich\n2,Bath\n3.25,Bath\n".encode()


def read(path, expected=(), **limits):
    with open_table(path, ReadOptions(), expected, **limits) as table:
        return table.names, [row for block in table.blocks() for row in block.cells().whole().rows]


def zipped(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, CSV)
    return buffer.getvalue()


def tarred():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("t.csv")
        member.size = len(CSV)
        archive.addfile(member, io.BytesIO(CSV))
    return buffer.getvalue()


LINES = FRAME.to_json(orient="records", lines=True, force_ascii=False)
SAVED = {
    "gzip": gzip.compress(CSV),
    "bzip2": bz2.compress(CSV),
    "xz": lzma.compress(CSV),
    "zstd": pa.compress(CSV, "zstd", asbytes=True),
    "zstd, as pzstd starts it": b"P*M\x18\x04\0\0\0size" + pa.compress(CSV, "zstd", asbytes=True),
    "zip": zipped("t.csv", "__MACOSX/._t.csv"),
    "tar": tarred(),
    "lines": LINES.encode(),
    "lines in UTF-16": LINES.encode("utf-16"),
    "array with a BOM": FRAME.to_json(orient="records", indent=2).encode("utf-8-sig"),
    "compressed Parquet": gzip.compress(FRAME.to_parquet()),
    "single quotes": "size,city\n'1.5','Zürich'\n'2','Bath'\n'3.25','Bath'\n".encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_format_is_known_by_its_content(tmp_path, name):
    (path := tmp_path / "table").write_bytes(SAVED[name])
    assert read(path) == (["size", "city"], ROWS)


def test_a_key_that_only_the_last_record_has_is_a_column(tmp_path):
    (path := tmp_path / "t.jsonl").write_text('{"a": 1}\n' * 70_000 + '{"b": [2], "a": NaN}\n')
    names, rows = read(path)
    assert (names, rows[0], rows[-1]) == (["a", "b"], ["1", ""], ["", "[2]"])


def test_a_folder_of_parquet_files_keeps_its_partitions_and_every_column(tmp_path):
    FRAME.to_parquet(tmp_path, partition_cols=["city"], index=False)
    (tmp_path / "_SUCCESS").touch()
    (late := tmp_path / "city=York").mkdir()
    pd.DataFrame({"size": [4], "note": ["new"]}).to_parquet(late / "0.parquet")
    names, rows = read(tmp_path)
    assert names == ["size", "city", "note"]
    assert sorted(rows) == [*([*row, ""] for row in ROWS), ["4", "York", "new"]]


def test_rs_row_names_are_a_column_without_a_name(tmp_path):
    (path := tmp_path / "t.txt").write_text('"a" "y"\n"1" 0.5 "yes"\n"2" 0.25 "no"\n')
    assert read(path) == (["column_1", "a", "y"], [["1", "0.5", "yes"], ["2", "0.25", "no"]])


def test_one_column_of_text_is_not_split(tmp_path):
    (path := tmp_path / "t.csv").write_text('text\nwin a prize\n"see you, then"\nok; bye now\n')
    assert read(path, ["id", "text"])[1] == [["win a prize"], ["see you, then"], ["ok; bye now"]]
    path.write_text("text\n" + "win a prize\nsee you at the game\ncall me\nwhat a day it was\n" * 3)
    assert {len(row) for row in read(path)[1]} == {1}


def test_parquets_other_types_are_text_and_a_duration_is_seconds(tmp_path):
    key = uuid.UUID(int=7)
    columns = {
        "key": pa.array([key.bytes], pa.uuid()),
        "blob": pa.array([b"\xff\x00"], pa.binary(2)),
        "ms": pa.array([90_500], pa.duration("ms")),
        "ns": pa.array([90_500_000_000], pa.duration("ns")),
        "single": pa.array([0.5], pa.float32()),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "t.parquet")
    assert read(path)[1] == [[str(key), "ff00", "90.5", "90.5", "0.5"]]


def database(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("create table t (a)")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (database, "an SQLite database"),
        (lambda path: path.write_text("% Flowers\n@RELATION iris\n@DATA\n1,2\n"), "an ARFF file"),
        (FRAME.to_feather, "a Feather file|or Feather file"),
        (FRAME.to_pickle, "a pickle"),
        (lambda path: path.write_text('// Exported today\n{"a": 1}\n'), "JSON with comments"),
        (lambda path: path.write_text("```csv\na,b\n1,2\n```\n"), "a Markdown code block"),
        (FRAME.to_html, "HTML"),
        (FRAME.to_json, 'orient="records"'),
        (lambda path: path.write_bytes(zipped("a.csv", "b.csv")), "one table, but has 'a.csv'"),
        (lambda path: path.write_bytes(SAVED["gzip"][:-12]), "gzip file cannot be unpacked"),
        (lambda path: path.write_text('{"a": 1}\n{"a": \n'), "Line 2 is not valid JSON"),
        (lambda path: path.mkdir(), "no Parquet files"),
    ],
)
def test_what_is_not_read_is_named_for_what_it_is(tmp_path, write, message):
    write(path := tmp_path / "table")
    with pytest.raises(TableError, match=message):
        read(path)


def test_a_sheet_of_notes_is_passed_over_but_a_second_table_is_not(tmp_path):
    def save(other):
        with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
            other.to_excel(book, sheet_name="Read me", index=False)
            FRAME.to_excel(book, index=False)
        return tmp_path / "t.xlsx"

    assert read(save(pd.DataFrame({"About": ["Exported today"]})))[1] == ROWS
    with pytest.raises(TableError, match="several tables"):
        read(save(FRAME))


def test_the_size_limit_holds_once_unpacked(tmp_path):
    (path := tmp_path / "t.gz").write_bytes(gzip.compress(CSV * 100_000))
    with pytest.raises(TooLargeError, match="1 MB"):
        read(path, max_bytes=2**20)


def test_a_cell_that_is_shown_as_a_percentage_is_one(tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    for row, cells in enumerate([("share", "rate"), (0.95, 0.95), (0.075, 7)], 3):
        for column, value in enumerate(cells, 2):
            sheet.cell(row, column, value)
    formats = {"B4": "0%", "B5": "0.0%;[Red]-0.0%", "C5": '0"%"'}
    for cell, shown in formats.items():
        sheet[cell].number_format = shown
    book.save(path := tmp_path / "t.xlsx")
    assert read(path) == (["share", "rate"], [["95%", "0.95"], ["7.5%", "7"]])


@pytest.mark.parametrize("cell", ["XFD5000", "ZZ900000"])
def test_a_stray_cell_far_away_is_refused_before_the_sheet_is_loaded(tmp_path, cell):
    sheet = (book := openpyxl.Workbook()).active
    sheet["A1"] = sheet[cell] = 1
    book.save(path := tmp_path / "t.xlsx")
    with pytest.raises(TooLargeError, match=cell):
        read(path)
