//! Where operations and devices meet. A pass describes each task as a [`Call`], which is plain data,
//! and a [`Backend`] carries it out, so neither knows the other.

pub mod cpu;
pub mod cuda;
pub mod idle;

use std::ops::Range;

use spmill_kernels::{Arithmetic, Blend, Seam};
use spmill_matrix::{Block, Dtype};
use spmill_storage::{
    Buffer,
    dense::{Claim, View},
};

use super::slot::{Part, Slot};
use crate::Result;
pub use crate::observe::timing::Computer;

/// A device that carries out calls. It owns the buffers of the schedule's `Resident`.
pub trait Backend: Send {
    /// Who does the computing.
    fn computer(&self) -> Computer {
        Computer::Cores
    }

    /// Makes a slot of the ring, in ordinary memory unless the device needs another kind.
    fn slot(&mut self, id: usize, bytes: usize) -> Result<Slot> {
        Ok(Slot::new(id, Buffer::new(bytes)?))
    }

    /// Starts a call, which sees the effects of all calls before it. The slot's memory says when
    /// it is done.
    fn submit(&mut self, call: &mut Call<'_>, slot: &mut Slot) -> Result<()>;
}

/// What is to be done with a slot. Only a CPU is given anything that lies outside it.
#[expect(clippy::large_enum_variant, reason = "there are only as many calls as slots")]
pub enum Call<'a> {
    /// Nothing: the slot is only passing through.
    Nothing,
    /// Converts and scales rows of the operand into a panel.
    Place { arithmetic: Arithmetic, from: Source<'a>, scales: Part, to: PanelRows },
    /// Adds runs of entries to the resident sums.
    Accumulate { arithmetic: Arithmetic, terms: Terms<'a> },
    /// Finishes rows.
    Finish(Finish<'a>),
    /// Multiplies dense tiles.
    Multiply(Multiply<'a>),
    /// Multiplies dense tiles on a GPU, and keeps each row's largest values.
    TopK(TopK),
    /// Computes single values of a dense product on a GPU.
    Sample(Sample),
}

/// `x w`, added to the resident sums if it `resumes`. Without an `out`, it becomes those sums.
pub struct Multiply<'a> {
    pub arithmetic: Arithmetic,
    /// The columns of `x`, and the rows of `w`.
    pub depth: usize,
    pub x: Source<'a>,
    pub w: Source<'a>,
    pub resumes: bool,
    pub out: Option<Sink<'a>>,
}

/// The `top_k` largest values in each row of `x w`, best first, with their columns.
pub struct TopK {
    pub arithmetic: Arithmetic,
    pub x: SlotRows,
    pub w: PanelRows,
    /// The offsets and the columns of up to two patterns, whose positions do not compete.
    pub excluded: Vec<[Part; 2]>,
    /// The number of the panel's first column.
    pub first_column: u32,
    pub top_k: usize,
    pub columns: Part,
    pub values: Part,
}

/// The dot products of some pairs of a row of `x` and a row of `w`.
pub struct Sample {
    pub arithmetic: Arithmetic,
    pub x: SlotRows,
    pub w: PanelRows,
    /// Each pair's row of `x`, and its row of `w`.
    pub rows: Part,
    pub columns: Part,
    pub values: Part,
}

pub struct Finish<'a> {
    pub arithmetic: Arithmetic,
    /// The rows' entries, with the runs of those that are long. Without them, every segment is in
    /// the resident sums.
    pub terms: Option<Terms<'a>>,
    /// The number of rows that the call has any part of.
    pub rows: usize,
    pub offsets: Data<'a>,
    /// The order in which a GPU takes the rows, if not their own.
    pub order: Part,
    pub kept: Kept,
    pub sums_at: Part,
    pub seam: Seam,
    pub own: Option<Source<'a>>,
    pub own_at: Part,
    pub has_loop: Part,
    pub scales: Part,
    pub origin: Option<Source<'a>>,
    pub blend: Blend,
    pub fixed: Part,
    pub next_scales: Part,
    pub out: Option<Sink<'a>>,
    pub arg: Option<Sink<'a>>,
    pub next: Option<Sink<'a>>,
}

/// The first `len` bytes of a slot are the same in every pass. They stay `at` this place in a GPU's buffer
/// for the graph, and are left out of the slot once they are there.
#[derive(Clone, Copy, Default)]
pub struct Kept {
    pub at: usize,
    pub len: usize,
    pub is_there: bool,
}

/// Entries, the operand that they point at, and the runs that are to be accumulated.
pub struct Terms<'a> {
    pub columns: Data<'a>,
    pub weights: Data<'a>,
    pub x: Source<'a>,
    pub runs: Runs,
}

/// The parts of a [`spmill_matrix::Runs`].
#[derive(Clone, Default)]
pub struct Runs {
    pub starts: Part,
    pub ends: Part,
    pub targets: Part,
    pub skips: Part,
}

/// An array to read.
#[derive(Clone)]
pub enum Data<'a> {
    Slot(Part),
    Host(&'a [u8]),
}

/// Dense rows to read.
pub enum Source<'a> {
    Slot(SlotRows),
    Panel(PanelRows),
    /// Mapped or borrowed for this task.
    View(Block<View<'a>>),
    /// Mapped or borrowed for the whole pass.
    Host(Block<&'a [u8]>),
}

/// Dense rows to write.
pub enum Sink<'a> {
    Slot(SlotRows),
    Panel(PanelRows),
    Host(Block<Claim<'a, true>>),
}

/// Rows in a slot. Those that are read may be padded for the processor, and those that are written are not.
pub struct SlotRows {
    pub part: Part,
    pub dtype: Dtype,
    pub rows: usize,
}

/// Rows of one of the back end's panels.
#[derive(Clone)]
pub struct PanelRows {
    pub panel: usize,
    pub rows: Range<usize>,
}
