r"""A typed GraphSAGE that tells the field of DBLP's authors, with the features on the disk.

Make its dataset in the folder of DBLP's files, as prepared by Fu et al. and Wang et al.:

    featcache import dblp --reverse --features-of author=a_feat.npz --features-of paper=p_feat.npz \
        --edges-of paper:by:author=pa.txt --edges-of paper:at:venue=pc.txt --edges-of paper:has:term=pt.txt \
        --labels-of author=labels.npy --train-of author=train_60.npy --test-of author=test_60.npy
"""

import argparse
from statistics import mean
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import HeteroConv, SAGEConv

import featcache as fc
import featcache.pyg

EPOCHS = 18
WIDTH = 32


class Model(nn.Module):
    def __init__(self, data: fc.HeteroDataset) -> None:
        super().__init__()
        widths = {kind: rows.row_shape[0] for (_, kind, _), rows in data.features.items()}
        # Venues and terms have no features, so each gets a row that is learnt.
        self.inputs = nn.ModuleDict(
            {
                kind: nn.Linear(widths[kind], WIDTH) if kind in widths else nn.Embedding(count, WIDTH)
                for kind, count in data.graph.num_nodes.items()
            }
        )
        self.first = HeteroConv({kind: SAGEConv(WIDTH, WIDTH) for kind in data.graph})
        self.second = SAGEConv(WIDTH, int(data.labels["author"].max()) + 1)

    def forward(self, batch: Any) -> Tensor:
        rows = {kind: layer(batch[kind].get("x", batch[kind].n_id)) for kind, layer in self.inputs.items()}
        rows = self.first(rows, batch.edge_index_dict)
        ends = tuple(nn.functional.dropout(rows[kind].relu(), 0.5, self.training) for kind in ("paper", "author"))
        scores: Tensor = self.second(ends, batch["paper", "by", "author"].edge_index)
        return scores[: batch["author"].batch_size]


def stores_of(data: fc.HeteroDataset) -> tuple[Any, Any]:
    rows = fc.FeatureStore(data.features, host_cache="20%")
    return featcache.pyg.FeatureStore(rows), featcache.pyg.GraphStore(data.graph)


def score_after_training(data: fc.HeteroDataset, source: Any, loaders: ModuleType, epochs: int) -> float:
    """`source` and `loaders` may also be a `HeteroData` and `torch_geometric.loader`."""
    labels = torch.tensor(data.labels["author"])
    train, test = (("author", torch.tensor(split["author"]).long()) for split in (data.train, data.test))
    model = Model(data)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=1e-3)
    loader = loaders.NeighborLoader(source, [10, 5], input_nodes=train, batch_size=60, shuffle=True)
    for _ in range(epochs):
        for batch in loader:
            scores = model(batch)
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, labels[batch["author"].n_id[: len(scores)]]).backward()  # type: ignore[no-untyped-call]
            optimizer.step()

    model.eval().requires_grad_(False)
    batches = loaders.NeighborLoader(source, [-1, -1], input_nodes=test, batch_size=250)
    return float((torch.cat([model(batch).argmax(1) for batch in batches]) == labels[test[1]]).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()

    data, results = fc.HeteroDataset.open(arguments.dataset), []
    for seed in range(arguments.seeds):
        torch.manual_seed(seed)
        results.append(score_after_training(data, stores_of(data), featcache.pyg, EPOCHS))
    print(f"mean test accuracy: {mean(results):.1%}")


if __name__ == "__main__":
    main()
