import functools
import itertools

import pytest
import torch

import featcache as fc
import featcache.pyg as fcg
import featcache.torch as fct


def nodes_of(batch):
    return (batch.n_id if hasattr(batch, "n_id") else batch.input_nodes).tolist()


@pytest.fixture(params=["torch", "pyg", "pyg with a generator", "pyg filtering", "pyg packed"])
def make_loader(request, graph, file, tmp_path):
    def make():
        rows = fc.HostCache(fc.DiskFeature(file), "8KiB")
        if request.param == "torch":
            return fct.Loader(graph, rows, range(40), [3], 10)
        options = {
            "pyg with a generator": {"generator": torch.Generator().manual_seed(3)},
            "pyg filtering": {"filter_per_worker": True},
            "pyg packed": {"packed": tmp_path / "packed", "distinct_epochs": 3},
        }.get(request.param, {})
        stores = fcg.FeatureStore({"x": rows}), fcg.GraphStore(graph)
        return fcg.NeighborLoader(stores, [3], range(40), batch_size=10, shuffle=True, **options)

    return make


@pytest.mark.parametrize("taken", [0, 3, 4])
def test_a_loader_goes_on_from_its_state(taken, make_loader):
    first = make_loader()
    list(first)
    epoch = iter(first)
    list(itertools.islice(epoch, taken))
    state = first.state_dict()
    rest = [*map(nodes_of, epoch)] or [*map(nodes_of, first)]
    torch.manual_seed(99)
    second = make_loader()
    second.load_state_dict(state)
    iter(second)
    resumed = [*map(nodes_of, second)]
    assert resumed == rest
    assert [*map(nodes_of, second)] != resumed


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("precision", ["32-true", "bf16-true"])
def test_lightning_resumes_with_the_batches_that_were_next(precision, make_loader, tmp_path):
    lightning = pytest.importorskip("pytorch_lightning")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.seen = torch.nn.Linear(12, 1), []

        def training_step(self, batch):
            self.seen.append(nodes_of(batch))
            return self.layer(batch.x if isinstance(batch, fct.Batch) else batch.x.to(self.dtype)).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    def fit(checkpoint=None, callbacks=()):
        torch.manual_seed(0)
        model, quiet = Model(), {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        quiet |= {"enable_checkpointing": bool(callbacks), "callbacks": list(callbacks)}
        trainer = lightning.Trainer(max_epochs=4, precision=precision, accelerator="cpu", **quiet)
        trainer.fit(model, make_loader(), ckpt_path=checkpoint and tmp_path / checkpoint)
        return model.seen

    saver = functools.partial(lightning.callbacks.ModelCheckpoint, tmp_path, save_top_k=-1)
    unbroken = fit(callbacks=[saver("{epoch}"), saver("{step}", every_n_train_steps=10)])
    assert fit("step=10.ckpt") == unbroken[10:]
    # At the end of an epoch Lightning tells a loader only the next one's number.
    for epoch in (1, 2):
        resumed = fit(f"epoch={epoch - 1}.ckpt")
        assert resumed[0] not in unbroken[: 4 * epoch]
        assert resumed == unbroken[4 * epoch :] or not isinstance(make_loader(), fct.Loader)
