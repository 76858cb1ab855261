//! Gives node numbers to edges whose ends are arbitrary ids, without holding a list of ids in memory.
//!
//! 1. `collect` reads the edges in chunks whose distinct ids fit a dictionary, and writes each end as
//!    its index in that dictionary. Each dictionary becomes a sorted run.
//! 2. `relabeler` merges the `runs`, with those of any node table, which gives every index its node
//!    number. The external sort brings the numbers back into the order of the indices.
//! 3. `numbered` reads the edges again, a chunk at a time, and looks up their numbers.

mod collect;
mod edge_chunk;
mod edges;
mod numbered;
mod numbering;
mod relabeler;
mod runs;

pub(crate) use self::{edges::EdgeInput, relabeler::Relabeler};
