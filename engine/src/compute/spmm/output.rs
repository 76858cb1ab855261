//! The matrices that a product can write.

use spmill_storage::checkpoint::CheckpointScope;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SpmmOutput {
    /// The result of this many products.
    Hop(u32),
    /// The weighted sum of the hops.
    Sum,
    /// The position of each minimum or maximum among the entries.
    Arg,
}

impl SpmmOutput {
    /// Returns the output's own scope, within a scope that has one for each.
    pub fn on(self, checkpoint: &CheckpointScope) -> CheckpointScope {
        match self {
            Self::Hop(hop) => checkpoint.child(format_args!("Hop({hop})")),
            Self::Sum => checkpoint.child("Sum"),
            Self::Arg => checkpoint.child("Arg"),
        }
    }
}
