"""The guides are followed as a reader would. The examples of the README and the reference are given the names that they
assume, and those in C++ are only compiled. scripts/test_install.sh follows the guide for C++.
"""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch_geometric.data import Data, HeteroData

import featcache as fc
import featcache.distributed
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


def test_the_readmes_change_to_a_pyg_program_works(names, table):
    (change,) = (code for _, _, code in examples("diff"))
    names["data"] = names["graph"]
    exec("\n".join(line[1:] for line in change.splitlines() if not line.startswith("-")), names)
    batch = next(iter(names["loader"]))
    assert batch.batch_size == 50 and np.array_equal(batch.x, table[batch.n_id])


#: What a guide's commands print, among other things.
GUIDES = {
    "ssd": ["epoch 1: loss", "host_cache: ", "of the speed from RAM"],
    "typed": ["item:rev_buys:user", "loss "],
    "embeddings": ["epoch 3: loss"],
    "inference": ["(20000, 16)", "row_shape=(64,)"],
    "several-gpus": ["rank 0, epoch 1: loss", "rank 1, epoch 1: loss"],
}


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_can_be_followed(guide, tmp_path):
    """A block that starts with a file's name is saved under it. Any other block of Python is a change to train.py."""

    def run(commands):
        aliases = 'python() { "$PYTHON" "$@"; }; torchrun() { python -m torch.distributed.run "$@"; }'
        path = f"{Path(os.environ['FEATCACHE_PROGRAM']).parent}:{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "PYTHON": sys.executable, "GLOO_SOCKET_IFNAME": "lo"}
        command = ["bash", "-ec", f"{aliases}\n{commands}"]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert result.returncode == 0, f"{commands}\n{result.stderr}"
        return result.stdout

    printed, changes = "", []
    for language, code in re.findall(
        r"^```(\w+)\n(.*?)^```", (ROOT / f"docs/guides/{guide}.md").read_text(), re.M | re.S
    ):
        if language == "sh":
            printed += run(code)
        elif name := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / name[1]).write_text(code)
        else:
            changes.append(code)
    assert [part for part in GUIDES[guide] if part not in printed] == [], printed
    assert "loss nan" not in printed
    if guide == "embeddings":
        assert re.findall(r"epoch (\d)", printed) == ["0", "1", "2", "3"]

    for change in changes:
        program = (tmp_path / "train.py").read_text()
        replaced = re.search(rf"^{change.split()[0]} = .*\n", program, re.M)[0]
        (tmp_path / "train.py").write_text(program.replace(replaced, change))
    if changes:
        assert "epoch 1: loss" in run("python train.py") and any((tmp_path / "packed").iterdir())


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = []
    for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")):
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_every_option_is_listed():
    options = set()
    for header in (ROOT / "include/featcache").glob("*.h"):
        for fields in re.findall(r"^struct \w*(?:Options|Sampling) {\n(.*?)^};", header.read_text(), re.M | re.S):
            options.update(re.findall(r"^  [^/].*? (\w+)(?: = .*)?;$", fields, re.M))
    # Users are handed these, and do not make them.
    results = (fc.Array, fc.Feature, fc.Graph, fc.RowLease, fc.Segments, fc.Stats, fc.TierStats, fc.MemoryStats)
    for module in (fc, fct, featcache.pyg, featcache.distributed):
        for public in (getattr(module, name) for name in module.__all__):
            is_error = inspect.isclass(public) and issubclass(public, Exception)
            if callable(public) and not is_error and public not in (*results, fc.Batch, fct.Batch):
                parameters = inspect.signature(public).parameters.values()
                options.update(one.name for one in parameters if one.default is not one.empty)
    assert {"merge_gap_bytes", "beta1", "ahead"} <= options
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/options.md").read_text()))
    # The last two are the optional contents of PyG's stores.
    assert options - listed == {"features", "graphs"}
