//! The crate through its public interface, on data that the tests make.

mod conventions;
mod edges;
mod fuzzed;
mod generate;
mod ids;
mod market;
mod npz;
mod reading;
mod resume;
mod rig;
mod sort;
mod store;
mod tables;
