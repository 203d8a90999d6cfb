from pathlib import Path

import numpy as np
import pytest

import featcache as fc

EDGES = "e", "0 1\n1 2\n"
NAMED = "e", "source,target\nbo,al\nbo,c d\n"
FEATURES = [[0.5, 1234.5], [-1.25, 3], [2, 4000]]


def features_of(data):
    return data.features.read().numpy().tolist()


def lines_of(name):
    return Path("out", name).read_text().splitlines()


@pytest.mark.parametrize(
    "text",
    [
        "0.5,1234.5\n-1.25,3\n2,4000\n",
        "5E-1 1.2345e+3\r\n-1.25 +3\r\n2. 4e3",
        "a;b\n0,5;1234,5\n-1,25;3\n2;4000\n",
        '"0,5","1234,5"\n"-1,25",3\n2,4000\n',
        ",0,1\n2,2,4000\n0,0.5,1234.5\n1,-1.25,3\n",
        "a,Node ID,b\n2,2,4000\n0.5,0,1234.5\n-1.25,1,3\n",
        "paper_id,a,b\n1,-1.25,3\n0,0.5,1234.5\n2,2,4000\n",
    ],
)
def test_features_are_the_same_however_they_are_saved(imported, text):
    data = imported(edges=EDGES, features=("f", text))
    assert (features_of(data), data.features.dtype) == (FEATURES, "float32")


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("1,2\n3,\n5,6\n", ["line 2, column 2", "missing"]),
        ("1,n/a\n3,4\n5,6\n", ["line 1, column 2", "missing"]),
        ("1,a\n3,b\n5,c\n", ["line 1, column 2", "FILE:COLUMNS"]),
        ("1,2\n3,\u22124\n5,6\n", ["line 2, column 2", "not a number"]),
        ("1;2\n3;4,000\n5;6\n", ["line 2, column 2", "--decimal-comma"]),
        ('0.5,2\n3,"1,234.5"\n5,6\n', ["line 2, column 2"]),
        ("0,5;2\n3;1.234,5\n5;6\n", ["line 2, column 2"]),
        ("0,5;2\n3;1.234\n5;6\n", ["line 1, column 1"]),
        ("1,2\n,\n3,4\n5,6\n", ["line 2", "row is empty"]),
        ("0,1\n1,2\n3,4\n5,6\n", ["one row more", "--header"]),
        ("%%MatrixMarket matrix coordinate real general\n3 3 2\n1 1 1\n2 2 2\n", ["MatrixMarket"]),
        ("1,2\n3,1e39\n5,6\n", ["line 2", "too large for float32"]),
        ("1,2\n3,4\n", ["e, line 2", "2 nodes", "--one-based"]),
        ("id,a\n0,1\n1,1\n1,2\n", ["line 4", "node 1", "earlier row"]),
        ("id,a\n0,1\n1,1\n7,2\n", ["line 4", "--relabel"]),
    ],
)
def test_faulty_features_are_refused_with_their_line_and_the_cause(imported, text, parts):
    imported.refuses("f.csv", *parts, edges=EDGES, features=("f.csv", text))


def test_flags_choose_the_columns_and_the_decimal_mark(imported):
    file = "f:2-", "x;1,500;True\ny;2;false\nz;inf;1\n"
    assert features_of(imported(edges=EDGES, features=file, decimal_comma=True)) == [[1.5, 1], [2, 0], [np.inf, 1]]
    assert "1 of the features are NaN or infinite" in imported.notes
    file = "f", "2,7\n0,8\n1,9\n"
    assert features_of(imported(edges=EDGES, features=file)) == [[2, 7], [0, 8], [1, 9]]
    assert "--id-column 1" in imported.notes
    assert features_of(imported(edges=EDGES, features=file, id_column=1)) == [[8], [9], [7]]
    imported.refuses("no row for node 3", edges=EDGES, features=file, id_column=1, num_nodes=4)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_an_array_is_copied_only_if_it_cannot_be_used_where_it_lies(imported, version):
    table = np.arange(24, dtype="f4").reshape(3, 4, 2)
    for array, options, copied in [
        (table, {"dtype": "float32"}, False),
        (table, {"copy_features": True}, True),
        (np.asfortranarray(table), {}, True),
        (table.astype(">f4"), {}, True),
    ]:
        with open("f.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
        assert features_of(imported(edges=EDGES, features="f.npy", **options)) == table.tolist()
        assert Path("out/features.npy").exists() == copied


def test_half_types_round_once_to_nearest(imported):
    values = np.random.default_rng(0).standard_normal((3, 5000)) * np.logspace(-9, 4, 5000)
    values[0, :4] = 1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40, np.nan, -np.inf
    data = imported(edges=EDGES, features=("f.npy", values), dtype="float16")
    assert np.array_equal(data.features.read().numpy(), values.astype("f2"), equal_nan=True)
    assert imported(edges=EDGES, features="f.npy", dtype="bfloat16").features.dtype == "bfloat16"
    assert fc.DiskFeature("out/features.npy").dtype == "bfloat16"
    stored = (np.load("out/features.npy")["bfloat16"].astype("u4") << 16).view("f4")
    assert stored[0, 1] == 1 + 2**-7
    np.testing.assert_allclose(stored, values, rtol=2**-8)
    imported.refuses("row 1", "too large for float16", edges=EDGES, features=("f.npy", [1, 7e4, 1]), dtype="float16")


@pytest.mark.parametrize(
    ("contents", "labels", "classes"),
    [
        ("4\n-1\n2.0\n", [4, -1, 2], None),
        ("y\n0.5\nNA\n2\n", [0.5, np.nan, 2], None),
        ("0,1\n1,1\n1,0\n", [[0, 1], [1, 1], [1, 0]], None),
        ("2,7\n0,5\n1,6\n", [5, 6, 7], None),
        ("id,note,label\n2,a,7\n0,b,\n", [-1, -1, 7], None),
        ("id,label\n2,-1\n0,1\n", [1, np.nan, -1], None),
        ('label\n1\n""\n0\n', [1, -1, 0], None),
        ("1,5\n0,7\n", [7, 5, -1], None),
        ("label\nRule Learning\nCase Based\nCase Based\n", [1, 0, 0], ["Case Based", "Rule Learning"]),
        ("TRUE\nFALSE\nTRUE\n", [1, 0, 1], None),
        ('Label\n"b ""c"""\nNeural Networks\nNA\n', [1, 0, -1], ["Neural Networks", 'b "c"']),
        (np.array(["\xe9\u4e2d", "b", "\xe9\u4e2d"], ">U2"), [1, 0, 1], ["b", "\xe9\u4e2d"]),
        (np.array([b"x", b"a,b", b"x"]), [1, 0, 1], ["a,b", "x"]),
    ],
)
def test_labels_are_numbers_or_classes(imported, contents, labels, classes):
    data = imported(edges=EDGES, labels=("l" if isinstance(contents, str) else "l.npy", contents))
    assert np.array_equal(data.labels, labels, equal_nan=True)
    assert data.labels.dtype == ("int64" if np.array(labels).dtype.kind == "i" else "float32")
    assert classes is None or lines_of("class_names.txt") == classes


def test_labels_that_could_be_read_two_ways_are_refused(imported):
    imported.refuses("one row more", edges=EDGES, labels=("l", '"x"\n"cat"\n"dog"\n"cat"\n'))
    assert imported(edges=EDGES, labels="l", header="labels").labels.tolist() == [0, 1, 0]
    imported.refuses("line 3", "earlier row", edges=EDGES, labels=("l", "0,1\n1,0\n1,0\n2,1\n"))
    imported.refuses("--id-column", edges=EDGES, labels=("l", ",user,label\n0,2,1\n1,0,0\n2,1,5\n"))
    assert imported(edges=EDGES, labels=("l", "0,5\n2\n1,5\n"), decimal_comma=True).labels.tolist() == [0.5, 2, 1.5]
    data = imported(edges=EDGES, features=("f", "0,1,2\n" + "0.5,1.0,2.0\n" * 3))
    assert features_of(data) == [[0.5, 1, 2]] * 3


def test_no_edge_between_names_passes_for_a_header(imported):
    for text in ("cat,dog\nclass,school\nx,y\n", "a b None\nb c 1\nc d 2\n", "a b {}\nb c {}\nc d {'weight': 2}\n"):
        assert len(imported.edges(edges=("e", text), relabel=True)) == 3
    imported.refuses("mask", "--nodes", edges=NAMED, relabel=True, train=("s.npy", [True, False, False]))


def test_labels_that_are_half_text_need_a_flag(imported):
    file = "l", "1\n2\n3+\n"
    imported.refuses("line 3", "3+", "--text-labels", edges=EDGES, labels=file)
    assert imported(edges=EDGES, labels=file, text_labels=True).labels.tolist() == [0, 1, 2]
    imported.refuses("3 rows", "4 nodes", edges=EDGES, labels=("l", "1\n2\n3\n"), num_nodes=4)


@pytest.mark.parametrize(
    "file",
    [
        ("s", "0\n2\n"),
        ("s", "node\r\n0.0\r\n2.0"),
        ("s", "1\n0\n1\n"),
        ("s", "mask\nTrue\nFalse\nTrue\n"),
        ("s", ",0\n0,0\n1,2\n"),
        ("s", "id,split\n0,train\n1,val\n2,Train\n"),
        ("s:b", "id,a,b\n1,1,0\n0,0,1\n2,0,1\n"),
        ("s", ",train\n0,1\n2,1\n"),
        ("s.npy", np.array([0, 2], "u2")),
        ("s.npy", np.array([1, 0, 1], "u1")),
        ("s.npy", np.array([[True], [False], [True]])),
    ],
)
def test_a_split_is_ids_or_a_mask(imported, file):
    assert imported(edges=EDGES, train=file).train.tolist() == [0, 2]


def test_one_of_several_masks_must_be_chosen(imported):
    masks = np.array([[1, 0, 0], [0, 1, 1]], bool)
    for array in (masks, masks.T):
        imported.refuses("2 masks", "--split", edges=EDGES, test=("s.npy", array))
        assert imported(edges=EDGES, test="s.npy", split=1).test.tolist() == [1, 2]
    imported.refuses("s, line 2", "id 3", edges=EDGES, test=("s", "0\n3\n"))
    imported.refuses("2 entries", edges=EDGES, test=("s", "true\nfalse\n"))


def test_codes_of_splits_do_not_pass_for_ids(imported):
    codes = np.arange(30) % 3
    rows = "id,code\n" + "".join(f"{node},{code}\n" for node, code in enumerate(codes))
    for file in (("s.npy", codes), ("s", "\n".join(map(str, codes))), ("s:code", rows)):
        imported.refuses("30 entries but only 3 different", edges=EDGES, num_nodes=30, train=file)
    assert imported(edges=EDGES, train=("s", "2\n0\n2\n2\n"), split=3).train.tolist() == [2, 0, 2, 2]
    assert "--split had no effect" in imported.notes


@pytest.mark.parametrize(
    "text",
    [
        "id,a,b,kind,part\n0,1,2,7,train\n1,3,4,8,test\n2,5,6,9,train\n",
        "id,y,a,b,part\n0,7,1,2,train\n1,8,3,4,test\n2,9,5,6,train\n",
        "id,x,y,kind,part,test_mask\n0,1,2,7,1,0\n1,3,4,8,0,1\n2,5,6,9,1,0\n",
    ],
)
def test_neither_labels_nor_splits_leak_into_the_features_of_their_file(imported, text):
    data = imported(edges=EDGES, features=("n", text), labels="n", train="n:part")
    assert (features_of(data), data.labels.tolist(), data.train.tolist()) == (
        [[1, 2], [3, 4], [5, 6]],
        [7, 8, 9],
        [0, 2],
    )


def test_columns_that_are_named_like_answers_are_features_only_on_request(imported):
    table = "n", "id,a,label,train_mask\n0,1,7,1\n1,3,8,0\n2,5,9,1\n"
    imported.refuses('"label"', "looks like labels", edges=EDGES, features=table)
    assert features_of(imported(edges=EDGES, features="n:2-")) == [[1, 7, 1], [3, 8, 0], [5, 9, 1]]
    data = imported(edges=EDGES, labels=("l", "id,kind,part\n0,7,1\n1,8,0\n2,9,1\n"), train="l:part")
    assert data.labels.tolist() == [7, 8, 9]
    imported.refuses("has strings", edges=EDGES, features=("f.npy", np.array(["a", "b", "c"])))


@pytest.mark.parametrize("other", [{"labels": ("l", "7\n8\n9\n")}, {"train": ("s.npy", [True, True, False])}])
def test_rows_without_ids_beside_shuffled_features_need_a_flag(imported, other):
    options = {"edges": EDGES, "features": ("f", "id,a\n2,5\n0,1\n1,3\n"), **other}
    imported.refuses("out of order", "--in-node-order", **options)
    data = imported(**options, in_node_order=True)
    assert features_of(data) == [[1], [3], [5]]
    assert data.labels.tolist() == [7, 8, 9] if "labels" in other else data.train.tolist() == [0, 1]
    assert features_of(imported(**options | {"features": ("f", "id,a\n0,1\n1,3\n2,5\n")})) == [[1], [3], [5]]


def test_named_nodes_are_numbered_as_they_appear(imported):
    data = imported(edges=NAMED, relabel=True, labels=("l", "al,x\nzed,y\nbo,x\n"), train=("s", "c d\nal\n"))
    assert lines_of("node_names.txt") == ["bo", "al", "c d", "zed"]
    assert (imported.edges_of(data), data.labels.tolist()) == ([[0, 1], [0, 2]], [0, 0, -1, 1])
    assert data.train.tolist() == [2, 1]
    assert imported.edges(edges=("e", "10 007\n7 10.0\n-5 99999999999999999999\n"), relabel=True) == [
        [0, 1],
        [2, 0],
        [3, 4],
    ]
    assert imported.edges(edges=("e.npy", np.array([["a", "b", "a"], ["b", "c", "a"]])), relabel=True) == [
        [0, 1],
        [1, 2],
        [0, 0],
    ]
    imported.refuses("line 2", "comment or a row", edges=("e", "a,b\n#tag,b\nb,a\n"), relabel=True)
    assert len(imported.edges(edges=("e", "who,whom\na,b\n"), relabel=True)) == 2
    assert "--header edges" in imported.notes


def test_features_are_matched_to_named_nodes(imported):
    table = "f", "user,a,b,label,set\nal,1,2,y,test\nlone,3,4,x,train\nc d,5,6,y,\nbo,7,8,x,train\n"
    data = imported(edges=NAMED, relabel=True, features=table, labels="f", train="f:set")
    assert lines_of("node_names.txt") == ["al", "lone", "c d", "bo"]
    assert imported.edges_of(data) == [[3, 0], [3, 2]]
    assert features_of(data) == [[1, 2], [3, 4], [5, 6], [7, 8]]
    assert (data.labels.tolist(), data.train.tolist()) == ([1, 0, 1, 0], [1, 3])
    imported.refuses("e, line 3", '"c d"', "in f", edges=NAMED, relabel=True, features=("f", "al,1\nbo,2\n"))
    imported.refuses("f, line 3", "earlier row", edges=NAMED, relabel=True, features=("f", "al,1\nbo,2\nal,3\n"))

    options = {"edges": ("e.npy", [[70, 5, 5], [5, 900, 70]]), "relabel": True, "features": ("f.npy", FEATURES)}
    imported.refuses("f.npy", "--nodes", **options)
    data = imported(**options, nodes=("n.npy", [900, 70, 5]), train=("s.npy", [5]))
    assert (imported.edges_of(data), data.train.tolist()) == ([[1, 2], [2, 0], [2, 1]], [2])
