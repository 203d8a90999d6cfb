r"""Temporal link prediction: who writes to whom, from what each of the two wrote and received before.

Make its dataset beside SNAP's CollegeMsg.txt, by Panzarasa, Opsahl and Carley:

    featcache import messages --one-based --reverse --edges-of user:writes:user=CollegeMsg.txt:1,2 \
        --times-of user:writes:user=:3
"""

import argparse
from statistics import mean
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import GINEConv

import featcache as fc
import featcache.pyg

EPOCHS = 3
WIDTH = 32
WRITES = ("user", "writes", "user")


class Model(nn.Module):
    """A user is a row that is learnt, and the latest messages with their ages."""

    def __init__(self, data: fc.HeteroDataset) -> None:
        super().__init__()
        self.times = torch.tensor(data.graph.edge_times[WRITES])
        self.users = nn.Embedding(data.graph.num_nodes["user"], WIDTH)
        nn.init.normal_(self.users.weight, std=0.1)
        self.layers = nn.ModuleDict({kind[1]: GINEConv(nn.Linear(WIDTH, WIDTH), edge_dim=1) for kind in data.graph})
        self.pairs = nn.Sequential(nn.Linear(3 * WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))

    def forward(self, batch: Any) -> Tensor:
        users, seeds = batch["user"], batch[WRITES]
        own = self.users(users.n_id)
        rows = own
        for relation, layer in self.layers.items():
            edges = batch["user", relation, "user"]
            ages = seeds.edge_label_time[users.batch[edges.edge_index[1]]] - self.times[edges.e_id]
            rows = rows + layer(own, edges.edge_index, 2 - ages.float().log1p()[:, None] / 6)
        senders, receivers = rows[seeds.edge_label_index]
        scores: Tensor = self.pairs(torch.cat([senders, receivers, senders * receivers], 1))
        return scores.flatten()


def stores_of(data: fc.HeteroDataset) -> tuple[Any, Any]:
    return featcache.pyg.FeatureStore(), featcache.pyg.GraphStore(data.graph)


def messages_of(graph: fc.Graph) -> Tensor:
    """Senders and receivers, in the order of the file, which is that of time."""
    ends = torch.stack([torch.tensor(graph.indices).long(), torch.repeat_interleave(torch.tensor(graph.indptr).diff())])
    return ends[:, torch.tensor(graph.edge_ids).argsort()]


def score_after_training(data: fc.HeteroDataset, source: Any, loaders: ModuleType, epochs: int) -> float:
    """The AUC on the last 15% of the messages. `source` and `loaders` may also be a `HeteroData` and PyG's own."""
    model, messages = Model(data), messages_of(data.graph[WRITES])
    first_test = int(0.85 * messages.shape[1])

    def loader_over(part: slice) -> Any:
        return loaders.LinkNeighborLoader(
            source,
            [10],
            edge_label_index=(WRITES, messages[:, part]),
            edge_label_time=model.times[part] - 1,  # At its own time, a message would see itself.
            time_attr="time",
            temporal_strategy="last",
            neg_sampling="binary",
            batch_size=512,
            shuffle=True,
        )

    optimizer, loader = torch.optim.Adam(model.parameters(), lr=0.005), loader_over(slice(first_test))
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(model(batch), batch[WRITES].edge_label).backward()  # type: ignore[no-untyped-call]
            optimizer.step()

    model.eval().requires_grad_(False)
    results = [(model(batch), batch[WRITES].edge_label) for batch in loader_over(slice(first_test, None))]
    scores, labels = map(torch.cat, zip(*results, strict=True))
    negatives = scores[labels == 0].sort().values
    return float(torch.searchsorted(negatives, scores[labels == 1]).float().mean()) / len(negatives)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()

    data, results = fc.HeteroDataset.open(arguments.dataset), []
    for seed in range(arguments.seeds):
        torch.manual_seed(seed)
        results.append(score_after_training(data, stores_of(data), featcache.pyg, EPOCHS))
    print(f"mean test AUC: {mean(results):.1%}")


if __name__ == "__main__":
    main()
