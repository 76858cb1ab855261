//! A stand-in CUDA driver for spmill's tests.
