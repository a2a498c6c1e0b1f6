from python_calamine import CalamineWorkbook

from taskpick.search.followup.sheets import write_table


def test_text_that_looks_like_a_worksheets_markup_comes_back_as_it_was(tmp_path):
    rows = [["<r>a & b</r>"], ["<r>a\rb"], ["<r>_x0041_ \x01</r>"], ["<r>"], ["_x0041_"], ["=1+1"]]
    write_table(tmp_path / "out.xlsx", ["text"], rows)
    sheet = CalamineWorkbook.from_path(str(tmp_path / "out.xlsx")).get_sheet_by_index(0)
    assert sheet.to_python()[1:] == rows
