"""Models and tables as editors and spreadsheets save them."""

import numpy as np
import pytest
from small_models import BUNDLED, errors_of, model_of, read

from mdpkit.codegen.numpy_backend import Kernel
from mdpkit.errors import ModelError
from mdpkit.semantics.sources import read_text

CLEAN = BUNDLED["hybrid_backscatter.mdp"]
SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(" ", "\t"),
    "no-break spaces": CLEAN.replace(" ", "\u00a0"),
    "Chinese": CLEAN.replace("noise", "噪声").translate(str.maketrans("(),: ", "（），：\u3000")),
    "pasted": CLEAN.replace("<=", "≤").replace(">=", "≥").translate(str.maketrans("-*'\"", "−×’”")),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_model_reads_like_the_clean_one(text, tmp_path):
    (tmp_path / "m.mdp").write_bytes(text.encode())
    clean, saved = model_of(CLEAN), model_of(read_text(tmp_path / "m.mdp"))
    assert Kernel(saved.step_outputs).source == Kernel(clean.step_outputs).source
    assert read(saved, "G_0") == read(clean, "G_0")
    assert saved.definitions["prr"].place.line == clean.definitions["prr"].place.line


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "gbk", "cp1252"])
def test_another_encoding_is_named_as_the_cause(encoding, tmp_path):
    (tmp_path / "m.mdp").write_bytes("param a = 2 × 3".encode(encoding))
    with pytest.raises(ModelError, match="not UTF-8"):
        read_text(tmp_path / "m.mdp")


def loading(folder, content, axes):
    (folder / "t.csv").write_bytes(content.encode())
    return {"text": f'set Row = {{a, b}}\nparam g[{axes}] = load("t.csv")', "name": folder / "m.mdp"}


@pytest.mark.parametrize(
    "content",
    [
        "1.5,2,-3\n4,0.005,6",
        "\ufeff1.5,2,-3\r\n4,5e-3,6\r\n",
        "1.5\t2\t-3\n4\t5E-03\t6\n",
        "1,5;2;-3\n4;0,005;6\n",
        "1,5\t2\t-3\n4\t0,005\t6\n",
        '"1,5",2,-3\n4,"0,005",6\n',
        "  1.5   2  −3\n  4  .005  +6\n",
        "1.5, 2, -3,\n4, 0.005, 6,\n",
        "x,y,z\n1.5,2,-3\n\n4,0.005,6\n,,\n",
        "Gains, 2024\n\nx1,x2,x3\n1.5,2,-3\n4,0.005,6\n",
        "sep=;\nx;y;z\n1,5;2;-3\n4;0,005;6\n",
        "# saved by numpy\n1.5 2 -3\n4 0.005 6\n",
        ",x,y,z\nb,4,0.005,6\na,1.5,2,-3\n",
        ",0,1,2\n0,1.5,2,-3\n1,4,0.005,6\n",
        ",,,\n,1.5,2,-3\n,4,0.005,6\n",
    ],
)
def test_a_table_gives_the_same_array_however_it_was_saved(content, tmp_path):
    assert read(model_of(**loading(tmp_path, content, "Row, 1..3")), "g") == [1.5, 2, -3, 4, 0.005, 6]


def test_rows_and_columns_that_are_named_by_symbols_may_come_in_any_order(tmp_path):
    assert read(model_of(**loading(tmp_path, "from,b,a\nb,4,3\na,2,1", "Row, Row")), "g") == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "content", [",0\n0,0.5\n1,1\n2,2", "0.5,1,2", "0.5\n1\n2\n", "gain\n0,5\n1\n2\n", "0,5;1;2\n", "Run 7\n0.5\n1\n2"]
)
def test_a_vector_is_a_row_or_a_column(content, tmp_path):
    assert read(model_of(**loading(tmp_path, content, "1..3")), "g") == [0.5, 1, 2]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("x,y,z\n1,2,3\n4,,6", "row 3: cell 2 is empty"),
        ("1,2,3\n\n4,5", "row 3: it has 2 cells"),
        ("1,2\n3,4\n5,6", "row 1: the table is 3 × 2"),
        ("1,2,3\n4,5,6\n7,8,9", "row 3: the table is 3 × 3"),
        ("1,2,3\n4,#DIV/0!,6", "row 2: cell 2 holds `#DIV/0!`"),
        ("nan,2,3\n4,5,6", "row 1: cell 1 holds `nan`"),
        ("oops,2,3\n4,5,6", "row 1: cell 1 holds `oops`"),
        (",2,3\n4,5,6", "row 1: cell 1 is empty"),
        ("a,b,c,d\n1,2,3,4\n5,6,7,8", "row 2: the table is 2 × 4"),
        ("1,234\t2\t3\n4\t5\t6", "row 1: the comma in `1,234`"),
        ("1.234;2;3\n4,5;5;6", "row 2: the comma in `4,5`"),
        ("x,y,z\n", "holds no numbers"),
    ],
)
def test_a_bad_table_is_an_error_that_names_the_row(content, words, tmp_path):
    (error,) = errors_of(**loading(tmp_path, content, "Row, 1..3"))
    assert words in error.message


def test_two_columns_are_not_taken_for_decimal_commas(tmp_path):
    assert read(model_of(**loading(tmp_path, "node,gain\n1,7\n2,8", "1..2")), "g") == [7, 8]
    assert "row 1: `1,2` could be one number or two" in errors_of(**loading(tmp_path, "1,2\n3,4", "1..2"))[0].message


@pytest.mark.parametrize(
    ("array", "words"),
    [(np.ones((3, 2)), "shape"), (np.full((2, 3), np.nan), "NaN"), (np.ones((2, 3), object), "cannot read")],
)
def test_npy_files(array, words, tmp_path):
    model = {"text": 'param g[1..2, 1..3] = load("g.npy")', "name": tmp_path / "m.mdp"}
    np.save(tmp_path / "g.npy", np.asfortranarray(np.arange(6).reshape(2, 3) / 2))
    assert read(model_of(**model), "g") == [0, 0.5, 1, 1.5, 2, 2.5]
    np.save(tmp_path / "g.npy", array)
    assert words in errors_of(**model)[0].message
