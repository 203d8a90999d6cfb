"""`featcache import`, run as a user would, in a folder of the test's own."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import featcache as fc


class Importer:
    program = os.environ.get("FEATCACHE_PROGRAM", "featcache")

    def command(self, options):
        """Each option's value is a flag's: True, a text, or a (name, contents) to write first."""
        words = [self.program, "import", "out", "--force"]
        for name, value in options.items():
            words.append("--" + name.strip("_").replace("_", "-"))
            if isinstance(value, tuple):
                words.append(value[0])
                self.write(value[0].split(":")[0], value[1])
            elif value is not True:
                words.append(str(value))
        return words

    @staticmethod
    def write(name, contents):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, str | bytes):
            Path(name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        else:
            np.save(name, contents)

    def run(self, command):
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert (result.returncode, result.stderr) == (0, "")
        self.notes = result.stdout
        subprocess.run([self.program, "info", "out", "--check"], stdout=subprocess.DEVNULL, check=True)

    def __call__(self, **options):
        self.run(self.command(options))
        return fc.Dataset.open("out")

    def typed(self, words):
        self.run(self.command({}) + words.split())
        return fc.HeteroDataset.open("out")

    def edges(self, **options):
        return self.edges_of(self(**options))

    def edges_of(self, data):
        return self.pairs(data.graph)

    @staticmethod
    def pairs(graph):
        """[source, destination] for each edge, by their numbers."""
        pairs = np.stack([graph.indices, np.repeat(np.arange(graph.num_nodes), np.diff(graph.indptr))], 1)
        return (pairs if graph.edge_ids is None else pairs[np.argsort(graph.edge_ids)]).tolist()

    def refuses(self, *parts, **options):
        self.refuses_command(self.command(options), parts)

    def refuses_words(self, words, *parts):
        self.refuses_command(self.command({}) + words.split(), parts)

    @staticmethod
    def refuses_command(command, parts):
        before = sorted(Path().iterdir())
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60, check=False)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), result.stdout
        assert [part for part in parts if part not in result.stderr] == [], result.stderr
        assert sorted(Path().iterdir()) == before


@pytest.fixture
def imported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Importer()
