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


def test_a_heterogeneous_folder_of_ogbs_is_refused_by_name(imported):
    graph = {"edge_index_dict": {("author", "writes", "paper"): EDGES}, "num_nodes_dict": {"author": 4, "paper": 3}}
    saver = saved_by_ogb(graph, {"paper": np.zeros((3, 1))}, {name: {"paper": np.array([0])} for name in SPLITS}, True)
    imported.refuses("heterogeneous", "author___writes___paper", from_=saver.dataset_dir)
    imported.write("mag/raw/relations/paper___cites___paper/edge.csv.gz", "")
    imported.refuses("heterogeneous", "paper___cites___paper", from_="mag")


@pytest.mark.parametrize("name", ["ogbn_arxiv", "ogbn_products"])
def test_ogbs_csv_form_gives_what_its_reader_does(imported, name):
    def write(path, rows):
        Path(name, path).parent.mkdir(parents=True, exist_ok=True)
        pandas.DataFrame(rows).to_csv(f"{name}/{path}.csv.gz", header=False, index=False)

    parts = {"edge": EDGES.T, "num-node-list": [5], "num-edge-list": [4], "node-feat": FEATURES, "node-label": range(5)}
    for part, rows in parts.items():
        write(f"raw/{part}", rows)
    for split, ids in SPLITS.items():
        write(f"split/time/{split}", ids)
    theirs = ogb_io.read_graph_raw.read_csv_graph_raw(f"{name}/raw", add_inverse_edge=name == "ogbn_products")[0]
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
        (METADATA.replace("[{num: 5}]", "[{type: user, num: 5}, {type: item, num: 1}]"), ["user, item"]),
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
    with pytest.raises(ValueError, match="heterogeneous.*paper"):
        fcg.import_data(pyg.HeteroData(paper={"x": graph.x}), "other")
    graph.y = np.arange(5)
    assert fcg.import_data(graph, "other", split=0).labels.tolist() == [*range(5)]
    graph.y = np.arange(4)
    with pytest.raises(ValueError, match="y has the shape .4,., but the graph has 5 nodes"):
        fcg.import_data(graph, "third", split=0)
