"""featcache for PyTorch Geometric: its two stores, a sampler and loaders that need no pyg-lib, and inference."""

from featcache.pyg._feature_store import FeatureStore
from featcache.pyg._graph_store import GraphStore
from featcache.pyg._import import import_data
from featcache.pyg._inference import inference
from featcache.pyg._loaders import LinkNeighborLoader, NeighborLoader
from featcache.pyg._sampler import NeighborSampler

__all__ = [
    "FeatureStore",
    "GraphStore",
    "LinkNeighborLoader",
    "NeighborLoader",
    "NeighborSampler",
    "import_data",
    "inference",
]
