"""A GraphBolt pipeline, in which only the import is new. It needs DGL."""

import argparse

import torch

import featcache.graphbolt as gb  # In place of dgl.graphbolt.

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("features", help="a .npy file with a row per node")
rows = gb.cpu_cached_feature(gb.DiskBasedFeature(parser.parse_args().features), 1 << 30)
store = gb.BasicFeatureStore({("node", None, "feat"): rows})

nodes = rows.count()
graph = gb.fused_csc_sampling_graph(torch.arange(nodes + 1) * 8, torch.randint(nodes, (nodes * 8,)))
pipeline = gb.ItemSampler(gb.ItemSet(torch.arange(nodes), names="seeds"), batch_size=128, shuffle=True)
pipeline = pipeline.sample_neighbor(graph, [5, 5]).fetch_feature(store, node_feature_keys=["feat"])

total = sum(len(batch.node_features["feat"]) for batch in gb.DataLoader(pipeline))
print(f"read {total} rows, of which {rows.miss_rate:.1%} missed the cache")
