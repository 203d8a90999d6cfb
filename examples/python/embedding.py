"""Learns node embeddings on the disk, by telling edges from random pairs. A second run goes on from the first."""

import argparse
from pathlib import Path

import numpy as np
import torch

import featcache as fc
import featcache.torch as fct


def write_random_table(path: Path, rows: int, width: int) -> None:
    partial = path.with_suffix(".partial")
    table = np.lib.format.open_memmap(partial, "w+", np.float32, (rows, width))
    for piece in np.array_split(table, rows // 65536 + 1):
        piece[:] = np.random.normal(0, 0.1, piece.shape)
    table.flush()
    partial.rename(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a folder from `featcache import`")
    parser.add_argument("out", type=Path, help="a folder for the embeddings")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()

    graph, start = fc.Dataset.open(arguments.dataset).graph, arguments.out / "start.npy"
    if not start.exists():
        arguments.out.mkdir(parents=True, exist_ok=True)
        write_random_table(start, graph.num_nodes, 32)

    with fc.HostCache(fc.DiskFeature(start, updates=arguments.out / "updates"), "20%") as rows:
        embedding = fct.Embedding(rows)
        optimizer = fct.SparseAdagrad(embedding, lr=0.1)
        # Without fanouts a batch is its seed edges, each with a random pair, and the rows of their nodes.
        loader = fct.Loader(graph, embedding, fct.edge_index(graph), [], 1024, sampling=fc.Sampling(negatives=1))
        for epoch in range(arguments.epochs):
            losses = []
            for batch in loader:
                real, random = batch.x[batch.pairs].prod(0).sum(1).chunk(2)
                loss = torch.nn.functional.softplus(random - real).mean()
                loss.backward()  # type: ignore[no-untyped-call]
                optimizer.step()
                losses.append(loss.item())
            print(f"epoch {epoch}: loss {np.mean(losses):.4f}")


if __name__ == "__main__":
    main()
