"""Tables that are spread over the ranks of a torch.distributed job."""

from featcache.torch._ranks import RankError
from featcache.torch._sharded_table import ShardedTable

__all__ = ["RankError", "ShardedTable"]
