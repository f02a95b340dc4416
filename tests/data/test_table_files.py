"""Tables as people save them give the clean table's values, or an error that says where."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
import torch

from allin_fast import Tables
from allin_fast.data.tables.reading import read_tables
from allin_fast.errors import InputError

NODES = """id,size,city,plan
007,1.5,Köln,pro
7,2.25,Oslo,None
NA,,Köln,
1234567890123456789,-4,Oslo,pro
"""
EDGES = "source,target\n007,7\nNA,1234567890123456789\n"


@pytest.fixture
def read(tmp_path):
    def run(nodes=NODES, edges=EDGES, suffix=".csv", task=None, **options):
        paths = {"nodes": tmp_path / f"nodes{suffix}", "edges": tmp_path / "edges.csv"}
        for path, content in zip(paths.values(), (nodes, edges), strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_tables(Tables(**paths, **{"label": "plan"} | options), True, task)

    return run


def saved(method):
    frame = pd.read_csv(io.StringIO(NODES), dtype={"id": str}, keep_default_na=False)
    frame["size"], file = pd.to_numeric(frame["size"]), io.BytesIO()
    getattr(frame, method)(file)
    return file.getvalue()


GERMAN = NODES.replace(",", ";").replace(".", ",")
FORMS = {
    "clean": (NODES, ".csv"),
    "excel": ("\ufeff" + GERMAN.replace("\n", "\r\n") + ";;;\r\n;\r\n", ".csv"),
    "title": ("Customers, 2024;;;\n\n" + GERMAN.replace("\n7", "\n\n \n7"), ".csv"),
    "headers": (NODES.replace("id,size", " ID , Size"), ".csv"),
    "unicode text": (NODES.replace(",", "\t").encode("utf-16"), ".txt"),
    "gzip": (gzip.compress(NODES.replace(",", "\t").encode()), ".tsv.gz"),
    "NULL": (NODES.replace("NA,,", "NA,NULL,"), ".csv"),
    "parquet": (saved("to_parquet"), ".parquet"),
    "xlsx": (saved("to_excel"), ".xlsx"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_values(read, form):
    dataset = read(FORMS[form][0], suffix=FORMS[form][1])
    assert dataset.graph.nodes.ids.tolist() == ["007", "7", "NA", "1234567890123456789"]
    assert dataset.labels.names == ["None", "pro"] and dataset.labels.y.tolist() == [1, 0, -1, 1]
    assert dataset.graph.nodes.x.tolist() == [
        [1, 0, 1.5, 0],
        [0, 1, 2.25, 0],
        [1, 0, 1.5, 1],
        [0, 1, -4, 0],
    ]
    assert dataset.graph.edges.index.tolist() == [[0, 2], [1, 3]]


def column(cells, **options):
    nodes = pd.DataFrame({"id": range(len(cells)), "value": cells})
    edges = pd.DataFrame({"source": [0], "target": [1]})
    x = read_tables(Tables(nodes=nodes, edges=edges, **options), True, "none").graph.nodes.x
    return None if x is None else x[:, 0].tolist()


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,234.5", "2"], {}, [1234.5, 2]),
        (["1.234,5", "2"], {}, [1234.5, 2]),
        (["1.234", "2"], {}, [1.234, 2]),
        (["1.234", "2"], {"decimal": ","}, [1234, 2]),
        (["1.25", "2"], {"decimal": ","}, [1.25, 2]),
        (["1,234", "2"], {"decimal": "."}, [1234, 2]),
        (["1 234,50 €", "−2 €", "(3 €)"], {}, [1234.5, -2, -3]),
        (["1.5-", "2"], {}, [-1.5, 2]),
        (["1", "n/k", "3"], {"missing": "n/k"}, [1, 2, 3]),
        (["TRUE", "no", "\\N", "Yes"], {}, [1, 0, 1, 1]),
        (["1970-01-02", "1970-01-01T02:00+01:00"], {}, [86400, 3600]),
        (["02/01/1970", "13/01/1970"], {}, [86400, 12 * 86400]),
        (["01/02/1970", "Jan 1, 1970"], {"date_order": "month"}, [86400, 0]),
        (pd.to_datetime([0, 5], unit="s"), {}, [0, 5]),
        ([1_700_000_000_001, 1_700_000_000_003], {}, [1_700_000_000_001, 1_700_000_000_003]),
        (["1", "2", "3+"], {"categorical": "value"}, [1, 0, 0]),
        ([5, 5], {}, None),
        (range(30), {}, None),
        ([f"note{i}@example.org" for i in range(30)], {}, None),
    ],
)
def test_values(cells, options, expected):
    assert column(cells, **options) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2", "1,234"], "row 2.*'1,234'.*--decimal"),
        (["1.5", "2,5"], "'2,5' is not written like"),
        (["$1", "€2"], "another unit"),
        (["1", "inf"], "not a finite"),
        (["01/02/2024", "03/04/2024"], "--date-order"),
        (["13/02/2024", "02/13/2024"], "row 2.*day first"),
        (["2024-02-30", "2024-01-01"], "row 1.*not a date"),
    ],
)
def test_doubtful_values_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        column(cells)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edges": EDGES + "\n7,8\n"}, r"edges.csv, line 5.*'8'.*--unknown-ids"),
        ({"nodes": NODES + "7,1,Oslo,pro\n"}, "nodes.csv, line 6.*'7' is the id of an earlier"),
        ({"nodes": NODES + ",1,Oslo,pro\n"}, "line 6.*empty"),
        ({"nodes": NODES + "Total,-0.25,,\n"}, "line 6.*seems to be a total"),
        ({"nodes": NODES + "8,1,Oslo\n"}, "line 6: '8,1,Oslo' has 3 cells"),
        ({"nodes": NODES.replace(",None", ',"None')}, "line 3: a quote"),
        ({"nodes": NODES.replace("Köln", '"K\nöln"').replace("-4", "few")}, "line 7.*'few'"),
        ({"nodes": NODES.replace("None", "NA")}, "line 3.*--missing"),
        ({"nodes": NODES.replace("city", "SIZE")}, "two columns"),
        ({"nodes": NODES.encode("cp1252")}, "--encoding"),
        ({"nodes": ""}, "is empty"),
        ({"suffix": ".xlsx"}, "cannot be read"),
        ({"suffix": ".parquet"}, "cannot be read"),
        ({"suffix": ".csv.gz"}, "cannot be read"),
        ({"label": "tier"}, "no column 'tier' for --label"),
        ({"ignore": "town"}, "no column 'town'"),
        ({"features": "plan"}, "no feature"),
        ({"split_column": "city"}, "line 2.*not train"),
        ({"edges": "a,b,c\n7,007,1\n"}, "--source and --target"),
        ({"edges": "source,target,w\n7,007,-1\n", "weight": "w"}, "line 2.*no weight"),
        ({"graph_id": "city"}, "line 5.*rest of its graph"),
    ],
)
def test_faults_are_named(read, changes, message):
    with pytest.raises(InputError, match=message):
        read(**changes)


def test_the_ways_past_a_refusal(read):
    assert torch.equal(
        read(NODES.encode("cp1252"), encoding="cp1252").graph.nodes.x, read().graph.nodes.x
    )
    assert read(NODES.replace("None", "NA"), missing="NA").labels.y.tolist() == [0, -1, -1, 0]
    assert read(NODES.replace("None", "NA"), missing="").labels.names == ["NA", "pro"]
    assert read(edges=EDGES + "7,8\n", unknown_ids="drop").graph.edges.index.shape == (2, 2)
    added = read(edges=EDGES + "7,8\n", unknown_ids="add")
    assert added.graph.nodes.ids[4] == "8"
    assert added.labels.y[4] == -1
    assert added.graph.nodes.x[4].tolist() == [0, 0, 1.5, 1]


@pytest.mark.parametrize("header", ["from,to\n", "Payments\nfrom,to\n", ""])
def test_two_columns_need_no_names(read, header):
    edges = EDGES.replace("source,target\n", header)
    assert read(edges=edges).graph.edges.index.tolist() == [[0, 2], [1, 3]]


def test_long_integer_ids_keep_their_digits():
    ids = np.array([2**63 - 1, 2**63 - 2])
    edges = pd.DataFrame({"source": ids, "target": ids[::-1]})
    assert read_tables(Tables(edges=edges), True, "none").graph.nodes.ids.tolist() == list(ids)
    with pytest.raises(InputError, match="lost digits"):
        read_tables(Tables(edges=edges.astype(float)), True, "none")


def test_accents_match_in_either_form_and_return_as_written(read):
    one, two = "Zo\u00eb", "Zoe\u0308"
    edges = f"source,target\n{two},b\n{one},{two}x\n"
    dataset = read(f"id,plan\n{one},{two}\nb,{one}\nc,Zoe\n", edges, unknown_ids="add")
    assert dataset.graph.edges.index.tolist() == [[0, 0], [1, 3]]
    assert dataset.labels.y.tolist() == [1, 1, 0, -1]
    assert dataset.graph.nodes.ids.tolist() == [one, "b", "c", f"{two}x"]
    assert dataset.labels.names == ["Zoe", two]


def test_tasks_are_guessed(read):
    assert read(label="size").labels.task == "regression"
    assert read(label="size", task="classes").labels.names == ["-4", "1.5", "2.25"]
    flags = read("id,a,b\n007,1,yes\n7,,no\n", "source,target\n007,7\n", label=["a", "b"])
    assert flags.labels.task == "binary"
    assert flags.labels.y.nan_to_num(-1).tolist() == [[1, 1], [-1, 0]]
