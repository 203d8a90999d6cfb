"""featcache for PyTorch: operations with autograd, a loader, and embeddings that are trained where they lie."""

from featcache.torch._embedding import Embedding
from featcache.torch._embedding_bag import EmbeddingBag
from featcache.torch._loader import Batch, Loader
from featcache.torch._operations import edge_index, edge_softmax, gcn_norm, readout, sddmm, sparse_bmm, spmm
from featcache.torch._optimizers import RowWiseAdagrad, SparseAdagrad, SparseAdam, SparseSGD
from featcache.torch._prefetch import Prefetcher

__all__ = [
    "Batch",
    "Embedding",
    "EmbeddingBag",
    "Loader",
    "Prefetcher",
    "RowWiseAdagrad",
    "SparseAdagrad",
    "SparseAdam",
    "SparseSGD",
    "edge_index",
    "edge_softmax",
    "gcn_norm",
    "readout",
    "sddmm",
    "sparse_bmm",
    "spmm",
]
