import json
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pandas = pytest.importorskip("pandas")
ogb_io = pytest.importorskip("ogb.io")

EDGES = np.array([[0, 3, 1, 2], [1, 1, 0, 2]])
FEATURES = np.arange(10, dtype="f4").reshape(5, 2) / 4
SPLITS = {"train": np.array([4, 2]), "valid": np.array([0]), "test": np.array([], np.int64)}


def splits_of(data):
    return {name: getattr(data, name).tolist() for name in SPLITS}


def saved_by_ogb(graph, labels, splits, hetero=False):
    saver = ogb_io.DatasetSaver("ogbn-toy", hetero, 1)
    saver.save_graph_list([graph])
    saver.save_target_labels(labels)
    saver.save_split(splits, "random")
    return saver


def test_a_folder_that_ogb_saves_is_imported(imported):
    graph = {"edge_index": EDGES, "num_nodes": 5, "node_feat": FEATURES, "node_year": np.zeros((5, 1), int)}
    saver = saved_by_ogb(graph, np.array([[1], [0], [np.nan], [2], [1]]), SPLITS)
    data = imported(from_=saver.dataset_dir)
    assert imported.edges_of(data) == EDGES.T.tolist()
    assert np.array_equal(data.features.read().numpy(), FEATURES)
    assert np.array_equal(data.labels, [1, 0, np.nan, 2, 1], equal_nan=True)
    assert splits_of(data) == {name: ids.tolist() for name, ids in SPLITS.items()}
    assert "node_year" in imported.notes

    saver.save_split({name: np.array([1]) for name in SPLITS}, "time")
    imported.refuses("--split", "random, time", from_=saver.dataset_dir)
    assert imported(from_=saver.dataset_dir, split="time").test.tolist() == [1]


WRITES = ("author", "writes", "paper")


def expect_papers(imported, data, feature="x"):
    assert data.graph.num_nodes == {"author": 6, "paper": 5}
    assert imported.pairs(data.graph[WRITES]) == EDGES.T.tolist()
    assert np.array_equal(data.features["node", "paper", feature].read(), FEATURES)
    assert data.labels["paper"][[4, 2]].tolist() == [4, 2]
    assert {name: getattr(data, name)["paper"].tolist() for name in SPLITS} == {
        name: ids.tolist() for name, ids in SPLITS.items()
    }


def test_a_typed_folder_that_ogb_saves_is_imported(imported):
    graph = {"edge_index_dict": {WRITES: EDGES}, "num_nodes_dict": {"author": 6, "paper": 5}}
    graph |= {"node_feat_dict": {"paper": FEATURES}, "node_year": {"paper": np.arange(5)[:, None]}}
    graph["edge_feat_dict"] = {WRITES: FEATURES[:4]}
    splits = {name: {"paper": ids} for name, ids in SPLITS.items()}
    folder = saved_by_ogb(graph, {"paper": np.arange(5)[:, None]}, splits, True).dataset_dir
    data = imported.typed(f"--from {folder} --times-of paper={folder}/raw/node_year.npz:paper")
    expect_papers(imported, data)
    assert data.graph.node_times["paper"].tolist() == [*range(5)] and ("node", "paper", "year") in data.features
    assert np.array_equal(data.features["edge", WRITES, "x"].read(), FEATURES[:4])


def test_ogbs_typed_csv_form_gives_what_its_reader_does(imported):
    relation = "raw/relations/author___writes___paper"
    parts = {"raw/num-node-dict": [["author", "paper"], [6, 5]], "raw/triplet-type-list": [WRITES]}
    parts |= {f"{relation}/edge": EDGES.T, f"{relation}/num-edge-list": [4], "raw/node-feat/paper/node-feat": FEATURES}
    parts |= {"raw/node-label/paper/node-label": range(5)} | {
        f"split/time/paper/{name}": ids for name, ids in SPLITS.items()
    }
    for path, rows in parts.items():
        Path("mag", path).parent.mkdir(parents=True, exist_ok=True)
        pandas.DataFrame(rows).to_csv(f"mag/{path}.csv.gz", header=False, index=False)
    assert np.array_equal(
        ogb_io.read_graph_raw.read_csv_heterograph_raw("mag/raw")[0]["edge_index_dict"][WRITES], EDGES
    )
    expect_papers(imported, imported.typed("--from mag"))
    imported.write("mine.csv", "9,0")
    data = imported.typed("--from mag --edges-of author:writes:paper=mine.csv --num-nodes-of author=10")
    assert imported.pairs(data.graph[WRITES]) == [[9, 0]]


def test_mag240ms_layout(imported):
    imported.write("mag/processed/author___writes___paper/edge_index.npy", EDGES)
    for name, rows in {"feat": FEATURES, "label": np.arange(5.0), "year": np.arange(5)}.items():
        imported.write(f"mag/processed/paper/node_{name}.npy", rows)
    torch.save({"paper": 5, "author": 6, "num_classes": 153}, "mag/meta.pt")
    torch.save({name.replace("test", "test-whole"): ids for name, ids in SPLITS.items()}, "mag/split_dict.pt")
    expect_papers(imported, imported.typed("--from mag"))


def test_igbs_layout_with_files_that_have_no_header(imported):
    rows = np.random.default_rng(0).random((5, 1024), np.float32)
    imported.write("igb/processed/paper__cites__paper/edge_index.npy", EDGES.T)
    imported.write("igb/processed/paper/node_feat.npy", rows.tobytes())
    imported.write("igb/processed/paper/node_label_19.npy", np.arange(5, dtype=np.float32).tobytes())
    imported.write("igb/processed/paper/node_label_2K.npy", np.arange(5) + 100)
    data = imported(from_="igb")
    assert np.array_equal(data.features.read(), rows) and data.labels.tolist() == [*range(5)]
    imported.write("igb/processed/paper__written_by__author/edge_index.npy", EDGES.T)
    imported.write("igb/processed/author/node_feat.npy", np.zeros((6, 1024), np.float32))
    data = imported.typed("--from igb --split 2K")
    assert data.graph.num_nodes == {"author": 6, "paper": 5} and data.labels["paper"][0] == 100
    assert imported.pairs(data.graph["paper", "written_by", "author"]) == EDGES.T.tolist()
    assert np.array_equal(data.features["node", "paper", "x"].read(), rows)


def test_graphbolts_typed_layout_with_unsigned_labels(imported):
    def entry(path, rows, **more):
        imported.write(f"gb/{path}.npy", rows)
        return {"format": "numpy", "path": f"{path}.npy", **more}

    sets = {
        f"{name.replace('valid', 'validation')}_set": [
            {"type": "paper", "data": [entry(name, ids, name="seeds"), entry(f"y{name}", np.uint8(ids), name="labels")]}
        ]
        for name, ids in SPLITS.items()
    }
    nodes = [{"type": "author", "num": 6}, {"type": "paper", "num": 5}]
    metadata = {"graph": {"nodes": nodes, "edges": [entry("e", EDGES, type=":".join(WRITES))]}, "tasks": [sets]}
    metadata["feature_data"] = [entry("x", FEATURES, domain="node", type="paper", name="feat")]
    imported.write("gb/metadata.yaml", json.dumps(metadata))
    data = imported.typed("--from gb")
    expect_papers(imported, data, "feat")
    labelled = np.concatenate([*SPLITS.values()])
    assert data.labels["paper"].tolist() == [node if node in labelled else -1 for node in range(5)]


@pytest.mark.parametrize("name", ["ogbn_arxiv", "ogbn_products", "ogbl_collab", "ogbl_ppa", "ogbl_ddi"])
def test_ogbs_csv_form_gives_what_its_reader_does(imported, name):
    def write(path, rows):
        Path(name, path).parent.mkdir(parents=True, exist_ok=True)
        pandas.DataFrame(rows).to_csv(f"{name}/{path}.csv.gz", header=False, index=False)

    parts = {"edge": EDGES.T, "num-node-list": [5], "num-edge-list": [4], "node-feat": FEATURES, "node-label": range(5)}
    for part, rows in parts.items():
        write(f"raw/{part}", rows)
    for split, ids in SPLITS.items():
        write(f"split/time/{split}", ids)
    theirs = ogb_io.read_graph_raw.read_csv_graph_raw(f"{name}/raw", add_inverse_edge=name != "ogbn_arxiv")[0]
    data = imported(from_=name)
    assert imported.edges_of(data) == theirs["edge_index"].T.tolist()
    assert np.array_equal(data.features.read().numpy(), theirs["node_feat"])
    assert (data.labels.tolist(), data.train.tolist()) == ([0, 1, 2, 3, 4], [4, 2])
    write("raw/num-edge-list", [5])
    imported.refuses("4 edges", "says 5", from_=name)
    write("raw/num-node-list", [2, 3])
    imported.refuses("several graphs", from_=name)


def test_a_tu_dataset_gives_what_pygs_reader_does(imported):
    read_tu_data = pytest.importorskip("torch_geometric.io").read_tu_data
    parts = {
        "A": "1, 2\n2, 1\n3, 4\n4, 3\n",
        "graph_indicator": "1\n1\n2\n2\n",
        "graph_labels": "-1\n1\n",
        "node_labels": "3, 0\n1, 1\n1, 0\n2, 0\n",
        "node_attributes": "0, 0.5\n1, 2\n2, 3\n3, -1\n",
    }
    for part, text in parts.items():
        imported.write(f"toy/raw/toy_{part}.txt", text)
    data = imported(from_="toy")
    assert np.array_equal(data.features.read().numpy(), read_tu_data("toy/raw", "toy")[0].x)
    assert imported.edges_of(data) == [[0, 1], [1, 0], [2, 3], [3, 2]]
    assert (data.graph_ids.tolist(), data.graph_labels.tolist()) == ([0, 0, 1, 1], [-1, 1])
    imported.write("toy/raw/toy_node_labels.txt", "0\n1\n2\n99999999999\n")
    imported.refuses("toy_node_labels.txt", "one-hot", from_="toy")


METADATA = """
dataset_name: toy
graph:
  nodes: [{num: 5}]
  edges: [{format: csv, path: e.csv}]
feature_data:
  - {domain: node, name: year, format: numpy, path: absent.npy}
  - {domain: node, type: null, name: feat, format: torch, path: f.pt}
  - {domain: edge, name: feat, format: numpy, path: absent.npy}
tasks:
  - name: classes
    train_set: [{data: [{name: seeds, path: s.npy}, {name: labels, path: l.npy}]}]
    test_set: [{data: [{name: seeds, path: t.npy}]}]
  - name: links
    train_set: [{data: [{name: seeds, path: pairs.npy}]}]
"""


def test_graphbolts_folder_is_imported(imported):
    files = {"metadata.yaml": METADATA, "e.csv": "0,1\n3,1\n", "s.npy": [4, 2], "l.npy": [7, 8], "t.npy": [0]}
    for name, contents in (files | {"pairs.npy": EDGES.T}).items():
        imported.write(f"gb/{name}", contents)
    torch.save(torch.from_numpy(FEATURES), "gb/f.pt")
    imported.refuses("--split", "classes, links", from_="gb")
    data = imported(from_="gb", split="classes")
    assert (imported.edges_of(data), data.labels.tolist()) == ([[0, 1], [3, 1]], [-1, -1, 8, -1, 7])
    assert np.array_equal(data.features.read().numpy(), FEATURES)
    assert splits_of(data) == {"train": [4, 2], "valid": [], "test": [0]}
    assert "the node feature year, the edge feature feat" in imported.notes
    assert imported(from_="gb", split="links").labels is None
    assert "no seed nodes" in imported.notes
    for text, parts in [
        (
            METADATA.replace("[{num: 5}]", "[{type: user, num: 5}, {type: item, num: 1}]"),
            ["line 5", "SOURCE:RELATION:DESTINATION"],
        ),
        (METADATA.replace("num: 5", "num: many"), ["metadata.yaml, line 4"]),
        ("[" * 100_000, ["metadata.yaml"]),
        (f"a: &a {{name: {'x' * 100_000}}}\nfeature_data: [{'*a, ' * 50_000}]", ["metadata.yaml", "too many entries"]),
        ("graph: &a [*a]", ["metadata.yaml", "too many entries"]),
        ("just text", ["metadata.yaml"]),
    ]:
        imported.write("gb/metadata.yaml", text)
        imported.refuses(*parts, from_="gb")
    imported.refuses("neither OGB's", from_=".")


@pytest.mark.parametrize("protocol", [2, 4])
def test_what_torch_saves_is_read_without_running_it(imported, protocol):
    class Call:
        def __reduce__(self):
            return Path("ran").touch, ()

    wide = np.asfortranarray(np.arange(1000.0).reshape(5, 200).astype(">f8"))
    edges = torch.from_numpy(np.pad(EDGES.T, ((1, 0), (0, 0))).copy())[1:].T
    parts = {"e": edges, "x": wide, "y": torch.nn.Parameter(torch.ones(5)), "s": [3, 1], "call": Call()}
    torch.save(parts | {"gaps": torch.zeros(2, 8, dtype=torch.int64)[:, ::2]}, "a.pt", pickle_protocol=protocol)
    data = imported(edges="a.pt:e", features="a.pt:x", labels="a.pt:y", train="a.pt:s")
    assert (imported.edges_of(data), data.labels.tolist(), data.train.tolist()) == (EDGES.T.tolist(), [1] * 5, [3, 1])
    assert np.array_equal(data.features.read().numpy(), wide)
    imported.refuses("a.pt:gaps", "contiguous", edges="a.pt:gaps")
    imported.refuses("a.pt:call", "no array", edges="a.pt:call")


def test_a_pyg_graph_is_imported_from_python(imported):
    fcg, pyg = pytest.importorskip("featcache.pyg"), pytest.importorskip("torch_geometric.data")
    masks = torch.tensor([[1, 0], [0, 1], [0, 0], [1, 1], [0, 0]], dtype=torch.bool)
    graph = pyg.Data(torch.from_numpy(FEATURES), torch.from_numpy(EDGES.T.copy()).T, y=torch.arange(5), val_mask=masks)
    data = fcg.import_data(graph, "out", dtype=torch.bfloat16, split=1)
    assert torch.equal(data.features.read(torch.arange(5)), graph.x.bfloat16())
    assert (imported.edges_of(data), data.valid.tolist(), data.labels.tolist()) == (
        EDGES.T.tolist(),
        [1, 3],
        [*range(5)],
    )
    with pytest.raises(OSError, match="dataset already"):
        fcg.import_data(graph, "out", split=0)
    graph.y = np.arange(5)
    assert fcg.import_data(graph, "other", split=0).labels.tolist() == [*range(5)]
    graph.y = np.arange(4)
    with pytest.raises(ValueError, match="y has the shape .4,., but the graph has 5 nodes"):
        fcg.import_data(graph, "third", split=0)
