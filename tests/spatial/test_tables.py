import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoliv.core.errors import InputError
from geoliv.spatial.table_writers import write_csv, write_workbook
from geoliv.spatial.tables import read_table
from tests.helpers import write_text


def parse_scores(text):
    return read_table(write_text("t.csv", text), ["id", "won"]).parse_numbers("won").tolist()


@pytest.mark.parametrize(
    "text",
    [
        "id,won\na,0.5\nb,-1200.25\n",
        "\ufeffID;Won\r\na;0,5\r\nb;-1.200,25\r\n;\r\n",
        "Scores, 2018;;\n\n id ; won ;\na; 0,5 ;\n\nb;\u22121 200,25;\n",
        "sep=;\nid;won\na;,5\nb;-1200,25",
        'id,note,won\na,"x, y\nz",5e-1\nb,,"-1,200.25"\n',
        "id\twon\ra\t0.5\rb\t-1200.25\r",
        "won|id\n0.5|a\n-1200.25|b\n",
    ],
)
def test_csv_dialects_give_the_same_values(text):
    assert parse_scores(text) == [0.5, -1200.25]


@given(
    st.lists(st.floats(-9000, 9000), min_size=1, max_size=8),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ",")]),
    st.sampled_from(["", "Title\n", "\n\nMade on 1-2-2024, by us\n\n"]),
)
def test_numbers_round_trip_with_any_separator_and_decimal_mark(values, dialect, title):
    separator, decimal = dialect
    rows = [f"r{separator}{value:.5f}".replace(".", decimal) for value in values]
    text = title + "\n".join([f"id{separator}won", *rows])
    assert parse_scores(text) == pytest.approx(values, abs=1e-5)


def test_missing_value_tokens_and_codes_become_nan():
    values = parse_scores("id,won\na,NA\nb,\nc,-99997\nd,.\ne,-99997.0\nf,0\ng\n")
    np.testing.assert_equal(values, [np.nan] * 5 + [0, np.nan])


def test_separator_disambiguates_three_decimals():
    assert parse_scores("id,won\na,1.234\n") == parse_scores("id;won\na;1,234\n") == [1.234]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id;won\na;1.234\nb;12\n", "row 2: '1.234' .* thousands separator"),
        ("id,won\na,1.5\n\nb,high\n", "row 4: 'high' .* not a number"),
        ("id;won\na;1.5\nb;2.5\nc;2,5\n", "row 4: '2,5' .* not a number like the others"),
        ("id,won\na,1\nb,1,5\n", "row 3 has more values"),
        ("id,won\na,1,5,6,7\n", "row 2 has more values"),
        ("id,wonen\na,1\n", "no column 'won'. Did you mean 'wonen'"),
        ("id,won,WON\na,1,2\n", "several columns won"),
        ("id,won\n", "no rows"),
        ("x,y\n1,2\n", "no column 'won'"),
        ("", "no table"),
    ],
)
def test_invalid_or_ambiguous_table_raises_with_row_and_value(text, message):
    with pytest.raises(InputError, match=message):
        parse_scores(text)


@pytest.mark.parametrize("name", ["Fryslân", "São Paulo", "Tromsø", "€ 5"])
@pytest.mark.parametrize(
    ("encoding", "separator"), [("cp1252", ";"), ("utf-16", "\t"), ("utf-8", ",")]
)
def test_single_non_ascii_value_is_decoded_at_any_offset(name, encoding, separator):
    text = "id,won\r\n" + "Centrum,1\r\n" * 25_000 + f"{name},2\r\n"
    Path("t.csv").write_bytes(text.replace(",", separator).encode(encoding))
    table = read_table(Path("t.csv"), ["id", "won"])
    assert table.get_text("id").iloc[-1] == name
    assert table.parse_numbers("won").sum() == 25_002


def test_unused_field_may_exceed_the_csv_field_limit():
    polygon = "POLYGON ((" + "120800.1 493000.1, " * 18_000 + "0 0))"
    assert parse_scores(f'id,wkt,won\na,"{polygon}",1\nb,"{polygon}",2\n') == [1, 2]


def test_parquet_keeps_its_index_and_integer_ids():
    codes = pd.array([2**60 + 1, None], "Int64")
    pd.DataFrame({"Won": [1.234, 2], "code": codes}, pd.Index(["a", "b"], name="ID")).to_parquet(
        "t.parquet"
    )
    table = read_table(Path("t.parquet"), ["id", "won", "code"])
    assert table.parse_numbers("won").to_dict() == {1: 1.234, 2: 2}
    assert table.get_text("id").tolist() == ["a", "b"]
    assert table.get_text("code")[1] == str(2**60 + 1)


@pytest.mark.parametrize("name", ["t.parquet", "t.ods", "t.xlsx", "t.zip"])
def test_corrupt_file_raises_input_error(name):
    with pytest.raises(InputError, match=f"{name} can't be read as a table"):
        read_table(write_text(name, "id,won\na,1\n"), ["won"])


def test_writers_escape_formulas_in_values_and_column_names():
    table = pd.DataFrame({"=1+1": ["@x"]})
    write_csv(Path("t.csv"), table)
    assert Path("t.csv").read_text("utf-8-sig").split() == ["'=1+1", "'@x"]
    write_workbook(Path("t.xlsx"), {"zones": table})
    cells = openpyxl.load_workbook("t.xlsx")["zones"]["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [("=1+1", "s"), ("@x", "s")]


def test_sheet_and_header_are_selected_by_column_names():
    workbook = openpyxl.Workbook()
    workbook.active.append(["About these scores"])
    sheet = workbook.create_sheet("data")
    for row in (["Scores"], [], ["ID", "Won"], ["a", 1.234], [], ["b", None]):
        sheet.append(row)
    workbook.save("t.xlsx")
    values = read_table(Path("t.xlsx"), ["id", "won"]).parse_numbers("won")
    np.testing.assert_equal(values.to_dict(), {4: 1.234, 6: np.nan})


def test_zip_member_is_selected_by_column_names():
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("__MACOSX/._grid.csv", b"\0\5\xff")
        archive.writestr("lees mij.txt", "één".encode("cp1252"))
        archive.writestr("data/buurt.csv", "bu_code,won\nx,1\n")
        archive.writestr("data/grid.csv", "id,won\na,2\n")
    assert read_table(Path("t.zip"), ["id", "won"]).parse_numbers("won").tolist() == [2]
    assert read_table(Path("t.zip/data/buurt.csv"), ["won"]).parse_numbers("won").tolist() == [1]
    with pytest.raises(InputError, match=r"several matching tables: .*buurt.csv, .*grid.csv"):
        read_table(Path("t.zip"), ["won"])


@pytest.mark.parametrize(("name", "gigabytes"), [("s.zip", 21), ("s.xlsx", 3)])
def test_archive_over_the_uncompressed_size_limit_is_rejected(name, gigabytes):
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("s.csv", "id,won")
        archive.getinfo("s.csv").file_size = gigabytes * 2**30
    with pytest.raises(InputError, match="unpacks to over"):
        read_table(Path(name), ["won"])


def test_archive_with_path_traversal_is_not_extracted():
    Path("in").mkdir()
    with zipfile.ZipFile("in/s.zip", "w") as archive:
        archive.writestr("../s.csv", "id,won\na,1")
    assert read_table(Path("in/s.zip"), ["won"]).parse_numbers("won").tolist() == [1]
    assert [path.name for path in Path().rglob("*")] == ["in", "s.zip"]
