//! The algorithms, each of which runs a schedule through the pipeline.

pub mod chain;
pub mod copy;
pub mod entries;
pub mod fetch;
pub mod gemm;
pub mod gpu_matrix;
pub mod iterative;
mod long_rows;
pub mod prepared;
pub mod reduce;
pub mod select;
pub mod selective;
pub mod spgemm;
pub mod spmm;
