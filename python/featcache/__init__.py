"""Rows of feature tables larger than your GPU and your RAM, and the samplers and kernels that consume them."""

from featcache import _runtime  # noqa: F401

# isort: split
from featcache import _native, errors
from featcache._array import Array
from featcache._caches import GpuCache, HostCache
from featcache._checkpoints import prune_checkpoints, restore_checkpoint, save_checkpoint
from featcache._dataset import Dataset
from featcache._devices import gpu_name, num_gpus, num_threads, release_idle_memory, set_num_threads, synchronize
from featcache._exchange import asarray
from featcache._features import Announcement, DiskFeature, Feature, Future, KvFeature, MemoryFeature, RowLease
from featcache._graphs import Graph, GraphBatch, Segments, add_self_loops, batch_graphs, nodes_by_degree
from featcache._hetero_dataset import HeteroDataset
from featcache._hetero_graph import HeteroGraph
from featcache._loader import Batch, HeteroBatch, Loader, LoaderStats
from featcache._operations import (
    edge_softmax,
    edge_softmax_grad,
    gcn_norm,
    gcn_norm_grad,
    knn,
    knn_graph,
    readout,
    readout_grad,
    sddmm,
    sparse_bmm,
    sparse_bmm_dense_grad,
    sparse_bmm_values_grad,
    spmm,
    spmm_rows_grad,
    spmm_weights_grad,
)
from featcache._out_of_core import QuantizeReport, RowWriter, propagate, quantize
from featcache._sampling import Sample, Sampling, random_walks, sample
from featcache._stats import MemoryStats, Stats, TierStats
from featcache._store import FeatureStore
from featcache._typed_sampling import HeteroSample
from featcache.errors import DeviceError, Error, IoError, PlacementError

__version__: str = _native.version
__all__ = [
    "Announcement",
    "Array",
    "Batch",
    "Dataset",
    "DeviceError",
    "DiskFeature",
    "Error",
    "Feature",
    "FeatureStore",
    "Future",
    "GpuCache",
    "Graph",
    "GraphBatch",
    "HeteroBatch",
    "HeteroDataset",
    "HeteroGraph",
    "HeteroSample",
    "HostCache",
    "IoError",
    "KvFeature",
    "Loader",
    "LoaderStats",
    "MemoryFeature",
    "MemoryStats",
    "PlacementError",
    "QuantizeReport",
    "RowLease",
    "RowWriter",
    "Sample",
    "Sampling",
    "Segments",
    "Stats",
    "TierStats",
    "add_self_loops",
    "asarray",
    "batch_graphs",
    "edge_softmax",
    "edge_softmax_grad",
    "errors",
    "gcn_norm",
    "gcn_norm_grad",
    "gpu_name",
    "knn",
    "knn_graph",
    "nodes_by_degree",
    "num_gpus",
    "num_threads",
    "propagate",
    "prune_checkpoints",
    "quantize",
    "random_walks",
    "readout",
    "readout_grad",
    "release_idle_memory",
    "restore_checkpoint",
    "sample",
    "save_checkpoint",
    "sddmm",
    "set_num_threads",
    "sparse_bmm",
    "sparse_bmm_dense_grad",
    "sparse_bmm_values_grad",
    "spmm",
    "spmm_rows_grad",
    "spmm_weights_grad",
    "synchronize",
]
