"""Tables as sources of `pretrain`, and what a model remembers of its flags."""

import subprocess
import sys

import pandas as pd
import pytest
import torch
from commands import GRAPH

from allin_fast import AllIn

TABLES = "--nodes @nodes.csv --edges @edges.csv"


@pytest.fixture
def write(tmp_path):
    def write(encoding="utf-8"):
        ids = pd.Series(range(300)).astype(str) + "é"
        nodes = {"id": ids, "size": GRAPH.x[:, 0], "plan #": GRAPH.y}
        ends = dict(zip(("source", "target"), ids.to_numpy()[GRAPH.edge_index], strict=True))
        for name, columns in ("nodes", nodes), ("edges", ends):
            pd.DataFrame(columns).to_csv(tmp_path / f"{name}.csv", index=False, encoding=encoding)

    return write


def test_pretrain_reads_tables_from_flags_and_from_its_list(command, tmp_path, write):
    write()
    (tmp_path / "list.txt").write_text(
        '--nodes nodes.csv --edges edges.csv --label "plan #" # mine'
    )
    states = [
        AllIn.from_pretrained(command("pretrain", f"{flags} --steps 2")).state_dict()
        for flags in (f"{TABLES} --label 'plan #'", "--sources @list.txt")
    ]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    with pytest.raises(SystemExit, match="pass --label"):
        command("pretrain", TABLES)


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_the_encoding_is_remembered_and_utf_8_is_still_read(command, write, encoding):
    write(encoding)
    table = command("transfer", f"{TABLES} --label 'plan #' --encoding {encoding} --encoder none")[
        1
    ]
    for later in encoding, "utf-8", "utf-8-sig":
        write(later)
        assert command("predict", f"--model @transfer {TABLES}").equals(table.drop(columns="split"))


def test_help_imports_no_torch():
    script = """
import contextlib, importlib, sys
for name in "train transfer predict embed pretrain demo".split():
    with contextlib.suppress(SystemExit):
        importlib.import_module(f"allin_fast.{name}").main(["--help"])
assert not {"torch", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
