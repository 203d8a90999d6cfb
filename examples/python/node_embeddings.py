"""Trains PyG's GraphSAGE from the disk, and then saves an embedding for every node, within a limit on memory."""

import argparse

import torch
from torch_geometric.nn import GraphSAGE

import featcache as fc
from featcache.pyg import FeatureStore, GraphStore, NeighborLoader, inference

WIDTH = 64


def train(data: fc.Dataset, encoder: torch.nn.Module, head: torch.nn.Module, epochs: int, device: str) -> None:
    assert data.features is not None and data.labels is not None
    stores = FeatureStore({"x": fc.HostCache(data.features, "20%"), "y": data.labels}), GraphStore(data.graph)
    loader = NeighborLoader(stores, [10, 10], data.train, batch_size=256, shuffle=True)
    optimizer = torch.optim.Adam([*encoder.parameters(), *head.parameters()], lr=0.01)
    for epoch in range(epochs):
        total = 0.0
        for batch in loader:
            batch = batch.to(device)
            scores = head(encoder(batch.x.float(), batch.edge_index)[: batch.batch_size])
            loss = torch.nn.functional.cross_entropy(scores, batch.y[: batch.batch_size].long())
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a folder from `featcache import`, with features and labels")
    parser.add_argument("out", help="the .npy file for the embeddings")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--memory", default="1GiB", help="for inference")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    data = fc.Dataset.open(arguments.dataset)
    assert data.features is not None and data.labels is not None
    encoder = GraphSAGE(data.features.row_shape[0], WIDTH, num_layers=2).to(arguments.device)
    head = torch.nn.Linear(WIDTH, int(data.labels.max()) + 1).to(arguments.device)
    train(data, encoder, head, arguments.epochs, arguments.device)

    embeddings = inference(encoder, data.graph, data.features, arguments.out, memory=arguments.memory)
    print(f"wrote {embeddings.num_rows} embeddings of {WIDTH} values to {arguments.out}")


if __name__ == "__main__":
    main()
