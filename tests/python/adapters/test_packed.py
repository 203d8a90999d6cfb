import os
import signal
from unittest import mock

import numpy as np
import pytest
import torch

import featcache as fc
import featcache.pyg as fcg
import featcache.torch as fct


@pytest.fixture
def stores(graph, file, cached):
    return fcg.FeatureStore({"x": cached(fc.DiskFeature(file)), "y": np.arange(500) % 7}), fcg.GraphStore(graph)


def nodes_of_epoch(loader, table):
    batches = list(loader)
    assert len(batches) == len(loader)
    nodes = [(batch.n_id if hasattr(batch, "n_id") else batch.input_nodes).tolist() for batch in batches]
    assert all(np.array_equal(batch.x.cpu(), table[ids]) for batch, ids in zip(batches, nodes, strict=True))
    return nodes


def assert_two_epochs_repeat(loader, table):
    first, second, third, fourth = (nodes_of_epoch(loader, table) for _ in range(4))
    assert sorted(first) != sorted(second)
    assert first != third
    assert (sorted(first), sorted(second)) == (sorted(third), sorted(fourth))


def test_a_torch_loader_repeats_its_epochs_and_a_later_run_finds_them(graph, file, table, cached, tmp_path, capfd):
    for run, folders in enumerate([[tmp_path / "a", tmp_path / "b"], (str(tmp_path / "a"), tmp_path / "b")]):
        torch.manual_seed(run)
        rows = cached(fc.DiskFeature(file))
        assert_two_epochs_repeat(
            fct.Loader(graph, rows, range(200), [3, 2], 20, packed=folders, distinct_epochs=2), table
        )
        assert ("featcache: packing" in capfd.readouterr().err) == (run == 0)


def test_an_embedding_trains_as_it_does_without_packing(graph, file, cached, tmp_path):
    def trained(name, **options):
        rows = cached(fc.DiskFeature(file, tmp_path / name))
        embedding = fct.Embedding(rows)
        optimiser = fct.SparseSGD(embedding, lr=0.1)
        for batch in fct.Loader(graph, embedding, range(200), [3], 20, seed=1, **options):
            optimiser.zero_grad()
            batch.x.square().sum().backward()
            optimiser.step()
        return torch.from_dlpack(rows.read()).cpu()

    assert torch.equal(trained("with", packed=tmp_path / "packed"), trained("without"))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_pyg_loader_repeats_its_epochs_and_a_later_run_finds_them(workers, stores, table, tmp_path, capfd):
    for run in range(2):
        torch.manual_seed(run)
        options = {"num_workers": workers, "persistent_workers": workers > 0, "distinct_epochs": 2}
        loader = fcg.NeighborLoader(stores, [3, 2], batch_size=50, shuffle=True, packed=tmp_path / "p", **options)
        assert_two_epochs_repeat(loader, table)
        assert sorted(torch.cat([batch.input_id for batch in loader]).tolist()) == list(range(500))
        said = capfd.readouterr().err
        assert ("featcache: packing" in said, "faulty" in said) == (run == 0, False)


def test_a_link_loader_repeats_its_negatives_too(stores, edges, table, tmp_path, capfd):
    loader = fcg.LinkNeighborLoader(
        stores, [3], edges[:, :100], neg_sampling="binary", batch_size=20, packed=tmp_path / "p"
    )
    assert nodes_of_epoch(loader, table) == nodes_of_epoch(loader, table)
    assert "faulty" not in capfd.readouterr().err


def test_what_cannot_be_packed_is_refused(graph, table, stores, tmp_path):
    with pytest.raises(ValueError, match="nothing to pack"):
        fc.Loader(graph, fc.MemoryFeature(table), range(10), [3], packed=tmp_path / "p")
    with pytest.raises(TypeError):
        fc.Loader(graph, fc.MemoryFeature(table), range(10), [3], packed=True)
    for source, options, message in [
        (graph, {"packed": tmp_path / "p"}, "nothing to pack"),
        (stores, {"distinct_epochs": 2}, "no folder"),
        (stores, {"packed": tmp_path / "p", "distinct_epochs": 0}, "at least 1"),
        (stores, {"packed": tmp_path / "p", "filter_per_worker": True}, "filter_per_worker"),
    ]:
        with pytest.raises(ValueError, match=message):
            fcg.NeighborLoader(source, [1], **options)


def test_ctrl_c_ends_packing_and_leaves_nothing(graph, file, stores, tmp_path):
    def interrupt_once_packing(*_):
        if (tmp_path / "p").exists():
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_REAL, 0.05)

    rows = fc.DiskFeature(file)
    previous = signal.signal(signal.SIGALRM, interrupt_once_packing)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            fc.Loader(graph, rows, range(500), [9, 9], 5, packed=tmp_path / "p", distinct_epochs=9000)
    finally:
        signal.signal(signal.SIGALRM, previous)
    with (
        mock.patch.object(fcg.NeighborSampler, "_sample", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        fcg.NeighborLoader(stores, [3], batch_size=50, packed=tmp_path / "p")
    assert os.listdir(tmp_path / "p") == []
