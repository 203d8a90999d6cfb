import bz2
import gzip
import io
import lzma
import pickle
import struct
import subprocess
import zipfile

import numpy as np
import pytest

import featcache as fc

EDGES = [[0, 1], [3, 1], [1, 0], [2, 2], [3, 1]]
CLEAN = "0,1\n3,1\n1,0\n2,2\n3,1\n"


def rows(pattern):
    return "".join(pattern.format(*edge, number) for number, edge in enumerate(EDGES))


SPELLINGS = {
    "clean": CLEAN,
    "spaces": rows("  {}   {} \n"),
    "tabs and CRLF": "# a\r\n# From\tTo\r\n" + rows("{}\t{}\r\n"),
    "tabs and spaces": "0 1\n3\t1\n1\t0\n2\t2\n3\t1",
    "semicolons and CR": "sep=;\r" + rows("{};{}\r"),
    "quotes": '"a","b"\n' + rows('"{}", "{}"\n'),
    "BOM": "\ufeff" + CLEAN,
    "UTF-16": ("from\tto\r\n" + rows("{}\t{}\r\n")).encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "Windows-1252": ("Knoten \xfc;Ziel\n" + rows("{};{}\n")).encode("cp1252"),
    "gzip in two members": gzip.compress(CLEAN[:6].encode()) + gzip.compress(CLEAN[6:].encode()),
    "titles": "My graph 2024\nExported,2024\n\nu,v\n" + CLEAN + ",\n\n",
    "a title above spaces": "Edges of 2024\n" + rows("{} {}\n"),
    "units": "u,v\n(id),(id)\n" + CLEAN,
    "comments": rows("{} {} # why\n% so\n#no\n"),
    "extra columns": "u,v,w,note\n" + rows('{},{},0.5,"a, ""b""\nc"\n'),
    "named columns": "Weight,Target ,Source\n" + rows("1,{1},{0}\n"),
    "pandas": ",0,1\n" + rows("{2},{0},{1}\n"),
    "edge ids": "id,u,v\n" + rows("{2},{0},{1}\n"),
    "R": '"u" "v"\n' + rows('"{2}" {0} {1}\n'),
    "R without quotes": "from to\n" + "".join(f"{n + 1} {u} {v}\n" for n, (u, v) in enumerate(EDGES)),
    "pandas twice": ",Unnamed: 0,a,b\n" + rows("{2},{2},{0},{1}\n"),
    "row numbers": "#,a,b\n" + rows("{2},{0},{1}\n"),
    "networkx": rows("{} {} {{'weight': 1, 'c': 'r'}}\n"),
    "Neo4j": ":START_ID(P),role,:END_ID(M)\n" + rows("{},a;b,{}\n"),
    "lists in a column": rows("{},{},a;b\n"),
    "trailing separators": "u,v\n" + rows("{},{},\n"),
    "points": rows("{}.0,+{}\n"),
    "savetxt": rows("{:.18e} {:.18e}\n"),
    "MatrixMarket": "%%MatrixMarket matrix coordinate real general\n% a\n4 4 5\n1 2 .5\n4 2 1\n2 1 0\n3 3 1\n4 2 1\n",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_edges_are_the_same_however_they_are_saved(imported, spelling):
    assert imported.edges(edges=("e", SPELLINGS[spelling])) == EDGES


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("0,x\n" + CLEAN, ["line 1, column 2", '"x"']),
        ("u,v\nO,1\n" + CLEAN, ["line 2, column 1", '"O"']),
        ("u,v\n" + CLEAN + "1,\n", ["line 7", 'column 2 ("v")', "empty"]),
        (CLEAN + "1.5,2\n", ["line 6", '"1.5"']),
        (CLEAN + "1,2,3\n", ["line 6", "3 columns"]),
        (CLEAN + "1\n", ["line 6", "1 column"]),
        ("4\n" + CLEAN, ["line 1", "1 column"]),
        (CLEAN + "Total,9\n", ["line 6", "Total"]),
        (CLEAN + "#N/A,1\n", ["line 6", "#N/A"]),
        (CLEAN + '"1,234",1\n', ["line 6", "1,234"]),
        (CLEAN + "1.23457E+11,1\n", ["line 6", "lost digits"]),
        (CLEAN + "-1,2\n", ["line 6", "-1", "--relabel"]),
        (CLEAN + "1,99999999999999\n", ["line 6", "--relabel", "--num-nodes"]),
        (CLEAN + "1,9223372036854775807\n", ["line 6", "--relabel"]),
        (CLEAN + '"1"2,3\n', ["line 6", "after a closing quote"]),
        (CLEAN + "1,\0\n", ["line 6", "zero byte"]),
        ("a,b\nb,c\n", ["line 1", "--relabel"]),
        ("0 1 2 3 4\n1 2 3 4 0\n", ["2 rows", "transpose"]),
        ("0|1\n1|2\n", ["one column"]),
        ("0 1 2\n1 2 0\n", ["2 rows", "transpose"]),
        ("0,1,0\n0,0,1\n1,0,0\n", ["matrix"]),
        ("id,friend,weight\n0,1,1\n", ["FILE:FROM,TO"]),
        ("1.000;2.000\n3;4\n", ["line 1", "thousands"]),
        ("tag,src,dst\n#ml,0,1\nai,1,2\nx,3,0\n", ["line 2", "comment or a row"]),
        ("a,b\n" * 20 + CLEAN * 20, ["line 1"]),
        ("source,target\n", ["no edges"]),
        ("", ["no edges"]),
        (gzip.compress(CLEAN.encode())[:-6], ["cut short"]),
        (gzip.compress(CLEAN.encode())[:-8] + bytes(8), ["damaged"]),
        (CLEAN.encode("utf-16")[:-1], ["UTF-16"]),
        ("%%MatrixMarket matrix array real general\n1 1\n1\n", ["line 1", "coordinate"]),
        ("%%MatrixMarket matrix coordinate pattern general\n2 3 1\n1 2\n", ["line 2", "square"]),
        ("%%MatrixMarket matrix coordinate pattern general\n2 2 1\n0 2\n", ["line 3", "from 1 to 2"]),
        ("%%MatrixMarket matrix coordinate pattern general\n2 2 999999999999\n1 2\n", ["line 2", "but there are 1"]),
        ("%%MatrixMarket matrix coordinate pattern general\n99999999999 99999999999 1\n1 2\n", ["--num-nodes"]),
    ],
)
def test_a_faulty_edge_list_is_refused_with_its_line_and_the_cause(imported, text, parts):
    imported.refuses("e.csv", *parts, edges=("e.csv", text))


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_long_file_keeps_its_order_and_its_line_numbers(imported, line_end):
    edges = np.random.default_rng(0).integers(1, 1001, size=(400_000, 2))
    lines = [f"{source}\t{destination}" for source, destination in edges]
    lines[300_000] += " "
    assert imported.edges(edges=("e", line_end.join(lines)), one_based=True) == (edges - 1).tolist()
    lines[333_332] = "5\t1001"
    imported.refuses("line 333333, column 2", edges=("e", line_end.join(lines)), one_based=True, num_nodes=1000)


def test_flags_settle_what_is_ambiguous(imported):
    assert imported.edges(edges=("e", "0,1\n" + CLEAN), header="edges") == EDGES
    assert imported.edges(edges=("e", CLEAN.replace(",", "|")), separator="edges=bar") == EDGES
    imported.refuses("line 1", edges=("e", "u,v\n" + CLEAN), no_header="edges")
    assert imported.edges(edges=("e:3,2", rows("9 {1} {0}\n"))) == EDGES
    assert imported.edges(edges=("e:1,2", "0 1 {}\n1 2 {'weight': 3}\n")) == [[0, 1], [1, 2]]
    assert imported.edges(edges=("e:b,a", "a,b\n1,2\n"), one_based=True) == [[1, 0]]
    imported.refuses('no column "c"', '2 ("b")', edges="e:a,c")
    assert imported(edges=("e", "0,99999\n"), num_nodes=100_001).graph.num_nodes == 100_001
    imported.refuses("its disk has", edges="e", num_nodes=10**15)


def test_edges_are_added_or_dropped_only_on_request(imported):
    file = ("e", CLEAN)
    assert sorted(imported.edges(edges=file, undirected=True)) == sorted([*EDGES, [1, 3], [1, 3]])
    assert sorted(imported.edges(edges=file, drop_repeats=True, drop_self_loops=True)) == [[0, 1], [1, 0], [3, 1]]
    data = imported(edges=("m", "%%MatrixMarket matrix coordinate pattern symmetric\r\n5 5 2\r\n2 1\r\n3 3\r\n"))
    assert (imported.edges_of(data), data.graph.num_nodes) == ([[1, 0], [0, 1], [2, 2]], 5)


@pytest.mark.parametrize("dtype", ["<i8", ">i4", "u1", ">u8", "<f8"])
def test_edges_come_from_arrays_of_any_layout(imported, dtype):
    edges = np.array(EDGES, dtype)
    for array in (edges, edges.T, edges.T.copy(), np.asfortranarray(edges)):
        assert imported.edges(edges=("e.npy", array)) == EDGES
    np.savez_compressed("e.npz", a=edges.T, b=edges[:3])
    assert imported.edges(edges="e.npz:a") == EDGES
    imported.refuses("several arrays", "a, b", edges="e.npz")
    imported.refuses('no array "c"', edges="e.npz:c")


def test_sizes_that_an_archive_only_claims_are_refused(imported):
    npy = io.BytesIO()
    np.lib.format.write_array_header_1_0(npy, {"descr": "<i8", "fortran_order": False, "shape": (2, 10**15)})
    imported.refuses("cut short", edges=("e.npy", npy.getvalue()))
    with zipfile.ZipFile("e.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("e.npy", npy.getvalue())
    imported.refuses("e.npz:e", "cut short", edges="e.npz")
    with open("e.npz", "rb") as file:
        whole = file.read()
    entry = whole.rindex(b"PK\1\2")
    for offset, cause in ((24, "claims"), (16, "CRC")):
        changed = whole[: entry + offset] + struct.pack("<I", 2**32 - 2) + whole[entry + offset + 4 :]
        imported.refuses("bad.npz", cause, edges=("bad.npz", changed))
    imported.refuses("bad.npz", "cut short", edges=("bad.npz", whole[:-30]))


def test_several_files_of_edges_are_all_read_in_order(imported):
    imported.write("day2.csv", "from|to\n4|0\n")
    imported.write("day3.npy", np.array([[2], [3]]))
    command = imported.command({"edges": ("day1.csv", "from|to\n0|1\n1|2\n"), "separator": "edges=bar"})
    subprocess.run([*command, "--edges", "day2.csv", "--edges", "day3.npy"], check=True, capture_output=True)
    assert imported.edges_of(fc.Dataset.open("out")) == [[0, 1], [1, 2], [4, 0], [2, 3]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--labels a.txt --labels b.txt", 'was given "a.txt" and "b.txt"'),
        ("--num-nodes 5 --num-nodes 6", 'was given "5" and "6"'),
        ("--header edges --no-header edges", "contradicts"),
        ("--separator edges=tab --separator edges=comma", "contradicts"),
        ("--edges absent.csv", "absent.csv"),
        ("--num-nodes 5 --num-nodes 5 --no-header labels --no-header edges", None),
    ],
)
def test_no_repeated_flag_drops_a_value(words, message, imported):
    command = imported.command({"edges": ("e.csv", "0,1\n")}) + words.split()
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode == 0) if message is None else (result.returncode != 0 and message in result.stderr)


@pytest.mark.parametrize(
    "text", ["userId,movieId,rating\n1,1,4.0\n1,2,3.5\n2,1,5.0", "% bip unweighted\n1 1\n1 2\n2 1"]
)
def test_two_kinds_of_node_are_not_merged_unasked(imported, text):
    imported.refuses("--edges-of", "FILE:1,2", edges=("e.csv", text), relabel=True)
    assert imported.edges(edges="e.csv:1,2", relabel=True) == [[0, 0], [0, 1], [1, 0]]


@pytest.mark.parametrize(
    "header", ["user_id,friend_id", "txId1,txId2", "follower_id,followee_id", "paper_id,cited_paper_id"]
)
def test_columns_that_are_named_for_their_part_are_of_one_kind(imported, header):
    assert imported.edges(edges=("e.csv", f"{header}\n0,1")) == [[0, 1]]


def test_konects_header_is_followed(imported):
    assert imported.edges(edges=("out.a", "% sym unweighted\n% 2 2 2\n1 2\n2 2")) == [[0, 1], [1, 0], [1, 1]]
    assert imported.edges(edges=("out.a", "% asym positive\n1 2")) == [[0, 1]]


def test_a_line_of_counts_loses_no_row(imported):
    expected = [[0, 1], [1, 2]]
    assert imported.edges(edges=("e.txt", "2\n0 1 5\n1 2 5"), header="edges") == expected
    assert imported.edges(edges=("e.txt", "3 2\r\n\r\n0 1\r\n1 2"), skip_lines="edges=2") == expected
    imported.refuses("line 4", edges=("e.txt", "3 2\n0 1\n1 2\n1 x"), skip_lines="edges=1")
    vectors = ("v.txt", "3 2\n0 0.5 1\n2 4.5 5\n1 2.5 3")
    for flags in {}, {"header": "features"}:
        data = imported(edges=("e.txt", "0 1"), features=vectors, id_column=1, **flags)
        assert data.features.read().numpy().tolist() == [[0.5, 1], [2.5, 3], [4.5, 5]]


def test_data_below_very_many_comments_is_not_ignored(imported):
    late = ("late.txt", ("#" + " " * 998 + "\n") * 9000 + "0\n")
    imported.refuses("late.txt", "first 8 MiB", edges=("e.txt", "0 1"), train=late)


@pytest.mark.parametrize(("pack", "name"), [(bz2.compress, "bzip2"), (lzma.compress, "xz"), (pickle.dumps, "pickle")])
def test_another_format_is_named(imported, pack, name):
    imported.refuses("e.bin", name, edges=("e.bin", pack(b"0 1\n")))


def test_unusual_tensors_are_right_or_refused_by_name(imported):
    torch = pytest.importorskip("torch", "2.4", reason="it needs a torch that can save uint16")
    pyg = pytest.importorskip("torch_geometric")
    ends = torch.tensor([[0, 1, 40000], [1, 2, 0]])
    torch.save(ends.to(torch.uint16), "e.pt")
    assert imported.edges(edges="e.pt") == ends.T.tolist()
    torch.save(pyg.EdgeIndex(ends), "e.pt")
    imported.refuses("EdgeIndex", "plain", edges="e.pt")
    torch.save(torch._neg_view(torch.ones(2, 2)), "x.pt")
    imported.refuses("negative", "resolve_neg", edges=("e.txt", "0 1"), features="x.pt")
