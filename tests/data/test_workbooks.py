"""Which sheet of a workbook is read, and what its cells hold."""

from datetime import datetime
from zipfile import ZipFile

import openpyxl
import pytest

from allin_fast.data.tables.files import open_table
from allin_fast.errors import InputError

ROWS = ["id", "size", "day"], ["a", 1.5, datetime(2024, 3, 30)], [], ["b", 2]
CELLS = {"id": ["a", "b"], "size": ["1.5", "2"], "day": ["2024-03-30 00:00:00", ""]}
FORMULAS = ["id", "size"], ["a", "=1+1"], ["b", "=2-2"]
STRICT = {
    "schemas.openxmlformats.org/spreadsheetml/2006/": "purl.oclc.org/ooxml/spreadsheetml/",
    "schemas.openxmlformats.org/officeDocument/2006/": "purl.oclc.org/ooxml/officeDocument/",
    "<workbook ": '<workbook conformance="strict" ',
    "<workbookPr/": '<workbookPr dateCompatibility="0"/',
}


@pytest.fixture
def read(tmp_path):
    def run(changes=None, **sheets):
        """A sheet whose name is a state, such as hidden, has that state."""
        book = openpyxl.Workbook(iso_dates=changes is STRICT)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            sheet.sheet_state = title if "idden" in title else "visible"
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "draft.xlsx")
        with ZipFile(tmp_path / "draft.xlsx") as old, ZipFile(tmp_path / "a.xlsx", "w") as new:
            for name in old.namelist():
                text = old.read(name).decode().replace(" />", "/>").replace("<v></v>", "<v/>")
                for before, after in (changes or {}).items():
                    text = text.replace(before, after)
                new.writestr(name, text)
        table = open_table(tmp_path / "a.xlsx", "nodes", {"id"}, [])
        return {name: table.text(name).tolist() for name in table.columns}

    return run


def test_strict_open_xml_gives_the_same_cells(read):
    assert read(data=ROWS) == read(STRICT, data=ROWS) == CELLS


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_never_chosen(read, state):
    assert read(**{state: FORMULAS}, data=ROWS) == CELLS
    assert read(**{state: ROWS}, data=[["name"], ["x"]]) == {"name": ["x"]}
    with pytest.raises(InputError, match="no visible sheet"):
        read(**{state: ROWS})


@pytest.mark.parametrize("changes", [None, STRICT, {"<v/>": "<v>0</v>"}])
def test_a_formula_with_no_stored_value_is_refused(read, changes):
    with pytest.raises(InputError, match=r"2 cells, from data!B2.*Recalculate"):
        read(changes, data=FORMULAS)


def test_a_formula_gives_its_stored_value(read):
    stored = {"1+1</f><v/>": "1+1</f><v>2</v>", "<v/>": "<v>0</v>"}
    assert read(stored, data=FORMULAS)["size"] == ["2", "0"]
    zeros = {"<v/>": "<v>0</v>", 'fullCalcOnLoad="1"': ""}
    assert read(zeros, data=FORMULAS)["size"] == ["0", "0"]
    assert read({"><f>": ' t="str"><f>'}, data=FORMULAS)["size"] == ["", ""]


def test_a_formula_outside_the_table_is_no_loss(read):
    assert read(notes=[["Total", "=1+1"]], data=[["=TODAY()"], *ROWS]) == CELLS


def test_an_error_counts_as_missing(read, caplog):
    assert read(data=[["id", "size"], ["a", "#DIV/0!"], ["b", 1]])["size"] == ["", "1"]
    assert "1 cells, from data!B2" in caplog.text


def test_a_false_size_of_the_sheet_loses_nothing(read):
    assert read({'ref="A1:C4"': 'ref="A1:A1"'}, data=ROWS) == CELLS


def test_a_row_past_the_last_of_excel_is_refused(read):
    with pytest.raises(InputError, match="1,048,576 rows"):
        read({'<row r="4"': '<row r="2000000000"'}, data=ROWS)
