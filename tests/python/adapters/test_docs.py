"""The examples of the README and the docs, with the names that they assume. Those in C++ are only compiled."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch_geometric.data import Data, HeteroData

import featcache as fc
import featcache.graphbolt
import featcache.pyg
import featcache.torch as fct

ROOT = Path(__file__).parents[3]
CPP_NAMES = """
#include <featcache/featcache.h>
#include <deque>
namespace fc = featcache;
extern fc::Array ids, values, node_ids, edge_ids, src, dst, keys, queries, out_grad, points, cloud_ids, seeds;
extern fc::Array train_edges, offsets;
extern std::shared_ptr<fc::Feature> rows, gpu;
extern fc::Graph graph, block;
extern CUstream_st* stream;
extern int64_t num_nodes;
fc::Array sample_next(), model(const fc::Batch&);
bool has_room(const std::deque<std::pair<fc::Array, fc::Announcement>>&);
void my_kernel(const void* const*, int64_t);
"""


def examples(language):
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))):
        text = page.read_text()
        for found in re.finditer(rf"^```{language}\n(.*?)^```", text, re.M | re.S):
            yield page.name, text.count("\n", 0, found.start(1)) + 1, found[1]


def test_the_cpp_examples_compile():
    source = CPP_NAMES
    for number, (page, line, code) in enumerate(examples("cpp")):
        code = re.sub("<<<.*>>>", "", code).replace("for (...)", "for (;;)").replace("{ ... }", "{}")
        source += f'void example{number}() {{\n#line {line} "{page}"\n{code}}}\n'
    assert source != CPP_NAMES
    command = ["g++", "-std=c++20", "-fsyntax-only", "-Werror=unused-result", f"-I{ROOT / 'include'}", "-xc++", "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


@pytest.fixture
def names(tmp_path, table, edges, device, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    for name in ("features", "x", "start"):
        np.save(name, table)
    for command in ("generate mygraph --nodes 500 --width 12", "shard mygraph shards --world-size 1"):
        subprocess.run([os.environ["FEATCACHE_PROGRAM"], *command.split()], check=True, capture_output=True)
    if device == "cpu":
        monkeypatch.setattr(fc, "GpuCache", lambda fallback, *_, **__: fallback)
        monkeypatch.setattr(featcache.graphbolt, "gpu_cached_feature", lambda fallback, _: fallback)
    data = fc.Dataset.open("mygraph")
    np.save("w", np.ones((data.graph.num_edges, 4), np.float32))
    graph = Data(torch.from_numpy(table), edges, y=torch.arange(500) % 3, train_mask=torch.arange(500) < 50)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield {
        **{"fc": fc, "fct": fct, "featcache": featcache, "torch": torch, "data": data, "graph": graph},
        **{name: getattr(featcache.pyg, name) for name in ("FeatureStore", "GraphStore", "NeighborLoader")},
        "hetero": HeteroData({("paper", "cites", "paper"): {"edge_index": edges}}, paper={"num_nodes": 500}),
        **{"rows": data.features, "ids": torch.arange(9), "loss_of": torch.sum},
        **{"rank": 0, "local_rank": 0, "world_size": 1, "epoch": 2, "batch": 1},
        "first": torch.nn.Linear(24, 8, device=device),
        "second": torch.nn.Linear(16, 16, device=device),
        "cross_entropy": torch.nn.functional.cross_entropy,
    }
    dist.destroy_process_group()


@pytest.mark.parametrize(("page", "line", "code"), list(examples("python")), ids=lambda part: str(part).split()[0])
def test_a_python_example_runs(page, line, code, names, table):
    if "graphbolt" in code:
        pytest.importorskip("dgl")
    if page == "migrating.md":
        names["data"] = names["graph"]
    if page == "files.md":
        for name in ("part0", "part1"):
            np.save(name, table)
        np.ones((3, 768), np.float16).tofile("node_feat.bin")
        pytest.importorskip("safetensors.numpy").save_file({"embedding.weight": table}, "model.safetensors")
    if page == "typed.md":
        shop = HeteroData(
            user={"num_nodes": 500, "train_mask": torch.arange(500) < 50}, item={"x": torch.from_numpy(table)}
        )
        shop["user", "buys", "item"].update({"edge_index": names["graph"].edge_index, "time": torch.arange(4000)})
        featcache.pyg.import_data(shop, "shop", undirected=True, time_attr="time")
    if page == "import.md":
        os.rename("mygraph", "elsewhere")
    exec(compile("\n" * (line - 1) + code, page, "exec"), names)
