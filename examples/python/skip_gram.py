"""Learns node embeddings by skip-gram on random walks (DeepWalk), in a table on the disk that is ten times its cache.

A checkpoint is saved after each epoch, and a second run goes on from the last one, even after a kill.
"""

import argparse
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid
from torch.utils.data import DataLoader

import featcache as fc
import featcache.torch as fct

WIDTH, STEPS, NEGATIVES = 32, 4, 4


def contexts(graph: fc.Graph, starts: list[int]) -> Tensor:
    """A row for each start: that node, a walk from it, and random nodes."""
    walks = fc.random_walks(graph, torch.tensor(starts), STEPS, seed=int(torch.randint(2**62, ())))
    return torch.cat([walks, torch.randint(graph.num_nodes, (len(starts), NEGATIVES))], 1)


def skip_gram_loss(rows: Tensor) -> Tensor:
    scores = (rows[:, :1] * rows[:, 1:]).sum(2)
    return -logsigmoid(scores[:, :STEPS]).mean() - logsigmoid(-scores[:, STEPS:]).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a folder from `featcache import`")
    parser.add_argument("out", type=Path, help="a folder for the table, its checkpoints, nodes.npy and rows.npy")
    parser.add_argument("--epochs", type=int, default=5, help="in all, counting those of earlier runs")
    parser.add_argument("--batch-size", type=int, default=1024)
    arguments = parser.parse_args()
    graph, out = fc.Dataset.open(arguments.dataset).graph, arguments.out

    table = fc.KvFeature(out / "table", (WIDTH,), "float32", missing="random")
    with fc.HostCache(table, graph.num_nodes * WIDTH * 4 // 10, write_back=True) as rows:
        embedding = fct.Embedding(rows, checkpoints=out / "checkpoints")
        optimizer = fct.RowWiseAdagrad(embedding, lr=0.2)
        first_epoch = 0
        if (out / "run.pt").exists():
            saved = torch.load(out / "run.pt")
            embedding.load_state_dict(saved["embedding"])
            optimizer.load_state_dict(saved["optimizer"])
            first_epoch = saved["epochs"]

        nodes: Any = range(graph.num_nodes)
        loader = DataLoader(nodes, arguments.batch_size, shuffle=True, collate_fn=partial(contexts, graph))
        for epoch in range(first_epoch, arguments.epochs):
            torch.manual_seed(epoch)
            losses = []
            for ids in fct.Prefetcher(loader, {embedding: lambda batch: batch}):
                loss = skip_gram_loss(embedding(ids))
                loss.backward()  # type: ignore[no-untyped-call]
                optimizer.step()
                losses.append(loss.item())
            print(f"epoch {epoch}: loss {np.mean(losses):.4f}")

            saved = {"embedding": embedding.state_dict(), "optimizer": optimizer.state_dict(), "epochs": epoch + 1}
            torch.save(saved, out / "run.partial")
            os.replace(out / "run.partial", out / "run.pt")
            fc.prune_checkpoints(out / "checkpoints", keep=1)
        table.export_rows(out / "nodes.npy", out / "rows.npy")


if __name__ == "__main__":
    main()
