import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import featcache as fc


def rows_of(value, count=500):
    return np.full((count, 12), value, np.float32)


@pytest.mark.parametrize("is_moved", [False, True])
def test_an_old_writer_never_touches_the_folder_that_takes_its_path(is_moved, file, tmp_path):
    script = """
import sys, numpy as np, featcache as fc
old = fc.DiskFeature(*sys.argv[1:])
for _ in range(3):
    try:
        old.update(None, np.ones((500, 12), np.float32))
        old.flush()
        print("stored", flush=True)
    except fc.IoError as error:
        print(error, flush=True)
    input()
    if _ == 1:
        old.close()
"""
    folder = tmp_path / "u"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script, file, folder], **pipes) as old:
        assert old.stdout.readline() == "stored\n"
        folder.rename(tmp_path / "moved") if is_moved else shutil.rmtree(folder)
        with fc.DiskFeature(file, folder) as new:
            new.update(None, rows_of(2))
        print(file=old.stdin, flush=True)
        assert ("stored" if is_moved else "was deleted while it was open") in old.stdout.readline()
        old.kill()
    assert np.array_equal(fc.DiskFeature(file, folder).read(), rows_of(2))
    if is_moved:
        assert np.array_equal(fc.DiskFeature(file, tmp_path / "moved").read(), rows_of(1))


def test_a_notebook_may_delete_a_folder_and_open_it_again(file, tmp_path, capfd):
    rows = fc.DiskFeature(file, tmp_path / "u")
    rows.update(None, rows_of(1))
    shutil.rmtree(tmp_path / "u")
    rows = fc.DiskFeature(file, tmp_path / "u")
    rows.update([0], rows_of(2, 1))
    rows.close()
    assert np.array_equal(fc.DiskFeature(file, tmp_path / "u").read([0, 1]), [rows_of(2, 1)[0], np.load(file)[1]])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("is_keyed", [False, True])
def test_updates_to_a_deleted_folder_are_errors_and_its_rows_can_be_rescued(is_keyed, file, tmp_path):
    folder = tmp_path / "u"
    rows = fc.KvFeature(folder, (12,), "float32") if is_keyed else fc.DiskFeature(file, folder)
    rows.update([3], rows_of(1, 1))
    shutil.rmtree(folder)
    assert np.array_equal(rows.read([3]), rows_of(1, 1))
    for call in (lambda: rows.update([3], rows_of(2, 1)), rows.flush, rows.close):
        with pytest.raises(fc.IoError, match="was deleted while it was open"):
            call()
    assert not folder.exists()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_saving_over_an_open_file_is_an_error_in_every_tier(dtype, file, table, cached, graph_of_table):
    disk = fc.DiskFeature(file)
    cache = cached(disk)
    cache.read([1])
    np.save(file, -table.astype(dtype))
    for read in (disk.read, cache.read, cache.acquire, lambda ids: list(fc.Loader(graph_of_table, cache, ids, [2]))):
        with pytest.raises(fc.IoError, match=r"table\.npy has changed since it was opened"):
            read([1])
    assert np.array_equal(fc.DiskFeature(file).read(), -table)


@pytest.fixture
def graph_of_table():
    return fc.Graph.from_edges([0, 499], [1, 1])


def test_a_file_that_is_deleted_or_renamed_over_goes_on_serving_its_rows(file, table, tmp_path):
    rows = fc.DiskFeature(file)
    os.link(file, tmp_path / "link.npy")
    file.chmod(0o400)
    np.save(tmp_path / "new.npy", -table)
    (tmp_path / "new.npy").rename(file)
    (tmp_path / "link.npy").unlink()
    assert np.array_equal(rows.read(), table)


def test_a_small_file_that_gets_its_bytes_back_is_served_again(file, table):
    rows = fc.DiskFeature(file)
    for _ in range(20):
        np.save(file, -table)
        with pytest.raises(fc.IoError, match="has changed"):
            rows.read([0])
        np.save(file, table)
        assert np.array_equal(rows.read(), table)


def test_rewriting_a_datasets_graph_is_an_error_and_no_crash(generated):
    folder = generated(2000)
    data = fc.Dataset.open(folder)
    np.save(folder / "indices.npy", np.zeros(3, np.int32))
    with pytest.raises(fc.IoError, match=r"indices\.npy has changed"):
        fc.sample(data.graph, [1999], [5])
    with pytest.raises(fc.IoError, match=r"indices\.npy has changed"):
        fc.gcn_norm(data.graph)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_that_returns_stores_its_pending_updates(method, tmp_path):
    np.save(tmp_path / "t.npy", np.zeros((200_000, 4), np.float32))
    (tmp_path / "main.py").write_text("""
import multiprocessing, sys, numpy as np, featcache as fc
def work():
    global rows
    rows = fc.DiskFeature("t.npy", "u")
    for ids in np.arange(200_000).reshape(20, -1):
        rows.update_async(ids, np.ones((len(ids), 4), np.float32))
if __name__ == "__main__":
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=work)
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)
""")
    subprocess.run([sys.executable, "main.py", method], cwd=tmp_path, check=True)
    assert np.asarray(fc.DiskFeature(tmp_path / "t.npy", tmp_path / "u")).sum() == 800_000


@pytest.mark.parametrize(
    "ending", ["pass", "del rows", "import ctypes; ctypes.pythonapi.Py_IncRef(ctypes.py_object(rows))"]
)
def test_a_failed_update_that_nobody_waits_for_is_printed_at_the_end(ending, file, tmp_path):
    script = f"""
import shutil, sys, numpy as np, featcache as fc
rows = fc.DiskFeature(*sys.argv[1:])
shutil.rmtree(sys.argv[2])
rows.update_async([0], np.ones((1, 12), np.float32))
{ending}
"""
    ended = subprocess.run(
        [sys.executable, "-c", script, file, tmp_path / "u"], capture_output=True, text=True, check=True
    )
    assert ended.stderr.startswith("featcache: ")
    assert ended.stderr.count("was deleted while it was open") == 1


def test_a_path_with_a_nul_is_refused(file):
    for call in (fc.DiskFeature, fc.KvFeature, fc.Dataset.open, lambda path: fc.DiskFeature(file, path)):
        with pytest.raises(fc.errors.ValueError, match="has a NUL"):
            call(f"{file}\0.bak")


def test_rewriting_a_datasets_labels_is_an_error_and_no_crash(generated):
    folder = generated(2000)
    data = fc.Dataset.open(folder)
    loader = fc.Loader(data.graph, None, range(2000), [1], labels=data.labels, lookahead=0)
    list(loader)
    np.save(folder / "labels.npy", np.zeros(1, np.int64))
    for use in (lambda: list(loader), lambda: fc.Loader(data.graph, None, [1999], [1], labels=data.labels)):
        with pytest.raises(fc.IoError, match=r"labels\.npy has changed"):
            use()


def test_closing_says_that_the_updates_file_was_rewritten(file, table, tmp_path):
    rows = fc.DiskFeature(file, tmp_path / "u")
    rows.update([0], rows_of(1, 1))
    np.save(file, -table)
    with pytest.raises(fc.IoError, match="has changed"):
        rows.close()


def test_a_pickled_feature_warns_if_its_file_was_replaced(file, table, tmp_path):
    rows = fc.DiskFeature(file)
    np.save(tmp_path / "new.npy", -table)
    (tmp_path / "new.npy").rename(file)
    with pytest.warns(UserWarning, match="may serve other rows"):
        pickle.loads(pickle.dumps(rows))
