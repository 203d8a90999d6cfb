"""GraphSAGE in plain PyTorch. Its first layer is aggregated straight from the cache."""

import argparse
import time

import torch
from torch import Tensor, nn

import featcache as fc
import featcache.torch as fct


class Sage(nn.Module):
    def __init__(self, width: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.first = nn.Linear(2 * width, hidden)
        self.dropout = nn.Dropout(0.5)
        self.second = nn.Linear(2 * hidden, classes)

    def forward(self, batch: fct.Batch) -> Tensor:
        assert batch.aggregated is not None
        hidden = self.dropout(self.first(torch.cat([batch.x, batch.aggregated], 1).float()).relu())
        block = batch.blocks[1]
        scores: Tensor = self.second(torch.cat([hidden[: block.num_nodes], fct.spmm(block, hidden, "mean")], 1))
        return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a folder from `featcache import`, with features and labels")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    data = fc.Dataset.open(arguments.dataset)
    assert data.features is not None and data.labels is not None
    rows: fc.Feature = fc.HostCache(data.features, "20%")
    if arguments.device != "cpu":
        rows = fc.GpuCache(rows, "5%", arguments.device)
    loader = fct.Loader(data.graph, rows, data.train, [10, 10], 64, labels=data.labels, aggregate="mean")

    model = Sage(rows.row_shape[0], 32, int(data.labels.max()) + 1).to(arguments.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for epoch in range(arguments.epochs):
        start, losses = time.perf_counter(), []
        for batch in loader:
            assert batch.y is not None
            loss = nn.functional.cross_entropy(model(batch), batch.y.long())
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            losses.append(loss.detach())
        print(f"epoch {epoch}: loss {torch.stack(losses).mean():.4f}, {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
