"""The ways in which PyG lets one name a type of edges."""

from collections.abc import Collection
from typing import Any

from featcache import errors


def edge_type_named(name: Any, edge_types: Collection[Any]) -> Any:
    """The triple for a triple, a relation, a source and a destination, or such parts joined by "__".

    Two ends that no edges of the graph join have the relation "to". Anything else is returned as it is.
    """
    parts = tuple(name.split("__")) if isinstance(name, str) else tuple(name) if isinstance(name, list) else name
    if not isinstance(parts, tuple) or len(parts) not in (1, 2):
        return parts
    default = (parts[0], "to", parts[1]) if len(parts) == 2 else name
    matches = [key for key in edge_types if key is not None and parts in ((key[1],), (key[0], key[-1]))]
    if len(matches) > 1 and default not in matches:
        raise errors.ValueError(f"{name!r} may be any of the edge types {matches}; give all three parts")
    return matches[0] if len(matches) == 1 else default
