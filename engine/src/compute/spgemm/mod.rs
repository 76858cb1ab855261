//! The building blocks of SpGEMM, of the other operations between sparse matrices, and of gradients.
//!
//! Their rows are independent, and so they run as a [`Sweep`]: the matrices are cut into pieces at
//! the same rows, the pipeline's readers each compute a piece, and its one writer keeps them in order.
//! Where an operand is held in many blocks, the entries are [`distributed`] to them instead.

mod distributed;
mod estimate;
mod gradient;
mod pieces;
mod room;
mod sink;
mod slabs;
mod sorted;
mod sweep;

pub use distributed::{BlockStarts, Delivery, append_words, take_words};
pub use estimate::NnzEstimate;
pub use gradient::DistributedGradient;
pub use pieces::{Hubs, Piece, Pieces};
pub use room::RoomParts;
pub use sink::{CsrSink, EntrySink, RowBatch, StoreSink};
pub use slabs::{SlabReader, each_block, with_block};
pub use sorted::SortedTerms;
pub use sweep::{PieceInputs, Sweep};

/// Runs `$body` with `$T` as the type of `$real`, which is f32 or f64.
macro_rules! with_real {
    ($real:expr, $T:ident => $body:expr) => {
        spmill_matrix::with_type!($real, $T => $body, F32: f32, F64: f64)
    };
}
pub(crate) use with_real;
