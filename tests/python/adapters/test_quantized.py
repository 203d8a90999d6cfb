import os

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import GraphSAGE

import featcache as fc
import featcache.pyg as fcg
import featcache.torch as fct


def test_float8_has_the_codes_that_torch_gives(tmp_path):
    ties = torch.arange(-1800, 1800) / 4
    values = torch.cat([torch.randn(4000) * scale for scale in (1e-3, 0.1, 50)] + [ties, ties / 1024]).view(-1, 16)
    fc.quantize(fc.MemoryFeature(values), tmp_path / "x.npy", "float8")
    assert np.array_equal(np.load(tmp_path / "x.npy")["codes"], values.to(torch.float8_e4m3fn).view(torch.uint8))


def test_float8_and_bfloat16_are_read_as_torch_saves_them(tmp_path, table):
    save_file = pytest.importorskip("safetensors.torch").save_file
    tensors = {
        name: torch.from_numpy(table).to(getattr(torch, name)) for name in ("float8_e4m3fn", "float8_e5m2", "bfloat16")
    }
    save_file(tensors, tmp_path / "x.safetensors")
    tensors["float8_e4m3fn"].view(torch.uint8).numpy().tofile(tmp_path / "x.bin")
    ids = torch.arange(500)
    for rows in (
        fc.DiskFeature(tmp_path / "x.safetensors", key="float8_e4m3fn"),
        fc.DiskFeature(tmp_path / "x.bin", dtype=torch.float8_e4m3fn, row_shape=(12,)),
    ):
        assert rows.codec == "float8" and rows.read(ids).equal(tensors["float8_e4m3fn"].float())
    assert fc.DiskFeature(tmp_path / "x.safetensors", key="bfloat16").read(ids).equal(tensors["bfloat16"])
    with pytest.raises(ValueError, match="F8_E5M2"):
        fc.DiskFeature(tmp_path / "x.safetensors", key="float8_e5m2")


def test_a_quantised_lease_goes_through_autograd(tmp_path, table, graph):
    fc.quantize(fc.MemoryFeature(table), tmp_path / "x.npy", "int4")
    lease, weights = fc.DiskFeature(tmp_path / "x.npy").acquire(torch.arange(500)), torch.rand(4000, requires_grad=True)
    results = [fct.spmm(graph, rows, "mean", weights) for rows in (lease, lease.gather())]
    assert_close(*results)
    assert_close(*(torch.autograd.grad(result.square().sum(), weights) for result in results))


def test_a_quantised_embedding_is_frozen_or_refused(tmp_path, table):
    fc.quantize(fc.MemoryFeature(table), tmp_path / "x.npy", "int8")
    assert_close(
        fct.Embedding(fc.DiskFeature(tmp_path / "x.npy"))([3]), torch.from_numpy(table[3:4]), atol=0.02, rtol=0
    )
    with pytest.raises(ValueError, match="rounding would undo small steps"):
        fct.Embedding(fc.DiskFeature(tmp_path / "x.npy", tmp_path / "updates"))
    with pytest.raises(ValueError, match="must not be quantised"):
        fct.SparseAdagrad(
            fct.Embedding(fc.MemoryFeature(table)), 0.1, sums=fc.DiskFeature(tmp_path / "x.npy", tmp_path / "sums")
        )


@pytest.mark.skipif("FEATCACHE_TEST_ACCURACY" not in os.environ, reason="it takes minutes, so only --full runs it")
def test_graphsage_on_pubmed_loses_little_by_quantising(cora, tmp_path):
    """On 128 principal components, with 60% of the nodes training. Each is the mean of 5 seeds."""
    edges, words, labels = (np.load(cora.parent / "pubmed" / f"{name}.npy") for name in ("edges", "features", "labels"))
    centred = torch.from_numpy(words).float()
    centred -= centred.mean(0)
    dense = centred @ torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -128:]
    np.save(tmp_path / "float32", (dense / dense.std()).numpy())
    graph, labels = fc.Graph.from_pairs(edges, len(labels)), torch.from_numpy(labels).long()
    train, test = torch.randperm(len(labels)).tensor_split([len(labels) * 6 // 10])

    def accuracy(rows, seed):
        torch.manual_seed(seed)
        model = GraphSAGE(128, 64, 2, 3, dropout=0.5)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
        stores = fcg.FeatureStore({"x": fc.HostCache(rows, "50%"), "y": labels}), fcg.GraphStore(graph)
        loader = fcg.NeighborLoader(stores, [3, 3], train, batch_size=1024, shuffle=True)
        for _ in range(12):
            for batch in loader:
                scores = model(batch.x, batch.edge_index)[: batch.batch_size]
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(scores, batch.y[: batch.batch_size]).backward()
                optimizer.step()
        scores = fcg.inference(model, graph, rows, tmp_path / "scores.npy").read(test)
        return 100 * (scores.argmax(1) == labels[test]).double().mean().item()

    means = {}
    for name in ("float32", "int8", "int4", "float8"):
        if name != "float32":
            fc.quantize(fc.DiskFeature(tmp_path / "float32.npy"), tmp_path / f"{name}.npy", name)
        means[name] = np.mean([accuracy(fc.DiskFeature(tmp_path / f"{name}.npy"), seed) for seed in range(5)])
    print(means)
    assert means["float32"] > 86
    assert means["float32"] - min(means["int8"], means["float8"]) < 0.5 and means["float32"] - means["int4"] < 1
