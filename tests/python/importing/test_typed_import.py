"""Importing graphs with types and times."""

import calendar
import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import featcache as fc

pandas = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
sparse = pytest.importorskip("scipy.sparse")

RATES = ("user", "rates", "movie")
RATED = ("movie", "rev_rates", "user")
RATINGS = "userId,movieId,rating,when\n1,1,4.0,2020-01-03\n1,2,3.5,2020-01-01\n2,1,\\N,2020-01-02\n"


def seconds(*date):
    return calendar.timegm((*date, 0, 0, 0)[:6])


def rows_of(data, domain, kind, name="x"):
    return np.asarray(data.features[domain, kind, name].read())


@pytest.fixture
def public():
    folder = Path(os.environ.get("FEATCACHE_TEST_GRAPHS", Path(__file__).parents[4] / "shared/data"))
    if not (folder / "formula1").is_dir():
        pytest.skip("there are no Formula 1 tables")
    return folder.absolute()


@pytest.fixture
def with_python(monkeypatch):
    monkeypatch.setenv("FEATCACHE_PYTHON", sys.executable)


def test_ratings_have_two_types_of_node_and_their_reverses_keep_the_attributes(imported):
    imported.write("r.csv", RATINGS)
    data = imported.typed(
        "--relabel --reverse --edges-of user:rates:movie=r.csv --times-of user:rates:movie=:when "
        "--features-of user:rates:movie.stars=:rating --labels-of user:rates:movie=:rating"
    )
    assert data.graph.num_nodes == {"user": 2, "movie": 2}
    assert imported.pairs(data.graph[RATES]) == [[0, 0], [0, 1], [1, 0]]
    assert imported.pairs(data.graph[RATED]) == [[0, 0], [1, 0], [0, 1]]
    for kind in RATES, RATED:
        assert data.graph.edge_times[kind].tolist() == [seconds(2020, 1, day) for day in (3, 1, 2)]
        assert np.array_equal(rows_of(data, "edge", kind, "stars"), [[4], [3.5], [np.nan]], equal_nan=True)
        assert np.array_equal(data.labels[kind], [4, 3.5, np.nan], equal_nan=True)
    assert data.features["edge", RATES, "stars"] is data.features["edge", RATED, "stars"]
    assert (data.graph[RATES].edge_ids.tolist(), data.graph[RATED].edge_ids.tolist()) == ([2, 0, 1], [1, 0, 2])
    assert "1 of the features are NaN" in imported.notes and "seconds since 1970" in imported.notes
    with pytest.raises(ValueError, match="HeteroDataset"):
        fc.Dataset.open("out")
    imported(edges=("e.csv", "0,1"))
    assert json.loads(Path("out/featcache.json").read_text())["version"] == 1
    with pytest.raises(ValueError, match="no types"):
        fc.HeteroDataset.open("out")


def test_tables_of_nodes_give_the_order_and_may_be_several_files(imported):
    imported.write("users/part-0.csv", "name,age,home,part\nzoe,30,NA,train\n")
    imported.write("users/part-1.csv", "age,name,part,home\n41,al,test,\n5,bo,train,DE\n")
    imported.write("users/_SUCCESS", "done")
    imported.write("users/part-2.csv", "")
    imported.write("lands.csv", "code\nDE\nNA\n")
    imported.write("a.txt", "al zoe\n")
    imported.write("b.txt", "bo al\n")
    imported.write("text.npy", np.arange(6, dtype=np.float32).reshape(3, 2))
    imported.write("y.csv", "name,label\nbo,cat\nzoe,dog\n")
    data = imported.typed(
        "--nodes-of user=users:name --nodes-of land=lands.csv:code --num-nodes-of tag=4 --foreign-key user:home=land "
        "--edges-of user:knows:user=a.txt --edges-of user:knows:user=b.txt --features-of user=text.npy "
        "--features-of user.age=:age --labels-of user=y.csv --header user.labels --dtype float16"
    )
    assert data.graph.num_nodes == {"user": 3, "land": 2, "tag": 4}
    assert imported.pairs(data.graph["user", "home", "land"]) == [[0, 1], [2, 0]]
    assert imported.pairs(data.graph["user", "knows", "user"]) == [[1, 0], [2, 1]]
    assert rows_of(data, "node", "user", "age").tolist() == [[30], [41], [5]]
    assert [data.features["node", "user", name].dtype for name in ("x", "age")] == ["float16", "float32"]
    assert data.labels["user"].tolist() == [1, -1, 0]
    assert next(Path("out").glob("*user.node_names.txt")).read_text() == "zoe\nal\nbo\n"
    data = imported.typed("--nodes-of user=users/part-1.csv:name --train-of user=:part --test-of user=:part")
    assert (data.train["user"].tolist(), data.test["user"].tolist(), data.valid) == ([1], [0], {})


@pytest.mark.parametrize("header", ["", "h r t\n", "subject predicate object\n"])
def test_triples_go_from_head_to_tail(imported, header):
    imported.write("t.txt", header + "a likes b\nb likes c\nc knows a\n")
    imported.refuses("column 2", "--triples", "FILE:1,3", "FILE:1,2", edges="t.txt", relabel=True)
    data, kind = imported.typed("--triples t.txt"), ("entity", "to", "entity")
    assert (imported.pairs(data.graph[kind]), data.labels[kind].tolist()) == ([[0, 1], [1, 2], [2, 0]], [1, 1, 0])


@pytest.mark.parametrize(
    ("cell", "flags", "expected"),
    [
        ("1969-12-31T23:59:59", "", -1),
        ("2020-02-29 01:30+01:30", "", seconds(2020, 2, 29)),
        ("2020-02-29 00:00:07.000Z", "", seconds(2020, 2, 29) + 7),
        ("1970-01-01 00:00:01.25 UTC", "--time-unit ms", 1250),
        ("1970.01.01-01:00 UTC", "--time-format %Y.%m.%d-%H:%M", 3600),
        ("03/04/2020", "--time-format %d/%m/%Y", seconds(2020, 4, 3)),
        ("20200403", "--time-format %Y%m%d", seconds(2020, 4, 3)),
        ("1700000000123456789", "", 1700000000123456789),
        ("-5.0", "", -5),
    ],
)
def test_a_time_is_read_exactly(imported, cell, flags, expected):
    imported.write("e.csv", f"a,b,t\n0,0,{cell}\n")
    data = imported.typed(f"--edges-of n:to:n=e.csv --times-of n:to:n=:t {flags}")
    assert data.graph.edge_times["n", "to", "n"].tolist() == [expected]


@pytest.mark.parametrize(
    ("cell", "cure"),
    [
        ("", "fill it in"),
        ("\\N", "fill it in"),
        ("03/04/2020", "--time-format"),
        ("03-04-09", "--time-format"),
        ("2021-02-29", "--time-format"),
        ("2020-01-01 00:00:00.5", "--time-unit"),
        ("1.5", "milliseconds"),
        ("2020", "in one way"),
        (str(-(2**63)), "2^62"),
    ],
)
def test_a_missing_or_unreadable_time_names_its_place_and_the_cure(imported, cell, cure):
    imported.write("e.csv", f"a,b,t\n0,0,2020-01-01\n0,0,{cell}\n")
    imported.refuses_words("--edges-of n:to:n=e.csv --times-of n:to:n=:t", "e.csv, line 3", cure)


@pytest.mark.parametrize(
    ("flags", "parts"),
    [
        ("--foreign-key b:a=a", ["b.csv, line 3", '"7"', "a.csv", "add it there"]),
        ("--edges-of b:to:a=b.csv:id,a", ["b.csv, line 3", '"7"', "a.csv", "add it there"]),
        ("--foreign-key b:a=aa", ["b.csv", '"aa"', '"a", "b"', "--nodes-of"]),
        ("--edges-of b:to:c=b.csv", ["b.csv", '"c"', "--nodes-of"]),
        ("--times-of c=:t", ['"c"', "--nodes-of"]),
        ("--times-of a:to:b=:t", ["a:to:b", "--edges-of"]),
        ("--times-of a=:time", ["a.csv", "no column"]),
        ("--times-of a=:t --foreign-key b:gap=a --times-by b:gap", ["b.csv, line 3", "no time", "fill it in"]),
        ("--foreign-key b:id=b --times-by b:id", ["depend on themselves"]),
        ("--foreign-key b:id=a --times-by b:id", ["has none", "--times-of"]),
        ("--times-by b:a", ["--foreign-key b:a="]),
        ("--features-of a=three.npy", ["three.npy", "3 rows", "2 nodes"]),
        ("--edges-of a:to:a=a.csv:id,id --features-of a:to:a=three.npy", ["three.npy", "3 rows", "2 edges"]),
        ("--times-of a=nan.npy", ["nan.npy, index 1", "missing time"]),
        ("--nodes-of a=a.csv", ["a.csv, line 2", "earlier row"]),
        ("--features-of a=a.csv --labels-of a=:t", ["a.csv", "FILE:COLUMNS"]),
        ("--features-of a=b.csv --train-of a=b.csv:gap", ["b.csv", "FILE:COLUMNS"]),
        ("--times-of a=:t --times-of b=dates.csv:day", ["of a are numbers", "of b dates", "--time-unit"]),
        ("--times-of b=dates.csv:day --time-format %Y-%m", ["dates.csv, line 2"]),
        ("--times-of b=dates.csv:day --time-format %Y-%m-%d%Z", ["leave %Z out"]),
        ("--edges-of a:to:b=crossed.csv", ["crossed.csv", "other way round", "FILE:FROM,TO"]),
        ("--edges-of b:to:a=crossed.csv --edges-of b:to:a=b.csv", ["b.csv", "another header", "FILE:FROM,TO"]),
        ("--nodes-of c --edges-of c:to:c=konect.txt", ["konect.txt", "--one-based"]),
        ("--edges-of a:to:a=konect.txt", ["konect.txt", "--reverse"]),
        ("--features-of a.t=:t --quantize int8", ["called x or feat"]),
        ("--undirected", ["--reverse"]),
        ("--labels a.csv", ["--labels"]),
    ],
)
def test_what_does_not_add_up_is_named(imported, flags, parts):
    imported.write("a.csv", "id,t\n1,5\n2,6\n")
    imported.write("b.csv", "id,a,gap\n1,1,1\n2,7,\n")
    imported.write("dates.csv", "id,day\n1,2009-03-20\n2,2009-03-21\n")
    imported.write("crossed.csv", "bId,aId\n1,2\n")
    imported.write("konect.txt", "% sym unweighted\n1 2\n")
    imported.write("three.npy", np.zeros((3, 2)))
    imported.write("nan.npy", np.array([1, np.nan]))
    imported.refuses_words(f"--nodes-of a=a.csv --nodes-of b=b.csv {flags}", *parts)


def test_a_hub_beyond_the_memory_is_put_in_the_order_of_its_times(imported):
    random = np.random.default_rng(0)
    edges = random.integers(50, size=(2, 1_200_000)) * (random.random((2, 1_200_000)) < [[1], [0.3]])
    times = np.where(random.random(1_200_000) < 0.4, 5, random.integers(-(2**61), 2**61, 1_200_000))
    imported.write("e.npy", edges)
    imported.write("t.npy", times)
    graph = imported.typed("--edges-of a:to:b=e.npy --times-of a:to:b=t.npy --memory 64MiB").graph["a", "to", "b"]
    order = np.lexsort((times, edges[1]))
    assert np.array_equal(graph.edge_ids, order) and np.array_equal(graph.indices, edges[0, order])


def test_edges_are_ordered_by_the_later_of_their_times_and_their_sources(imported):
    imported.write("e.csv", "0,0,1\n1,0,2\n2,0,9\n")
    imported.write("t.npy", np.array([5, 0, 0]))
    data = imported.typed("--edges-of a:to:b=e.csv --times-of a:to:b=:3 --times-of a=t.npy")
    assert data.graph["a", "to", "b"].indices.tolist() == [1, 0, 2]


def test_damage_is_found(imported):
    imported.write("r.csv", RATINGS)
    imported.typed("--relabel --edges-of user:rates:movie=r.csv --times-of user:rates:movie=:when")
    info = [imported.program, "info", "out"]
    types = json.loads(subprocess.check_output([*info, "--json"]))["types"]
    assert [(own["type"], own["count"]) for own in types] == [(["movie"], 2), (["user"], 2), ([*RATES], 3)]
    times, indices = (next(Path("out").glob(f"*.{role}.npy")) for role in ("times", "indices"))
    np.save(times, [1, 2, 3])
    assert "order of their times" in subprocess.run([*info, "--check"], capture_output=True, text=True).stderr
    np.save(indices, np.array([0, 2, 0], np.int32))
    with pytest.raises(fc.Error, match="2"):
        fc.sample(fc.HeteroDataset.open("out").graph, {"movie": [0]}, [-1], seed_times=[9])
    np.save(times, [1, 2])
    with pytest.raises(OSError, match="damaged.*times.npy"):
        fc.HeteroDataset.open("out")


def test_parquet_is_read_as_its_csv_would_be(imported, with_python, monkeypatch):
    columns = {
        "id": ['a,"1"', "#b", "c"],
        "emb": [[0.1, 1], [2, 3], [4, 5]],
        "when": pa.array([0, 1500, -1000], pa.timestamp("ms", "Europe/Berlin")),
        "note": ["two\nlines", None, ""],
        "extra": [{"x": 1}] * 3,
        "odd": [[1], [1, 2], None],
        "friend": pa.array(["c", None, "d"]).dictionary_encode(),
    }
    pq.write_table(pa.table(columns), "n.parquet", row_group_size=2)
    pq.write_table(pa.table({"label": [None, 4, None]}), "y.parquet")
    nodes = "--nodes-of n=n.parquet:id"
    data = imported.typed(f"{nodes} --features-of n=:emb --times-of n=:when --time-unit ms --labels-of n=y.parquet")
    assert np.array_equal(rows_of(data, "node", "n"), np.float32(columns["emb"]))
    assert (data.graph.node_times["n"].tolist(), data.labels["n"].tolist()) == ([0, 1500, -1000], [-1, 4, -1])
    assert next(Path("out").glob("*names.txt")).read_text().splitlines() == columns["id"]
    imported.refuses_words(f"{nodes} --foreign-key n:friend=n", "n.parquet, row 3", '"d"')
    imported.refuses_words(f"{nodes} --features-of n=:odd", "n.parquet, row 2", "a list without 1 entries")
    imported.refuses_words(f"{nodes} --features-of n=:extra", "row 1", "struct")

    pandas.DataFrame({"dst": [1, 2], "src": [0, 0]}).to_parquet("e.parquet")
    assert imported.edges(edges="e.parquet") == [[0, 1], [0, 2]]
    imported.refuses("cut.parquet", "Parquet", edges=("cut.parquet", Path("e.parquet").read_bytes()[:100]))
    monkeypatch.delenv("FEATCACHE_PYTHON")
    imported.refuses("e.parquet is Parquet", "featcache[parquet]", edges="e.parquet")


def test_parquets_ids_of_any_kind_stay_apart(imported, with_python):
    ids = [b"\xff" * 16, b"\x00" * 16, b"sixteen letters!"]
    pq.write_table(pa.table({"raw": ids, "uuid": pa.array(ids, pa.uuid()), "odd": [{"a": 1}] * 3}), "e.parquet")
    assert imported.typed("--relabel --edges-of a:to:b=e.parquet:raw,uuid").graph.num_nodes == {"a": 3, "b": 3}
    imported.refuses_words("--relabel --edges-of a:to:b=e.parquet:raw,odd", "row 1", "struct", "no name")


def test_pandas_index_does_not_pass_for_the_ids(imported, with_python):
    pandas.DataFrame({"driverId": [1, 2, 0], "age": [10, 20, 30]}).iloc[[2, 0, 1]].to_parquet("moved.parquet")
    pandas.DataFrame({"age": [30, 10, 20]}, pandas.RangeIndex(3, name="driverId")).to_parquet("range.parquet")
    for file in "moved.parquet", "range.parquet":
        imported.typed(f"--nodes-of drivers={file}")
        assert next(Path("out").glob("*names.txt")).read_text() == "0\n1\n2\n"


def test_a_range_that_no_longer_fits_its_table_gives_no_ids(imported, with_python):
    whole = pa.Table.from_pandas(pandas.DataFrame({"name": list("abcde")}, pandas.RangeIndex(5, name="id")))
    pq.write_table(whole.slice(3), "cut.parquet")
    imported.typed("--nodes-of n=cut.parquet")
    assert next(Path("out").glob("*names.txt")).read_text() == "d\ne\n"


def test_a_damaged_page_of_parquet_is_refused_if_it_has_a_checksum(imported, with_python):
    table = pa.table({"id": [0, 1], "x": [1.5, 2.5]})
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(table, "n.parquet", write_page_checksum=True, **options)
    file = Path("n.parquet")
    file.write_bytes(file.read_bytes().replace(np.float64(2.5).tobytes(), np.float64(3.5).tobytes()))
    imported.refuses_words("--nodes-of n=n.parquet --features-of n=:x", "n.parquet", "checksum")


def test_a_flag_for_no_input_is_refused(imported):
    command = [*imported.command({}), "--edges-of", "a:to:a=e.txt", "--skip-lines", "edges=1"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2 and "TYPE.NAME" in result.stderr


FORMULA1_KEYS = {
    "circuits": [],
    "drivers": [],
    "constructors": [],
    "races": ["circuit"],
    "results": ["race", "driver", "constructor"],
    "qualifying": ["race", "driver", "constructor"],
    "driver_standings": ["race", "driver"],
    "constructor_results": ["race", "constructor"],
    "constructor_standings": ["race", "constructor"],
}


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_no_batch_of_formula_1_holds_anything_later_than_its_seed(imported, public, with_python, ending):
    flags, tables = ["--reverse --times-of races=:date --features-of results=:grid,position,points"], {}
    for name, keys in FORMULA1_KEYS.items():
        with open(public / f"formula1/{name}.csv", encoding="utf-8") as file:
            tables[name] = list(csv.DictReader(file))
        if ending == "csv":
            Path(f"{name}.csv").symlink_to(file.name)
        else:
            dates = ["date"] if name == "races" else False
            pandas.read_csv(file.name, na_values="\\N", parse_dates=dates, low_memory=False).to_parquet(
                f"{name}.parquet"
            )
        flags += [f"--nodes-of {name}={name}.{ending}", *(f"--foreign-key {name}:{key}Id={key}s" for key in keys)]
        flags += [f"--times-by {name}:raceId"] * ("race" in keys)
    data = imported.typed(" ".join(flags))
    assert data.graph.num_nodes == {name: len(rows) for name, rows in tables.items()}
    for name, keys in FORMULA1_KEYS.items():
        for key in keys:
            ids = [row[key + "Id"] for row in tables[key + "s"]]
            found = [ids[node] for _, node in imported.pairs(data.graph[name, key + "Id", key + "s"])]
            assert found == [row[key + "Id"] for row in tables[name]]

    dates = {row["raceId"]: seconds(*map(int, row["date"].split("-"))) for row in tables["races"]}
    times = {
        name: np.array([dates[row["raceId"]] for row in rows]) for name, rows in tables.items() if "raceId" in rows[0]
    }
    points = np.float32([row["points"] for row in tables["results"]])
    seed_times, seen = np.random.default_rng(0).choice(times["races"], len(tables["drivers"])), 0
    seeds, store = {"drivers": np.arange(len(seed_times))}, fc.FeatureStore(data.features, host_cache="10%")
    for batch in fc.Loader(data.graph, store, seeds, [8, 8, 4], batch_size=128, seed_times=seed_times, gather=True):
        limits = seed_times[batch.seed_numbers["drivers"]]
        for name, own in times.items():
            assert (own[batch.input_nodes[name]] <= limits[batch.subgraphs[name]]).all()
            seen += len(batch.input_nodes[name]) > 0
        assert np.array_equal(batch.node_features["results", "x"][:, 2], points[batch.input_nodes["results"]])
    assert seen == 7 * len(times)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_scipys_sparse_matrices_give_edges_and_features(imported, form):
    links = sparse.coo_array(([5, 5, 5], ([0, 2, 2], [1, 0, 1])), shape=(4, 4)).asformat(form)
    words = sparse.coo_array(([1.5, 2, 4], ([3, 0, 3], [1, 2, 1])), shape=(4, 3)).asformat(form)
    sparse.save_npz("links.npz", links)
    sparse.save_npz("words.npz", words)
    parts = {"data", "indices", "indptr", "shape"}
    both = {
        f"{key}_{part}": getattr(own.tocsr(), part) for key, own in [("adj", links), ("attr", words)] for part in parts
    }
    np.savez("both.npz", labels=np.arange(4), **both)
    assert imported(edges="links.npz").graph.num_nodes == 4
    for edges, features in ("links.npz", "words.npz"), ("both.npz", "both.npz"), ("both.npz:adj", "both.npz:attr"):
        data = imported(edges=edges, features=features)
        assert sorted(imported.edges_of(data)) == [[0, 1], [2, 0], [2, 1]]
        assert np.array_equal(data.features.read(), words.toarray())
    imported.refuses("4 x 3", "--edges-of", edges="words.npz")
    assert imported.typed("--edges-of text:has:word=words.npz").graph.num_nodes == {"text": 4, "word": 3}
    sparse.save_npz("links.npz", links.todia())
    imported.refuses('"dia"', "tocsr", edges="links.npz")
