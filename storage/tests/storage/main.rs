//! The crate through its public interface, on data that the tests make.

mod rig;
mod sort;
mod store;
