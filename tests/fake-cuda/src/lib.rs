//! A stand-in `libcuda.so` for Linux, which runs the unmodified program without a GPU and stops it
//! at the first mistake that a GPU might have let pass.
//!
//! ```sh
//! cargo build --release -p spmill-fake-cuda
//! ln -s libcuda.so target/release/libcuda.so.1    # needed only where a real driver is installed
//! LD_LIBRARY_PATH=target/release FAKE_CUDA_SEED=3 spmill ...
//! ```
//!
//! Work on streams is deferred and run in a seeded legal order, and kernels are interpreted from
//! their PTX. Ordering is checked with vector clocks, so a race is found whichever order ran. It
//! says nothing about speed, or about the process's use of host memory.
//!
//! A timed event takes the wall-clock instant at which its stream reaches it. The time between two
//! thus includes any for which the work lay deferred, or other streams' work ran.
//!
//! Cargo puts its output directories on the library path of whatever it runs. Once this crate is
//! built, a test that wants the real driver, or none, must take them off `LD_LIBRARY_PATH`.
//!
//! # Violations
//!
//! A violation prints `fake-cuda: <kind>: <details>` and ends the process with status 86.
//!
//! | Kind | Cause |
//! |---|---|
//! | `race` | Unordered operations, or two threads of a launch, share a byte that one of them writes. A barrier orders a block's shared memory. |
//! | `early reuse` | The host changes a copy's source, touches its destination, or frees memory, before it has waited |
//! | `stray access` | A copy or kernel goes out of bounds, or into freed memory |
//! | `misaligned access` | A kernel's load or store is not aligned to its size |
//! | `wrong device` | What one context owns is used in another, against the rules [below](#several-devices) |
//! | `misuse` | No current context, a dead handle, a pageable copy, an empty allocation, a bad launch shape, a barrier that only some threads reach |
//! | `unknown opcode` | The PTX has an instruction that the interpreter lacks, or whose bits PTX leaves open |
//! | `budget` | A device's allocations pass its `FAKE_CUDA_BUDGET` |
//!
//! # Environment
//!
//! | Variable | Effect |
//! |---|---|
//! | `FAKE_CUDA_SEED` | Chooses the order of work. Multiples of 4, such as the default 0, run nothing until the host waits. |
//! | `FAKE_CUDA_MEMORY` | Bytes of device memory, past which allocations are refused. A list, such as `64000,1000000`, makes a device of each size. The default is one device of 1 GiB. |
//! | `FAKE_CUDA_REAL_MEMORY` | Bytes past which allocations are refused, though the device still reports the rest as free. One number for every device, or a list. |
//! | `FAKE_CUDA_BUDGET` | Bytes past which allocating is a violation. One number for every device, or a list. |
//! | `FAKE_CUDA_INIT_ERROR` | `cuInit` returns this code |
//! | `FAKE_CUDA_BUSY` | The device of this number refuses to open |
//! | `FAKE_CUDA_CORRUPT` | If `true`, a bit of each download is flipped |
//! | `FAKE_CUDA_FAIL` | This call after `cuInit`, counted from 0, returns `CUDA_ERROR_UNKNOWN`. A call that waits, frees, or sets or pops a context takes effect first. `cuInit` and `cuGetError*` are not counted. |
//! | `FAKE_CUDA_DROP_WAIT` | `upload`, `kernel`, `download` or `host`: ignores that [kind of wait](Wait), to show that the tests would miss it |
//! | `FAKE_CUDA_LOG` | A file, created by `cuInit`. Each last release of a context, the process's exit and a call of `fakeCudaWriteLog()` fill it with one JSON object: a list of the `devices`' [`Counts`] so far, the sum of each count, and the process's `calls`, `contexts`, `modules`, `streams`, `device_allocations`, `pinned_allocations`, `host_waits` and `context_waits`. |
//!
//! # Several devices
//!
//! Each device has a primary context, and each thread a stack of them, whose top owns what the thread
//! makes. A context's default stream is ordered with no other. There is no peer access.
//!
//! | What | Where it may be used |
//! |---|---|
//! | Device memory | In copies and kernels on its own context's streams |
//! | Pinned memory | In copies on its own context's streams or, with `CU_MEMHOSTALLOC_PORTABLE`, on any. It is freed with its context. |
//! | A function | On its own context's streams, and launched or unloaded only while that is current |
//! | An event | Recorded on its own context's streams, and timed against its events. Any stream or thread may wait for it. |
//!
//! `cuCtxSynchronize` waits for the current context alone. The host's threads count as one, since
//! the driver cannot see their locks: what one has waited for, all have.
//!
//! # Layers
//!
//! `api` holds the C entry points, and alone reads the environment. Under it, a [`Machine`] is all
//! the devices as a value, which returns violations instead of ending the process. It joins
//! `schedule` (when work may run), `memory` (what it may touch) and `ptx` (what it computes).

mod api;
mod clock;
mod config;
mod error;
mod handles;
mod machine;
mod memory;
mod ptx;
mod schedule;

pub use config::{Capacity, Config, Wait};
pub use error::{Code, Error, Kind, Result, Violation};
pub use handles::Handle;
pub use machine::{Counts, Machine};
pub use ptx::Shape;
