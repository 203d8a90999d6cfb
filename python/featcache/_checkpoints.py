"""Checkpoints of a table that has a folder: its rows, and the state of its optimisers."""

import operator

from featcache import _native
from featcache._arguments import path_text
from featcache._features import Feature, Path, native_feature


def save_checkpoint(feature: Feature, checkpoint: Path) -> None:
    """Flushes the table, and saves it in a new folder, which appears whole or not at all.

    On the same disk it shares the files that have not changed with the table and with other checkpoints.
    """
    _native.save_checkpoint(native_feature(feature), path_text(checkpoint))


def restore_checkpoint(feature: Feature, checkpoint: Path) -> None:
    """Takes the table back to the checkpoint. After a crash it is either restored or as at its last flush."""
    _native.restore_checkpoint(native_feature(feature), path_text(checkpoint))


def prune_checkpoints(folder: Path, keep: int) -> None:
    """Deletes the checkpoints in a folder, but for the newest `keep` of each table."""
    _native.prune_checkpoints(path_text(folder), operator.index(keep))
