//! An interpreter for PTX kernels whose threads meet only in shared memory, between barriers.
//!
//! A module is decoded once. Registers, literals and special registers all become slots of one
//! array of 64-bit words, so running an instruction looks nothing up. An instruction reads only
//! the low bits that its type has, and extends its result as its type's sign says.
//!
//! Only instructions with one right answer are accepted. That leaves out the approximate ones,
//! and `add.f32` and `mul.f32` without `.rn`, which the driver's compiler is free to fuse.

mod arithmetic;
mod convert;
mod decode;
mod launch;
mod parse;
mod shared;
mod types;

use std::ops::Range;

pub use launch::{Global, Launch, Shape};
pub use parse::parse;

use convert::Conversion;
use types::Type;

/// An index into a thread's words.
type Slot = u32;

/// The special registers take the first slots, with an x, y and z each.
const SPECIALS: [&str; 4] = ["%tid", "%ntid", "%ctaid", "%nctaid"];

pub struct Kernel {
    pub name: String,
    /// Where each parameter lies among the bytes of the arguments.
    pub parameters: Vec<Range<usize>>,
    max_threads: u64,
    shared_bytes: usize,
    /// The first value of each slot.
    slots: Vec<u64>,
    code: Vec<Instruction>,
}

struct Instruction {
    /// It runs only if this predicate has this value.
    guard: Option<(Slot, bool)>,
    action: Action,
    line: usize,
}

enum Action {
    Compute {
        function: arithmetic::Function,
        to: Slot,
        from: [Slot; 3],
    },
    Convert {
        conversion: Conversion,
        to: Slot,
        from: Slot,
    },
    LoadParameter(Transfer),
    Load(Transfer),
    Store(Transfer),
    /// An atomic `or` into global memory, whose outcome no order of threads can change.
    SetBits(Transfer),
    LoadShared(Transfer),
    StoreShared(Transfer),
    Barrier,
    Branch {
        target: usize,
    },
    Return,
}

/// The operands of a load or store of one, two or four values.
struct Transfer {
    ty: Type,
    count: u8,
    values: [Slot; 4],
    base: Slot,
    offset: i64,
}

/// Reads up to 16 bytes as one number.
#[inline]
fn little_endian(bytes: &[u8]) -> u128 {
    bytes.iter().rfold(0, |value, &byte| value << 8 | u128::from(byte))
}
