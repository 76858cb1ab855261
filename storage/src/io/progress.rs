//! Reports of progress, and cancellation.

use super::Result;

/// The unit in which a phase's progress is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Bytes of a file.
    Bytes,
    /// Entries of a sparse matrix.
    Entries,
    /// Rows of a matrix.
    Rows,
}

/// Receives reports of progress, and can cancel the work.
pub trait Progress: Sync {
    /// Begins a phase of `total` units, which ends the previous phase.
    fn begin(&self, phase: &str, total: u64, unit: Unit);

    /// Reports that `done` more units are done. It fails once the work is cancelled, so call it
    /// often.
    fn advance(&self, done: u64) -> Result<()>;

    /// Tells the user something that they might not expect.
    fn note(&self, text: &str);

    /// Tells the user that a result may not be what they asked for.
    fn warn(&self, text: &str) {
        self.note(text);
    }

    /// Gives the current phase other words and another total, as an iteration does after each hop.
    fn revise(&self, _phase: &str, _total: u64) {}
}

/// A [`Progress`] that ignores all reports and never cancels.
#[derive(Debug)]
pub struct NoProgress;

impl Progress for NoProgress {
    fn begin(&self, _: &str, _: u64, _: Unit) {}

    fn advance(&self, _: u64) -> Result<()> {
        Ok(())
    }

    fn note(&self, _: &str) {}
}
