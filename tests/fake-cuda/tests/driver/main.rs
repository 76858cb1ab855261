//! The stand-in's own tests: correct programs pass, and each planted mistake is caught.

mod devices;
mod instructions;
mod kernels;
mod memory;
mod ordering;
mod process;
mod rig;
mod timing;
