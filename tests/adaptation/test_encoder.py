"""Pre-trained encoders, `pretrain`, and the estimator."""

import hashlib

import numpy as np
import pytest
import torch
from commands import GRAPH, MASKS, PART
from folders import chains, write_molecules
from helpers import awkward_graph
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from torch_geometric.data import Batch, Data

from allin_fast import AllIn, Graph, Operators, Transfer
from allin_fast.nn import pretrained
from allin_fast.nn.model import build_encoder


def test_the_weights_of_v1_never_change():
    content = (pretrained.SHIPPED / "v1" / pretrained.FILE).read_bytes()
    assert hashlib.sha256(content).hexdigest().startswith("71c3f71ca06f98a3")


def test_batched_equals_one_by_one(target):
    graphs = [Data(torch.randn(size, 5) * size, awkward_graph(size, 40)[0]) for size in (12, 30, 9)]
    for graph in graphs:
        graph.edge_attr = torch.randn(graph.num_edges, 2)
    encoder = AllIn.from_pretrained()
    expected = torch.cat(
        [
            encoder.double()(g.x.double(), g.edge_index, edge_attr=g.edge_attr.double())
            for g in graphs
        ]
    )
    encoder.float().to(target.device).backend = target.backend
    batch = Batch.from_data_list(graphs).to(target.device)
    out = encoder(batch.x, batch.edge_index, batch=batch.batch, edge_attr=batch.edge_attr)
    assert out.shape == (51, encoder.out_channels)
    assert (out.cpu() - expected).norm() <= 1e-4 * expected.norm()


def test_the_units_of_a_column_do_not_matter():
    encoder, edges = AllIn.from_pretrained(), GRAPH.edge_index
    years = GRAPH.x.double() * torch.logspace(-6, 6, 8)
    years[:, 4] += 2015
    operators = encoder.prepare(years := years.float(), edges)
    torch.testing.assert_close(
        encoder(years, operators), encoder(GRAPH.x, edges), atol=2e-3, rtol=0
    )
    assert encoder(torch.zeros(300, 1), edges).isfinite().all()
    encoder.redraw(4)
    assert torch.equal(encoder(years, operators.redraw(4)), encoder(years, edges))
    with pytest.raises(ValueError, match="its own prepare"):
        encoder(
            years,
            Operators(years, Graph(edges, 300), projection_dim=encoder.projection_dim, seed=4),
        )


@pytest.mark.slow
@pytest.mark.parametrize("design", ["", "--architecture paper --hidden-channels 40"])
def test_pretrain_on_own_sources(command, tmp_path, design):
    write_molecules(tmp_path / "esol", 1)
    (tmp_path / "list.txt").write_bytes(
        b"\xef\xbb\xbfgraph.npz # mine\r\n\r\nogbg-molesol\r\nsynthetic"
    )
    flags = f"--sources @list.txt --steps 6 --redraw-every 4 --projection-dim 16 {design}"
    first = (command("pretrain", flags) / pretrained.FILE).read_bytes()
    assert first == (command("pretrain", flags) / pretrained.FILE).read_bytes()
    encoder = AllIn.from_pretrained(tmp_path / "pretrain")
    untrained = build_encoder(encoder.config)
    assert not any(map(torch.equal, encoder.parameters(), untrained.parameters()))
    assert encoder(torch.randn(300, 3), GRAPH.edge_index).shape == (300, encoder.out_channels)
    assert command("transfer", "--encoder @pretrain")[0]["test"] > 0.8


def test_the_estimator_on_nodes(command, tmp_path):
    data = Data(
        GRAPH.x, GRAPH.edge_index, y=GRAPH.y, **{k: torch.tensor(v) for k, v in MASKS.items()}
    )
    with pytest.raises(NotFittedError):
        Transfer().predict(data)
    state, model = torch.get_rng_state(), clone(Transfer()).fit(data)
    assert torch.equal(state, torch.get_rng_state())
    predictions = model.predict(data)
    assert predictions.tolist() == command("transfer")[1].prediction.tolist()
    assert (model.classes_[model.predict_proba(data).argmax(1)] == predictions).all()
    assert np.array_equal(model.transform(data), Transfer().transform(data))
    model.save(tmp_path / "saved")
    assert np.array_equal(Transfer.load(tmp_path / "saved").predict(data), predictions)
    with pytest.raises(ValueError, match="earlier run"):
        model.save(tmp_path / "saved")

    bare = Data(edge_index=GRAPH.edge_index, num_nodes=300)
    found = Transfer().fit(bare, np.where(PART < 3, GRAPH.y, -1)).predict(bare)
    assert (found == GRAPH.y.numpy())[PART >= 3].mean() > 0.8
    data.edge_label_index = torch.tensor([[0, 1, 2], [3, 4, 5]])
    assert Transfer(task="link").fit(data).predict_proba(data).shape == (3, 2)


def test_the_estimator_on_graphs():
    y, sizes, edges, atoms = chains()
    codes = torch.from_numpy(atoms)[:, None].split(sizes.tolist())
    graphs = [
        Data(x, torch.from_numpy(each.T), y=torch.tensor([label]))
        for x, each, label in zip(codes, edges, y, strict=True)
    ]
    model = Transfer().fit(graphs[:40])
    assert model.predict(graphs[40:]).tolist() == y[40:].tolist()
    assert model.predict(graphs[41]).tolist() == [1]
    np.testing.assert_allclose(
        model.transform(graphs[41]), model.transform(graphs)[41:42], atol=1e-4
    )
