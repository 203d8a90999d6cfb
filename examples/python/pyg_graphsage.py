"""PyG's own GraphSAGE, with its features on the disk."""

import argparse
from statistics import mean

import torch
from torch_geometric.nn import GraphSAGE

import featcache as fc
from featcache.pyg import FeatureStore, GraphStore, NeighborLoader


def accuracy_after_training(data: fc.Dataset, epochs: int, device: str) -> float:
    assert data.features is not None and data.labels is not None
    stores = FeatureStore({"x": fc.HostCache(data.features, "20%"), "y": data.labels}), GraphStore(data.graph)
    loader = NeighborLoader(stores, [10, 10], data.train, batch_size=64, shuffle=True)

    model = GraphSAGE(data.features.row_shape[0], 32, 2, int(data.labels.max()) + 1, dropout=0.5).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(epochs):
        for batch in loader:
            batch = batch.to(device)
            scores = model(batch.x.float(), batch.edge_index)[: batch.batch_size]
            loss = torch.nn.functional.cross_entropy(scores, batch.y[: batch.batch_size].long())
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()

    model.eval().requires_grad_(False)
    right = 0
    for batch in NeighborLoader(stores, [-1, -1], data.test, batch_size=1024):
        batch = batch.to(device)
        right += int((model(batch.x.float(), batch.edge_index).argmax(1) == batch.y)[: batch.batch_size].sum())
    return right / max(len(data.test), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a folder from `featcache import`, with features, labels and a test split")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    data, results = fc.Dataset.open(arguments.dataset), []
    for seed in range(arguments.seeds):
        torch.manual_seed(seed)
        results.append(accuracy_after_training(data, arguments.epochs, arguments.device))
        print(f"seed {seed}: {results[-1]:.1%}")
    print(f"mean test accuracy: {mean(results):.1%}")


if __name__ == "__main__":
    main()
