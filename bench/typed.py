"""PyG's NeighborLoader on typed and on temporal graphs, without features: ours beside the one over pyg-lib."""

import argparse
import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torch_geometric.loader
from comparison import Comparison, race, table_of
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import WITH_PYG_LIB

import featcache.pyg

NODES, EDGES, BATCHES = 1_000_000, 20_000_000, 8


def skewed_edges(nodes: int, edges: int) -> torch.Tensor:
    """As in the standard workload, a quarter of the ends are at 1% of the nodes."""
    return (torch.rand(2, edges, dtype=torch.float64) ** 3.52 * nodes).long() * 7919 % nodes


def typed_graph() -> Any:
    data = HeteroData({kind: {"num_nodes": NODES // 4} for kind in "abcd"})
    for source, destination in itertools.product("abcd", repeat=2):
        data[source, "to", destination].edge_index = skewed_edges(NODES // 4, EDGES // 16)
    return data


def run_batches(batches: Iterator[Any]) -> int:
    return sum(batch.num_edges for batch in itertools.islice(batches, BATCHES))


def compare(work: str, data: Any, fanouts: list[int], rounds: int, **options: Any) -> Comparison:
    def endless(maker: Any) -> Iterator[Any]:
        loader = maker.NeighborLoader(data, fanouts, batch_size=1024, shuffle=True, **options)
        return itertools.chain.from_iterable(itertools.repeat(loader))

    ours, theirs = (partial(run_batches, endless(maker)) for maker in (featcache.pyg, torch_geometric.loader))
    edges = ours()
    assert abs(edges / theirs() - 1) < 0.1
    return race(f"{work}; {BATCHES} batches of {edges // BATCHES:,} edges", 4, ours, {"pyg-lib": theirs}, rounds)


def comparisons(rounds: int) -> Iterator[Comparison]:
    data = typed_graph()
    yield compare("4 types and 16 relations, fanouts 10,10", data, [10, 10], rounds, input_nodes="a")
    data = Data(edge_index=skewed_edges(NODES, EDGES), num_nodes=NODES, time=torch.randint(1000, (EDGES,)))
    times = {"time_attr": "time", "input_time": torch.randint(500, 1000, (NODES,))}
    yield compare("Times on edges, fanouts 10,10", data, [10, 10], rounds, **times)
    yield compare("The same, the latest", data, [10, 10], rounds, temporal_strategy="last", **times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    if not WITH_PYG_LIB:
        parser.error("this Python has no pyg-lib; `./dev bench typed` installs one")
    torch.manual_seed(0)
    print(table_of(comparisons(rounds)))


if __name__ == "__main__":
    main()
