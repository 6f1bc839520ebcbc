"""Files as people save them give the clean file's requests, or a message that names the cause."""

import csv
import datetime
import io

import openpyxl
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from d1gguf import InvalidRequest
from d1gguf.files.columns import holds_labels
from d1gguf.files.requests import read_questions
from d1gguf.files.rows import RowSource
from d1gguf.files.tables.header import Layout
from d1gguf.request.document import state_text
from d1gguf.request.questions import parse_questions

from .helpers import Q, encoded, noise, write_lines

ASKED = parse_questions({"q": Q})
HEADER = ["id", "text", "code"]
ROWS = [["007", "Late, again;\nstill late", "NA"], ["8", 'She said "no"', "1,5"], ["9", "é", ""]]


def delimited(rows, separator=",", end="\n"):
    csv.writer(file := io.StringIO(), delimiter=separator, lineterminator="\n").writerows(rows)
    return file.getvalue().replace("\n", end)


def read(path, state_columns=(), **layout):
    kind = "folder" if path.is_dir() else path.suffix[1:]
    rows = RowSource(path, kind, ASKED, state_columns, (), Layout(**layout), path.parent).rows()
    return [(row.id, getattr(row.request, "state", str(row.request))) for row in rows]


def saved(tmp_path, content, name="in.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


def assert_clean(path):
    assert read(path, state_columns=["text"]) == [(row[0], row[1]) for row in ROWS]
    assert read(path) == [(a, state_text({"text": b, "code": c})) for a, b, c in ROWS]


@given(
    separator=st.sampled_from(",;\t|"),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    bom=st.sampled_from(["", "\ufeff"]),
    case=st.sampled_from([str, str.upper, str.title]),
    title=st.sampled_from([[], [["Tickets"]], [["Export, May", "", ""], []], [["From:", "shop"]]]),
    gap=st.sampled_from([[], [[]], [["", "", ""]]]),
)
def test_delimited_files_as_people_save_them(tmp_path, separator, end, bom, case, title, gap):
    rows = [*gap, *title, list(map(case, HEADER)), ROWS[0], *gap, *ROWS[1:], *gap]
    assert_clean(saved(tmp_path, bom + delimited(rows, separator, end)))


def test_a_blank_margin_and_spaces_after_separators(tmp_path):
    assert_clean(saved(tmp_path, delimited([["", *row] for row in [HEADER, *ROWS]])))
    typed = saved(tmp_path, 'id, text\n007, "late, again"\n')
    assert read(typed, state_columns=["text"]) == [("007", "late, again")]


def test_excel(tmp_path):
    book = openpyxl.Workbook()
    for row in [
        ["Tickets"],
        [],
        ["ID", "Text", "Code"],
        [7, *ROWS[0][1:]],
        [],
        [8.0, *ROWS[1][1:]],
        ROWS[2],
    ]:
        book.active.append(row)
    book.active["A4"].number_format = "000"
    book.create_sheet("Notes")
    book.save(path := tmp_path / "in.xlsx")
    assert_clean(path)
    book["Notes"].append(["text"])
    book["Notes"].append([datetime.datetime(2026, 5, 1)])
    book.save(path)
    with pytest.raises(InvalidRequest, match="--sheet: Sheet, Notes"):
        read(path)
    assert read(path, sheet="notes", state_columns=["text"]) == [(1, "2026-05-01")]


def test_parquet_and_json_lines(tmp_path):
    records = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "in.parquet")
    assert_clean(tmp_path / "in.parquet")
    lines = write_lines(tmp_path / "in.jsonl", records).read_text()
    assert_clean(saved(tmp_path, "\ufeff" + lines.replace("\n", "\r\n\r\n"), "in.jsonl"))


def test_json_lines_hold_requests_states_or_records(tmp_path):
    address = {"city": "Austin", "state": "TX"}
    rows = [
        "bare",
        {"id": "a", "state": "own"},
        {"state": [], "questions": {"x": Q}},
        address,
        {"city": "Austin"},
    ]
    assert read(write_lines(tmp_path / "in.jsonl", rows)) == [
        (1, "bare"),
        ("a", "own"),
        (3, "[]"),
        (4, "TX"),
        (5, state_text({"city": "Austin"})),
    ]


def test_a_folder(tmp_path):
    (tmp_path / "sub").mkdir()
    for name, content in {
        "b.TXT": "hi\n",
        "sub/a.png": encoded(noise((9, 9))),
        ".x": "",
        "c.exe": "",
    }.items():
        saved(tmp_path, content, name)
    text, other, picture = read(tmp_path)
    assert (text, picture) == (("b.TXT", "hi"), ("sub/a.png", None))
    assert "not a picture or text file" in other[1]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ('id,text\n1,"open\n2,b\n', "in.csv", "line 2.*quotation marks"),
        ("text,Text\na,b\n", "in.csv", "'text' is given twice"),
        ("id,body\n1,a\n", "in.csv", "no column 'text', only: id, body"),
        ("id,text\n1,é\n".encode("cp1252"), "in.csv", "save it as UTF-8"),
        ("\n", "in.csv", "is empty"),
        ("text", "in.xlsx", "as an Excel workbook"),
        ("text", "in.parquet", "as Parquet"),
    ],
)
def test_unreadable_files_name_the_cause(tmp_path, content, name, message):
    with pytest.raises(InvalidRequest, match=message):
        read(saved(tmp_path, content, name), state_columns=["text"])


def test_unquoted_separators_never_lose_text_silently(tmp_path):
    one_column = saved(tmp_path, "text\nhello, world\nlate, again\n")
    assert read(one_column, state_columns=["text"]) == [(1, "hello, world"), (2, "late, again")]
    with pytest.raises(InvalidRequest, match="cannot tell which row is the header"):
        read(one_column)
    lines = ["hello, world", "fine", "late, again, and again", "so, there"]
    varied = saved(tmp_path, "\n".join(["text", *lines]))
    assert [state for _, state in read(varied)] == [state_text({"text": line}) for line in lines]
    ragged = saved(tmp_path, "id,text\n1,fine\n2,late, again\n3,fine\n")
    assert read(ragged)[1] == ("2", "the row has 3 cells and the header 2; left over:  again")


@pytest.mark.parametrize(
    "content",
    [
        "id,text,\n1,late,vip\n2,lost,vip\n",
        "Export,2026-01-01\nid,text\n1,late\n",
        "1,late\n2,lost\n",
    ],
)
def test_a_doubtful_header_is_not_guessed(tmp_path, content):
    with pytest.raises(InvalidRequest, match="cannot tell which row is the header"):
        read(saved(tmp_path, content))
    if "text" in content:
        assert read(saved(tmp_path, content), state_columns=["text"])[0] == ("1", "late")


@pytest.mark.parametrize("cells", [['"Great', "late", 'my TV is 55"'], ['"Best" app ever', "late"]])
def test_quotation_marks_in_unquoted_tsv_are_text(tmp_path, cells):
    content = "id\ttext\n" + "".join(f"x\t{cell}\n" for cell in cells)
    rows = read(saved(tmp_path, content, "in.tsv"), state_columns=["text"])
    assert [state for _, state in rows] == cells


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_by_name(tmp_path, encoding):
    path = saved(tmp_path, "id;text\n1;é\n".encode(encoding))
    assert read(path, state_columns=["text"], encoding=encoding) == [("1", "é")]


def test_a_picture_column_is_not_read_as_text(tmp_path):
    saved(tmp_path, b"", "a.png")
    assert "--image-column" in read(saved(tmp_path, "id,photo\n1,a.png\n"))[0][1]


def test_one_line_in_another_encoding_is_one_bad_row(tmp_path):
    rows = read(saved(tmp_path, b'"fine"\n"caf\xe9"\n', "in.jsonl"))
    assert rows == [(1, "fine"), (2, "line 2: not UTF-8 text; save it as UTF-8")]


def test_a_request_with_fields_of_its_own_keeps_its_pictures(tmp_path):
    path = write_lines(tmp_path / "in.jsonl", [{"state": "a", "images": ["b.png"], "from": "web"}])
    [row] = RowSource(path, "jsonl", ASKED).rows()
    assert (row.request.state, len(row.request.images)) == ("a", 1)


def test_deep_nesting_in_any_field_is_one_bad_row(tmp_path):
    lines = [f'{{"id": {"[" * depth}{"]" * depth}, "text": "a"}}' for depth in range(850, 1001)]
    rows = read(saved(tmp_path, "\n".join(lines), "in.jsonl"))
    assert len(rows) == len(lines) and all("nested" in error for _, error in rows)


def test_a_folder_is_listed_once(tmp_path):
    saved(tmp_path, "hi", "b.txt")
    source = RowSource(tmp_path, "folder", ASKED)
    first = list(source.rows())
    saved(tmp_path, "new", "a.txt")
    assert list(source.rows()) == first


def test_yaml_words_stay_words(tmp_path):
    content = "Questions:\n  on:\n    instructions: 1.10\n    criteria: {yes: ~, no: off, 007: }\n"
    [(name, question)] = read_questions(saved(tmp_path, "\ufeff" + content, "q.yaml")).items()
    assert (name, question.instructions) == ("on", "1.10")
    assert question.criteria == {"yes": None, "no": "off", "007": None}
    with pytest.raises(InvalidRequest, match="'a' is given twice"):
        read_questions(saved(tmp_path, "a: {criteria: [x]}\na: {criteria: [y]}\n", "q.yaml"))


def test_labels_never_reach_the_prompt(tmp_path, capsys):
    line = {"state": "a", "expected": {"q": True}, "source": "mail"}
    assert read(write_lines(tmp_path / "in.jsonl", [line])) == [(1, "a")]
    table = saved(tmp_path, "text,Q,expected,q_label,q.answer,quantity\na,yes,yes,yes,yes,two\n")
    assert read(table) == [(1, state_text({"text": "a", "quantity": "two"}))]
    assert "'q_label' seems to hold answers" in capsys.readouterr().err
    assert read(table, state_columns=["q"]) == [(1, "yes")]


@pytest.mark.parametrize("cell", ["a\tb\nc", "a\nb\tc"])
def test_a_quoted_tsv_cell_with_a_tab_and_a_newline(tmp_path, cell):
    path = saved(tmp_path, delimited([["id", "text"], [1, cell], [2, "d"]], "\t"), "in.tsv")
    assert read(path, state_columns=["text"]) == [("1", cell), ("2", "d")]


def test_options_settle_what_a_file_leaves_in_doubt(tmp_path):
    path = saved(tmp_path, 'mood\ttext\ngood\t"Great\nbad\ta TV of 55"\n', "in.tsv")
    with pytest.raises(InvalidRequest, match="--no-quotes"):
        read(path)
    assert read(path, ["text"], quotes=False) == [(1, '"Great'), (2, 'a TV of 55"')]
    assert read(path, ["text"], delimiter="\t") == [(1, "Great\nbad\ta TV of 55")]
    path = saved(tmp_path, 'A "title\n\n2025:2026\na,b:c\n')
    assert read(path, delimiter=":", header_row=3) == [
        (1, state_text({"2025": "a,b", "2026": "c"}))
    ]


def test_the_one_sheet_with_the_column_is_read_and_its_errors_are_blank(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Tickets")
    for cell in ("text", "late", "#N/A"):
        sheet.append([cell])
    book.save(path := tmp_path / "in.xlsx")
    (_, first), (_, second) = read(path, state_columns=["text"])
    assert first == "late" and "no text" in second


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        *(
            (name, True)
            for name in ("true_label", "expectedTeam", "team_gt", "Actual team", "y_true")
        ),
        *(
            (name, False)
            for name in ("answer", "text", "shipping label", "expected delivery", "team size")
        ),
    ],
)
def test_which_columns_hold_labels(column, labels):
    assert holds_labels(column, ("team",)) == labels


@pytest.mark.parametrize(("name", "title"), [("in.tsv", "Export\n"), ("in.csv", "")])
def test_a_stray_quotation_mark_swallows_no_rows(tmp_path, name, title):
    cells = ['"Refund me', "crash", 'a screen of 15"', "late"]
    content = title + "id\ttext\n" + "".join(f"{n}\t{cell}\n" for n, cell in enumerate(cells))
    assert [state for _, state in read(saved(tmp_path, content, name), ["text"])] == cells


def test_only_a_pictures_bytes_are_taken_for_one(tmp_path):
    path = tmp_path / "in.parquet"
    parquet.write_table(pyarrow.table({"blob": [b"\1" * 16, encoded(noise((9, 9)))]}), path)
    assert ["--image-column" in state for _, state in read(path)] == [False, True]
