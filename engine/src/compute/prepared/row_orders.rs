//! Orders in which a product may visit a matrix's rows. Each lists every row once.

use std::cmp::Reverse;

/// The memory that finding an order takes.
pub const BYTES_PER_ROW: u64 = 16;

/// Rows are sorted by length among this many neighbours, which keeps any locality that they have.
const NEIGHBOURS: usize = 1024;

/// The rounds of label propagation, and the entries of each row that vote in them.
const ROUNDS: usize = 4;
const VOTERS: usize = 32;

/// The most rows in a community. Their rows of X should fit a core's own caches together.
const LARGEST_COMMUNITY: u32 = 2048;

/// Communities are of use only if at least one vote in this many is for the voter's own.
const VOTES_PER_INSIDER: usize = 4;

/// Puts rows of one length together, so that the processor can predict where each ends.
pub fn by_length(offsets: &[u32]) -> Vec<u32> {
    let mut order = Vec::from_iter(0..offsets.len() as u32 - 1);
    for rows in order.chunks_mut(NEIGHBOURS) {
        rows.sort_by_key(|&row| length(offsets, row));
    }
    order
}

/// Puts the rows of each community of a square matrix together, so that they find each other's rows of X
/// in cache. Returns `None` if it has no communities to speak of.
pub fn by_community(offsets: &[u32], columns: &[u32]) -> Option<Vec<u32>> {
    let labels = propagate_labels(offsets, columns)?;
    let mut order = Vec::from_iter(0..labels.len() as u32);
    order.sort_unstable_by_key(|&row| (labels[row as usize], length(offsets, row), row));
    Some(order)
}

fn length(offsets: &[u32], row: u32) -> u32 {
    offsets[row as usize + 1] - offsets[row as usize]
}

/// Finds communities by label propagation (Raghavan, Albert and Kumara). Each row in turn takes the
/// commonest label among its neighbours, unless that community is full.
fn propagate_labels(offsets: &[u32], columns: &[u32]) -> Option<Vec<u32>> {
    let rows = offsets.len() - 1;
    let mut labels = Vec::from_iter(0..rows as u32);
    let (mut sizes, mut tallies) = (vec![1u32; rows], vec![0u8; rows]);
    let mut ballots = Vec::with_capacity(VOTERS);
    let (mut votes, mut insiders) = (0, 0);
    for _ in 0..ROUNDS {
        (votes, insiders) = (0, 0);
        for (row, &[start, end]) in offsets.array_windows().enumerate() {
            let neighbours = &columns[start as usize..end as usize];
            let voters = neighbours.iter().step_by(neighbours.len().div_ceil(VOTERS).max(1));
            ballots.clear();
            ballots.extend(voters.map(|&column| labels[column as usize] as usize));
            ballots.iter().for_each(|&label| tallies[label] += 1);

            let own = labels[row] as usize;
            let is_open = |&label: &usize| label == own || sizes[label] < LARGEST_COMMUNITY;
            let standing = |&label: &usize| (tallies[label], sizes[label], Reverse(label));
            let winner =
                ballots.iter().copied().filter(is_open).max_by_key(standing).unwrap_or(own);
            (votes, insiders) = (votes + ballots.len(), insiders + usize::from(tallies[winner]));
            ballots.iter().for_each(|&label| tallies[label] = 0);
            sizes[own] -= 1;
            sizes[winner] += 1;
            labels[row] = winner as u32;
        }
    }
    (insiders * VOTES_PER_INSIDER >= votes).then_some(labels)
}
