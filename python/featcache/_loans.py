"""Guards on the memory of torch tensors.

Holding a tensor does not hold its memory: resizing its storage, or sending it to another process, frees that.
"""

import operator
import sys
from typing import Any, NamedTuple, TypeAlias

from featcache import errors


class Loan(NamedTuple):
    storage: Any
    address: int
    size: int
    #: It shares the count of versions, by which autograd notices writes.
    tensor: Any


Loans: TypeAlias = tuple[Loan, ...]


def borrow(tensor: Any) -> Loan:
    """Throws unless the elements are all in memory, laid out by strides."""
    try:
        storage = tensor.untyped_storage()
        loan = Loan(storage, storage.data_ptr(), storage.nbytes(), tensor.detach() if tensor.requires_grad else tensor)
        if tensor.is_contiguous():
            spanned = tensor.numel()
        else:
            strides = tensor.stride()
            spanned = sum(map(operator.mul, tensor.shape, strides)) - sum(strides) + 1
    except RuntimeError as error:
        raise errors.ValueError(f"only a dense tensor can be used: {error}") from None
    needed = (tensor.storage_offset() + spanned) * tensor.element_size()
    if (loan.address == 0 or needed > loan.size) and tensor.numel() > 0:
        raise errors.ValueError(f"the tensor has no memory for its elements; it is on {tensor.device}")
    return loan


def note_write(loans: Loans) -> None:
    """As after any operation in place, a backward pass that needs the earlier values then raises."""
    for loan in loans:
        if not loan.tensor.is_inference():
            sys.modules["torch"].autograd.graph.increment_version(loan.tensor)


def require_standing(loans: Loans) -> None:
    for loan in loans:
        if loan.storage.data_ptr() != loan.address or loan.storage.nbytes() != loan.size:
            raise errors.Error(
                "the memory of a borrowed tensor has moved, as it was resized or shared with another process; call "
                "share_memory_() before handing it to featcache, or hand over a clone"
            )
