//! Benchmarks of spmill.
