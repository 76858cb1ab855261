//! spmill's arithmetic on one tile, for CPUs and CUDA.
