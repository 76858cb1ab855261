//! How shards divide the two copies around a step, and what a divided step costs.
//!
//! Before several hops, X is laid out in a panel for each shard. After any divided step, the shards'
//! parts are joined into rows. Each copy is cut into *bands*, which different shards can make at once.

use spmill_matrix::Split;

use super::{Forecast, Machine};

/// Bands meet at multiples of this many bytes of their file. A network file system may write back
/// whole pages, so two machines must never write to the same one.
const SEAM: u64 = 64 << 10;

/// A smaller band is not worth its lock and its sync.
const LEAST_BAND: u64 = 1 << 20;

/// In a joint layout, X crosses the shared file system this often: in, out, and in again as panels.
const LAYOUT_CROSSINGS: u64 = 3;

/// How the shards lay X out together.
#[derive(Clone, Copy, Debug)]
pub struct JointLayout {
    /// The bands of rows.
    pub bands: Split,
    /// The rows that each panel has room for, so that all panels start at a seam.
    pub padded_rows: u64,
}

impl JointLayout {
    /// Plans the layout of a row-major X, whose values have `size` bytes. Returns `None` where it moves
    /// no less than if each shard read all of X, and kept its own columns.
    pub fn plan([rows, columns]: [u64; 2], size: u64, shards: u64) -> Option<Self> {
        let grain = SEAM / size;
        let bytes = rows.saturating_mul(columns).saturating_mul(size);
        let bands = shards.min(columns).min(rows / grain).min(bytes / LEAST_BAND);
        (bands > LAYOUT_CROSSINGS).then(|| Self {
            bands: Split::grained(rows, bands, grain),
            padded_rows: rows.next_multiple_of(grain),
        })
    }
}

/// Cuts the first `bytes` of a result's file into bands. Returns `None` if one shard should join it all.
pub fn result_bands(bytes: u64, shards: u64) -> Option<Split> {
    let bands = shards.min(bytes / LEAST_BAND);
    (bands > 1).then(|| Split::grained(bytes, bands, SEAM))
}

/// Returns the time that one shard takes to copy so many bytes. No shard waits longer than that for
/// others to share the copy, so waiting can at worst double its cost.
pub fn copying_seconds(machine: &Machine, bytes: u64) -> f64 {
    let mut copy = Forecast::default();
    copy.add_transfer(machine, bytes, bytes, 0);
    copy.seconds
}

impl Forecast {
    /// Adds what one of so many `shards` does to get its columns of an X of `bytes`.
    pub fn add_shard_columns(
        &mut self,
        machine: &Machine,
        bytes: u64,
        shards: u64,
        layout: Option<JointLayout>,
    ) {
        let (read, written) = match layout {
            Some(JointLayout { bands, .. }) => (bytes / bands.parts(), bytes / bands.parts()),
            None => (bytes, bytes / shards),
        };
        self.add_transfer(machine, read, written, 0);
        self.scratch_bytes += written;
        self.jointly_laid_out = layout.map_or(0, |_| bytes);
    }
}

/// A step that is divided among shards.
#[derive(Clone, Copy, Debug)]
pub struct DividedStep<'a> {
    /// The number of shards.
    pub shards: u64,
    /// The cost of one shard's part.
    pub part: &'a Forecast,
    /// The size of all the operands.
    pub operand_bytes: u64,
    /// The size of the largest sparse operand.
    pub graph_bytes: u64,
    /// The size of all the results.
    pub result_bytes: u64,
    /// The most of those bytes that any one shard joins.
    pub joined_bytes: u64,
    /// Whether each shard's scratch is off the shared file system.
    pub has_own_scratch: bool,
}

impl DividedStep<'_> {
    /// Returns the bytes that the shared file system serves to all the shards, the join included.
    pub fn shared_bytes(&self, machine: &Machine) -> u64 {
        let Forecast { bytes_read, bytes_written, jointly_laid_out, .. } = *self.part;
        // A shard with its own scratch reads each operand once, if its cache can hold the graph.
        let parts = if self.has_own_scratch && self.graph_bytes <= machine.page_cache {
            let read_by_all = self.operand_bytes.saturating_sub(jointly_laid_out);
            let divided = LAYOUT_CROSSINGS * jointly_laid_out + self.result_bytes;
            read_by_all.saturating_mul(self.shards).saturating_add(divided)
        } else {
            bytes_read.saturating_add(bytes_written).saturating_mul(self.shards)
        };
        parts.saturating_add(2 * self.result_bytes)
    }

    /// Returns the time that joining the parts takes, if all the shards run at once.
    pub fn joining_seconds(&self, machine: &Machine) -> f64 {
        copying_seconds(machine, self.joined_bytes)
    }
}
