"""Functions with gradients that stand in for torch_sparse's, DGL's and the chunked multiplications.

A sparse operand is a torch_sparse `SparseTensor`, a torch COO or CSR tensor, an `EdgeIndex` or a
`spmill.SparseMatrix`. Gradients flow to its values and to dense operands. A result is on the dense input's device,
and a sparse one has the class of the first operand.
A product with a dense CUDA tensor, and its gradients, are computed on that GPU, in the order of the current stream.
"""

from ._chunked import chunk_element_mul, chunked_matmul, general_chunk_forward
from ._dlmc import load_dlmc_dataset
from ._functions import (
    chunked_sp_matmul,
    matmul,
    sampled_matmul,
    sp_add,
    sp_mul,
    spmm,
    spmm_add,
    spmm_max,
    spmm_mean,
    spmm_min,
    spmm_sum,
    spspmm,
    spspmm_add,
    spspmm_sum,
)
from ._padded import padded_index, padded_index_select

__all__ = [
    "chunk_element_mul",
    "chunked_matmul",
    "chunked_sp_matmul",
    "general_chunk_forward",
    "load_dlmc_dataset",
    "matmul",
    "padded_index",
    "padded_index_select",
    "sampled_matmul",
    "sp_add",
    "sp_mul",
    "spmm",
    "spmm_add",
    "spmm_max",
    "spmm_mean",
    "spmm_min",
    "spmm_sum",
    "spspmm",
    "spspmm_add",
    "spspmm_sum",
]
