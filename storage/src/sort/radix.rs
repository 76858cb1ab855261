//! A stable radix sort in memory.
//!
//! All threads first part the records by their keys' leading bits, into buckets that fit the cache.
//! Each bucket is then sorted there, lowest digit first, over only the bits that vary in it. Keys
//! that span few values are sorted by the parting alone.

use std::mem;

use super::Record;
use crate::{Progress, Result, crew::Crew};

/// The widest digit, and so the most buckets.
const MAX_BITS: u32 = 12;
/// The size of bucket that parting aims for, and the largest that is not parted again.
const BUCKET_BYTES: usize = 64 << 10;
const CACHED_BYTES: usize = 512 << 10;
/// Fewer records than this do not pay for another thread.
const SHARE: usize = 1 << 15;
/// So few records do not pay for counting.
const HANDFUL: usize = 24;

/// Sorts `records`, of which there are under 2³², and says which slice they end in.
pub(super) fn sort<R: Record>(
    records: &mut [R],
    spare: &mut [R],
    crew: &Crew,
    progress: &dyn Progress,
) -> Result<Side> {
    progress.advance(0)?;
    if records.is_sorted_by_key(R::key) {
        return Ok(Side::Same);
    }
    let spare = &mut spare[..records.len()];
    sort_to(records, spare, Side::Spare, crew, progress).map(|()| Side::Spare)
}

/// Which of two slices holds the result.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Same,
    Spare,
}

impl Side {
    fn other(self) -> Self {
        if self == Self::Same { Self::Spare } else { Self::Same }
    }
}

fn sort_to<R: Record>(
    records: &mut [R],
    spare: &mut [R],
    side: Side,
    crew: &Crew,
    progress: &dyn Progress,
) -> Result<()> {
    if size_of_val(records) <= CACHED_BYTES {
        sort_cached(records, spare, side);
        return Ok(());
    }
    progress.advance(0)?;
    let share = records.len().div_ceil(crew.threads()).max(SHARE);
    let spreads = crew.map(records.chunks(share), |part| Spread::of(part, records[0].key()));
    let Spread { least, most, varying } =
        spreads.into_iter().reduce(Spread::join).expect("records");

    let lowest = varying.trailing_zeros().min(u64::BITS - 1);
    let last_pass = (most - least) >> lowest < 1 << MAX_BITS;
    let bits = (size_of_val(records) / BUCKET_BYTES).ilog2().min(MAX_BITS - 2);
    let shift = if last_pass { lowest } else { (most - least).ilog2() - bits };
    let base = least >> shift;
    let buckets = ((most >> shift) - base) as usize + 1;
    let sizes = part(records.chunks(share), spare, buckets, crew, move |record| {
        ((record.key() >> shift) - base) as usize
    });

    if last_pass {
        if side == Side::Same {
            records.copy_from_slice(spare);
        }
        return Ok(());
    }
    let buckets = cut(spare, sizes.iter().copied()).zip(cut(records, sizes.iter().copied()));
    let sorted =
        crew.map(buckets, |(bucket, spare)| sort_to(bucket, spare, side.other(), crew, progress));
    sorted.into_iter().collect()
}

/// What some keys have in common.
struct Spread {
    least: u64,
    most: u64,
    /// The bits in which they differ.
    varying: u64,
}

impl Spread {
    fn of<R: Record>(records: &[R], sample: u64) -> Self {
        let alone = |key| Self { least: key, most: key, varying: key ^ sample };
        records.iter().map(R::key).map(alone).fold(alone(sample), Self::join)
    }

    #[inline(always)]
    fn join(self, other: Self) -> Self {
        let varying = self.varying | other.varying;
        Self { least: self.least.min(other.least), most: self.most.max(other.most), varying }
    }
}

/// Moves records to their buckets in `to`, keeping their order, and returns the buckets' sizes.
/// Each share gets its own slice of every bucket, so threads have nothing in common.
fn part<'a, R: Record>(
    shares: impl Iterator<Item = &'a [R]> + Clone,
    mut to: &mut [R],
    buckets: usize,
    crew: &Crew,
    bucket_of: impl Fn(&R) -> usize + Copy + Sync,
) -> Vec<usize> {
    let counts = crew.map(shares.clone(), move |share| {
        let mut counts = vec![0u32; buckets];
        share.iter().for_each(|record| counts[bucket_of(record)] += 1);
        counts
    });
    let mut cursors: Vec<_> = counts.iter().map(|_| Vec::with_capacity(buckets)).collect();
    let mut sizes = vec![0; buckets];
    for (bucket, size) in sizes.iter_mut().enumerate() {
        for (cursors, counts) in cursors.iter_mut().zip(&counts) {
            let count = counts[bucket] as usize;
            cursors.push(to.split_off_mut(..count).expect("counted").iter_mut());
            *size += count;
        }
    }
    crew.map(shares.zip(cursors), move |(share, mut cursors)| {
        for record in share {
            *cursors[bucket_of(record)].next().expect("counted") = *record;
        }
    });
    sizes
}

fn cut<R>(
    mut records: &mut [R],
    sizes: impl Iterator<Item = usize>,
) -> impl Iterator<Item = &mut [R]> {
    sizes.map(move |size| records.split_off_mut(..size).expect("counted"))
}

fn sort_cached<R: Record>(records: &mut [R], spare: &mut [R], side: Side) {
    // Copying in order brings the spare into the cache far sooner than scattering would. It also
    // lets the passes start on whichever side makes them end on the right one.
    spare.copy_from_slice(records);
    let (result, other) = if side == Side::Same { (records, spare) } else { (spare, records) };
    if result.len() <= HANDFUL {
        return result.sort_by_key(R::key);
    }
    let sample = result[0].key();
    let varying = result.iter().fold(0, |bits, record| bits | (record.key() ^ sample));
    // A pass costs a step for each record, and about half of one for each bucket.
    let cost = |&bits: &u32| digits(varying, bits).count() * (2 * result.len() + (1 << bits));
    let bits = (1..=MAX_BITS).min_by_key(cost).expect("widths");

    let even = digits(varying, bits).count().is_multiple_of(2);
    let (mut from, mut to) = if even { (result, other) } else { (other, result) };
    let mut next = [0u32; 1 << MAX_BITS];
    for shift in digits(varying, bits) {
        count_and_move(from, to, &mut next[..1 << bits], shift);
        mem::swap(&mut from, &mut to);
    }
}

/// Where digits of `bits` bits start, lowest first, so that they cover the `varying` bits.
fn digits(mut varying: u64, bits: u32) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let shift = (varying != 0).then(|| varying.trailing_zeros())?;
        varying &= u64::MAX << bits << shift;
        Some(shift)
    })
}

/// One counting pass, on a digit that has as many values as `next`.
fn count_and_move<R: Record>(from: &[R], to: &mut [R], next: &mut [u32], shift: u32) {
    let mask = next.len().checked_sub(1).expect("a digit has values");
    let digit = |record: &R| (record.key() >> shift) as usize & mask;
    next.fill(0);
    from.iter().for_each(|record| next[digit(record)] += 1);
    next.iter_mut().fold(0, |start, slot| start + mem::replace(slot, start));
    for record in from {
        let slot = &mut next[digit(record)];
        to[*slot as usize] = *record;
        *slot += 1;
    }
}
