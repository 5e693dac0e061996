import csv
import datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from funduscope.core.errors import InputError
from funduscope.io.tables import EYE_SPELLINGS, read_table


@pytest.fixture
def read_text(tmp_path):
    def read_text(text):
        path = tmp_path / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path)

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "image,disc_x\na.jpg,12.5\n",
        "\ufeffImage;Disc X\r\na.jpg;12,5\r\n",
        "IMAGE\tdisc-x\na.jpg\t12,5",
        'image, disc_x\n"a.jpg", "12,5"\n',
        "Image, and where its disc is\n;;\nimage;disc_x;\n\n;;\na.jpg;12,5;\n;;\n",
        "sep=;\nimage;disc_x\nimage;disc_x\na.jpg;12,5\n",
        '"A title\nof two lines"\nimage,disc_x,note\na.jpg,12.5,"two\nlines, and a comma"\n',
        'image,disc_x,note\n"a.jpg" ,12.5,a 5" lens\n',
        ",image,disc_x,grade\n0,a.jpg,12.5,NA\n",
    ],
)
def test_table_dialects_parse_to_identical_rows(read_text, text):
    (row,) = read_text(text)
    assert (row.cells["image"], row.parse_number("disc_x"), row.parse_number("grade")) == (
        "a.jpg",
        12.5,
        None,
    )


@given(
    st.lists(st.from_regex(r'[a-z]{5}[ ,;"|é眼]{0,4}\.jpg', fullmatch=True), min_size=1),
    st.sampled_from(",;\t"),
)
def test_quoted_names_round_trip(tmp_path_factory, names, delimiter):
    path = tmp_path_factory.mktemp("table") / "table.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("image", "x"), *((n, 1) for n in names)])
    assert [row.cells["image"] for row in read_table(path)] == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,x\na,1\n", "no header with a column image; line 1 has name, x"),
        ("image,x\na,12,5\n", "line 2: more cells"),
        ("image,x,X\na,1,2\n", "one such column only"),
        ("image\né\n".encode("cp1252"), "Save it as CSV UTF-8"),
        ("title\n\nimage,x\na,twelve\n", "line 4: x is 'twelve'"),
        ("image,x\na,inf\n", "a plain number"),
        ('image,x\na,"1,429"\n', "thousands separator"),
        ("image;x\na;1.429\n", "thousands separator"),
        ('image,x\na,"12,345"\n', "thousands separator"),
        ("image\tx\na\t-123,456\n", "thousands separator"),
        ("image;x\na;12,345\nb;1.5\n", "thousands separator"),
        ('image,x\na,1\nb,"2\nc,3\n', "line 3: a quotation mark"),
        ('image,x,y\na,1,2\nb,"2,3', "line 3: a quotation mark"),
        ('image,x\na,"\nb,1\nc,"\nd,2\n', "line 2: a quotation mark"),
        ('image;x;y\na;1;"2\nb\nc;1;2\nd;1;2"\n', "line 2: a quotation mark"),
        ('"Title\nimage,x\na,1\n', "line 1: a quotation mark"),
        pytest.param('image,x\na,"1\n' + "b,2\n" * 50_000, "line 2: a quotation", id="long"),
    ],
)
def test_ambiguous_table_error_names_line_and_cause(read_text, text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)[0].parse_number("x")


def test_choice_accepts_all_spellings_and_lists_canonical_ones(read_text):
    known, unknown = read_text("image,eye\na,OD\nb,both\n")
    assert known.parse_choice("eye", EYE_SPELLINGS) == "right"
    with pytest.raises(InputError, match="one of: left, right"):
        unknown.parse_choice("eye", EYE_SPELLINGS)


@pytest.mark.parametrize(
    "text",
    [
        "image,x\na,12.345\n",
        "image;x\na;12,345\n",
        "image;x\na;12.345\nb;1.5",
        "image\tx\na\t12,345\nb\t1,5",
    ],
)
def test_three_decimals_are_accepted_with_the_tables_decimal_mark(read_text, text):
    assert read_text(text)[0].parse_number("x") == 12.345


def test_columns_map_to_the_tables_own_headings(tmp_path):
    (path := tmp_path / "a.csv").write_text("Image ID,grade,Left level\na.jpg,x,2\n")
    (row,) = read_table(path, columns={"image": "image id", "grade": "Left level"})
    assert (row.cells["image"], row.cells["grade"]) == ("a.jpg", "2")
    assert row.columns == ("image_id", "grade", "left_level", "image")
    with pytest.raises(InputError, match=r"no column side for eye.*: image_id, grade"):
        read_table(path, columns={"image": "image id", "eye": "side"})


def write_workbook(path, merged_range=None, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
        if merged_range:
            sheet.merge_cells(merged_range)
    workbook.save(path)
    return path


def test_workbook_reads_like_its_csv_export(tmp_path, read_text):
    rows = [
        ["Clinic list"],
        [],
        [None, "Image", "Patient", "Visit", "x"],
        [None, "a.jpg", 756123456789012, datetime.datetime(2024, 5, 6), 12.345],
        [None, "b.jpg", None, "#REF!", "#N/A"],
    ]
    path = write_workbook(tmp_path / "a.XLSX", "C4:C5", notes=[["no table"]], grades=rows)
    expected_rows = read_text(
        "Clinic list\n\nimage,patient,visit,x\n"
        "a.jpg,756123456789012,2024-05-06,12.345\nb.jpg,756123456789012,#REF!,\n"
    )
    assert [(row.line, row.cells) for row in read_table(path)] == [
        (row.line, row.cells) for row in expected_rows
    ]
    assert read_table(path)[0].parse_number("x") == 12.345


def test_ambiguous_or_corrupt_workbook_is_rejected(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", may=[["image"], ["a"]], june=[["image"], ["b"]])
    with pytest.raises(InputError, match="sheets 'may', 'june'"):
        read_table(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="not a readable workbook"):
        read_table(path)


@pytest.mark.parametrize("text", ["1,234.5", "1.234,5", "1 234,5", "1\u202f234.5"])
def test_unambiguous_thousands_separator_is_accepted(read_text, text):
    assert read_text(f"image;x\na;{text}\n")[0].parse_number("x") == 1234.5
