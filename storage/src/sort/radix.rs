//! A stable radix sort in memory.
//!
//! All threads first partition the records by their keys' leading bits, into buckets that fit the
//! cache. Each bucket is then sorted there, lowest digit first, over only the bits that vary in it.
//! If the keys span few values, the partition alone sorts them.

use std::mem;

use serde::{Deserialize, Serialize};

use super::Record;
use crate::io::{Progress, Result, WorkerPool};

/// The bits in the widest digit, which bounds the number of buckets.
const MAX_BITS: u32 = 12;
/// Partitioning aims for buckets of `BUCKET_BYTES`. One larger than `CACHED_BYTES` is partitioned
/// again.
const BUCKET_BYTES: usize = 64 << 10;
const CACHED_BYTES: usize = 1 << 20;
/// The bytes that are sorted at a time while the caller consumes the previous round.
pub(super) const ROUND_BYTES: usize = 4 << 20;
/// The fewest records that are worth another thread.
const MIN_THREAD_RECORDS: usize = 1 << 15;
/// Up to this many records are sorted by comparison, which is cheaper than counting digits.
const MAX_COMPARISON_SORT: usize = 24;

/// Sorts `records`, of which there are under 2³², and returns which of the two slices holds the
/// result.
pub(super) fn sort<R: Record>(
    records: &mut [R],
    spare: &mut [R],
    pool: &WorkerPool,
    progress: &dyn Progress,
) -> Result<Side> {
    progress.advance(0)?;
    if records.is_sorted_by_key(R::key) {
        return Ok(Side::Same);
    }
    let spare = &mut spare[..records.len()];
    sort_to(records, spare, Side::Spare, pool, progress).map(|()| Side::Spare)
}

/// Passes `records` to `sink` in order. The sink consumes some buckets while the next are sorted.
pub(super) fn stream<R: Record>(
    records: &mut [R],
    spare: &mut [R],
    pool: &WorkerPool,
    progress: &dyn Progress,
    sink: &mut dyn FnMut(&[R]) -> Result<()>,
) -> Result<()> {
    if size_of_val(records) <= ROUND_BYTES || records.is_sorted_by_key(R::key) {
        let side = sort(records, spare, pool, progress)?;
        return sink(if side == Side::Same { records } else { spare });
    }
    progress.advance(0)?;
    let buckets = Buckets::over(records, pool);
    let sizes = buckets.partition(records, spare, pool);
    if buckets.one_key_each {
        return sink(spare);
    }
    let step = (sizes.len() * ROUND_BYTES / size_of_val(records)).max(pool.threads());
    let lengths = sizes.chunks(step).map(|sizes| sizes.iter().sum());
    let mut sorted: &[R] = &[];
    for (sizes, round) in sizes.chunks(step).zip(cut(spare, lengths)) {
        let next = || sort_each(round, records, sizes.iter().copied(), Side::Same, pool, progress);
        let (taken, prepared) = pool.beside(|| sink(sorted), next);
        taken.and(prepared).and_then(|()| progress.advance(0))?;
        sorted = round;
    }
    sink(sorted)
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
    pool: &WorkerPool,
    progress: &dyn Progress,
) -> Result<()> {
    if size_of_val(records) <= CACHED_BYTES {
        sort_cached(records, spare, side);
        return Ok(());
    }
    progress.advance(0)?;
    let buckets = Buckets::over(records, pool);
    let sizes = buckets.partition(records, spare, pool);
    if !buckets.one_key_each {
        return sort_each(spare, records, sizes.into_iter(), side.other(), pool, progress);
    }
    if side == Side::Same {
        records.copy_from_slice(spare);
    }
    Ok(())
}

/// Cuts `records` into stretches of these `sizes`, and sorts each one, leaving the results on
/// `side`.
pub(super) fn sort_each<R: Record>(
    records: &mut [R],
    spare: &mut [R],
    sizes: impl Iterator<Item = usize> + Clone,
    side: Side,
    pool: &WorkerPool,
    progress: &dyn Progress,
) -> Result<()> {
    let stretches = cut(records, sizes.clone()).zip(cut(spare, sizes));
    pool.map(stretches, |(records, spare)| sort_to(records, spare, side, pool, progress))
        .into_iter()
        .collect()
}

/// A partition of the keys by their leading bits. The first and the last bucket also take all keys
/// beyond them.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Buckets {
    shift: u32,
    least: u64,
    most: u64,
    /// Whether each bucket has a single key, among the records that the buckets were chosen for.
    one_key_each: bool,
}

impl Buckets {
    /// Chooses buckets that cut `records`, which are too many for the cache, into pieces that fit
    /// it.
    pub fn over<R: Record>(records: &[R], pool: &WorkerPool) -> Self {
        let spreads = pool.map(shares(records, pool), |part| KeySpread::of(part, records[0].key()));
        let KeySpread { least, most, varying } =
            spreads.into_iter().reduce(KeySpread::join).expect("records");
        let lowest = varying.trailing_zeros().min(u64::BITS - 1);
        let one_key_each = (most - least) >> lowest < 1 << MAX_BITS;
        let bits = (size_of_val(records) / BUCKET_BYTES).ilog2().min(MAX_BITS - 2);
        let shift = if one_key_each { lowest } else { (most - least).ilog2() - bits };
        Self { shift, least: least >> shift, most: most >> shift, one_key_each }
    }

    pub fn count(self) -> usize {
        (self.most - self.least) as usize + 1
    }

    #[inline(always)]
    pub fn of(self, key: u64) -> usize {
        (key >> self.shift).saturating_sub(self.least).min(self.most - self.least) as usize
    }

    /// Moves records to their buckets in `to`, keeping their order, and returns the buckets' sizes.
    pub fn partition<R: Record>(
        self,
        records: &[R],
        to: &mut [R],
        pool: &WorkerPool,
    ) -> Vec<usize> {
        partition(shares(records, pool), to, self.count(), pool, move |record| {
            self.of(record.key())
        })
    }
}

fn shares<'a, R>(records: &'a [R], pool: &WorkerPool) -> std::slice::Chunks<'a, R> {
    records.chunks(records.len().div_ceil(pool.threads()).max(MIN_THREAD_RECORDS))
}

/// The range of a set of keys.
struct KeySpread {
    least: u64,
    most: u64,
    /// The bits in which the keys differ.
    varying: u64,
}

impl KeySpread {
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

/// Scatters each thread's share of the records into buckets, and returns the buckets' sizes. Each
/// share gets its own slice of every bucket, so the threads need no synchronisation.
fn partition<'a, R: Record>(
    shares: impl Iterator<Item = &'a [R]> + Clone,
    mut to: &mut [R],
    buckets: usize,
    pool: &WorkerPool,
    bucket_of: impl Fn(&R) -> usize + Copy + Sync,
) -> Vec<usize> {
    let counts = pool.map(shares.clone(), move |share| {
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
    pool.map(shares.zip(cursors), move |(share, mut cursors)| {
        for record in share {
            *cursors[bucket_of(record)].next().expect("counted") = *record;
        }
    });
    sizes
}

pub(super) fn cut<R>(
    mut records: &mut [R],
    sizes: impl Iterator<Item = usize>,
) -> impl Iterator<Item = &mut [R]> {
    sizes.map(move |size| records.split_off_mut(..size).expect("counted"))
}

fn sort_cached<R: Record>(records: &mut [R], spare: &mut [R], side: Side) {
    // A sequential copy brings `spare` into the cache far sooner than scattering would. It also
    // lets the passes start on whichever side makes them end on the right one.
    spare.copy_from_slice(records);
    let (result, other) = if side == Side::Same { (records, spare) } else { (spare, records) };
    if result.len() <= MAX_COMPARISON_SORT {
        return result.sort_by_key(R::key);
    }
    let sample = result[0].key();
    let varying = result.iter().fold(0, |bits, record| bits | (record.key() ^ sample));
    // A pass costs a step for each record, and about half of one for each bucket.
    let cost = |&bits: &u32| digits(varying, bits).count() * (2 * result.len() + (1 << bits));
    let bits = (1..=MAX_BITS).min_by_key(cost).expect("widths");

    let even = digits(varying, bits).count().is_multiple_of(2);
    let (mut from, mut to) = if even { (result, other) } else { (other, result) };
    let mut tables = [[0; 1 << MAX_BITS]; 2];
    let [mut places, mut counts] = tables.each_mut();
    let mut shifts = digits(varying, bits).peekable();
    let mask = (1 << bits) - 1;
    let digit =
        |record: &R, shift: u32| (record.key() >> shift) as usize & mask & ((1 << MAX_BITS) - 1);
    let Some(&first) = shifts.peek() else { return };
    from.iter().for_each(|record| places[digit(record, first)] += 1);
    while let Some(shift) = shifts.next() {
        places[..=mask].iter_mut().fold(0u32, |start, slot| start + mem::replace(slot, start));
        let mut place = |record: &R| {
            let slot = &mut places[digit(record, shift)];
            to[*slot as usize] = *record;
            *slot += 1;
        };
        // Each pass counts the digits for the next, in time that it would spend waiting for its own
        // stores.
        match shifts.peek() {
            Some(&next) => from.iter().for_each(|record| {
                counts[digit(record, next)] += 1;
                place(record);
            }),
            None => from.iter().for_each(place),
        }
        places[..=mask].fill(0);
        mem::swap(&mut places, &mut counts);
        mem::swap(&mut from, &mut to);
    }
}

/// The shifts of the digits of `bits` bits that cover the `varying` bits, lowest first.
fn digits(mut varying: u64, bits: u32) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let shift = (varying != 0).then(|| varying.trailing_zeros())?;
        varying &= u64::MAX << bits << shift;
        Some(shift)
    })
}
