//! Multiplies sparse matrices larger than memory, on CUDA and the CPU.
