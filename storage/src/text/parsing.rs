//! Parses the rest of a text on all threads, while the next block is read and unpacked.

use std::mem;

use super::{
    dialect::Separator,
    rows::{Block, Text, cut, split_row},
};
use crate::{IoContext, Result, entries::Place, worker_pool::WorkerPool};

/// The least text that is worth a thread, and the most that stays in its cache.
const LEAST_SHARE: usize = 64 << 10;
const MOST_SHARE: usize = 1 << 20;

/// What is wrong with a row, and the number of lines before it.
pub(crate) type Fault = (u64, String);

/// What a thread makes of some rows.
pub(crate) trait Batch: Default + Send {
    /// The most memory that it takes for a byte of text.
    const EXPANSION: usize;

    fn clear(&mut self);
}

/// Reads any rows of one text, in any order.
pub(crate) trait Parser: Sync {
    type Batch: Batch;

    /// Adds the rows of `text` to `batch`, and returns the number of lines.
    fn parse(&self, text: &[u8], batch: &mut Self::Batch) -> std::result::Result<u64, Fault>;
}

/// Takes each row of `text` one of two ways. `quick` is shown all the rest, and may take a plain
/// row and say where it ends, before its line break. Every other row, and so every error, is left
/// to `careful`.
#[inline(always)]
pub(crate) fn each_row<'t, B>(
    mut text: &'t [u8],
    separators: &[Separator],
    batch: &mut B,
    quick: impl Fn(&[u8], &mut B) -> Option<usize>,
    mut careful: impl FnMut(&'t [u8], &mut B) -> std::result::Result<(), String>,
) -> std::result::Result<u64, Fault> {
    let mut lines = 0;
    while !text.is_empty() {
        if let Some(len) = quick(text, batch) {
            text = &text[len + if text[len..].starts_with(b"\r\n") { 2 } else { 1 }..];
            lines += 1;
        } else {
            let row = split_row(&mut text, separators);
            let spanned = row.and_then(|(row, spanned)| careful(row, batch).map(|()| spanned));
            lines += spanned.map_err(|problem| (lines, problem))?;
        }
    }
    Ok(lines)
}

/// The batches of a text, in order.
pub(crate) struct Parsing<'a, P: Parser> {
    text: Text<'a>,
    parser: P,
    pool: WorkerPool,
    /// The bytes of a block, and the one that is not being parsed.
    size: usize,
    spare: Block,
    /// What the threads made of the last block, and how many of those are handed out.
    batches: Vec<P::Batch>,
    handed: usize,
    /// Where the first of them starts, and where each ends.
    places: Vec<Place>,
}

impl<'a, P: Parser> Parsing<'a, P> {
    /// Takes up `text` at its first unread row, in `io.memory`.
    pub fn new(mut text: Text<'a>, parser: P, io: IoContext<'_>) -> Result<Self> {
        // A quarter of the memory is left for the threads' stacks and fields.
        let size = io.memory.0 as usize / 4 * 3 / (2 + P::Batch::EXPANSION);
        let share = LEAST_SHARE.max(16 * text.peek()?.map_or(0, <[u8]>::len));
        let pool = WorkerPool::new(io.threads.min(size / share));
        let size = size.min(pool.threads() * MOST_SHARE.max(share));
        let batches: Vec<_> = (0..pool.threads()).map(|_| P::Batch::default()).collect();
        let (spare, handed) = (Block::default(), batches.len());
        let places = vec![text.place(); handed + 1];
        Ok(Self { text, parser, pool, size, spare, batches, handed, places })
    }

    /// Moves on to the next batch, which may be empty. Says whether there is one.
    pub fn advance(&mut self) -> Result<bool> {
        if self.handed == self.batches.len() {
            if self.text.block.rows().is_empty() {
                return Ok(false);
            }
            self.parse_block()?;
        }
        self.handed += 1;
        Ok(true)
    }

    pub fn batch(&mut self) -> &mut P::Batch {
        &mut self.batches[self.handed - 1]
    }

    /// Where the last batch ends.
    pub fn place(&self) -> Place {
        self.places[self.handed]
    }

    fn parse_block(&mut self) -> Result<()> {
        let Self { text, parser, pool, size, spare, batches, handed, places } = self;
        *places = vec![text.place()];
        let (block, separators) = (mem::take(&mut text.block), text.separators.clone());
        let parse = || {
            let mut rows = block.rows();
            let shares = (1..=batches.len()).rev().map(|left| {
                let end =
                    (left > 1).then(|| cut(rows, rows.len() / left, &separators).unwrap_or(0));
                rows.split_off(..end.unwrap_or(rows.len())).expect("a cut is inside the block")
            });
            pool.map(shares.zip(&mut *batches), |(share, place)| {
                // The batches' lengths lie side by side, so each thread works on a copy of its own.
                let mut batch = mem::take(place);
                batch.clear();
                let lines = parser.parse(share, &mut batch);
                *place = batch;
                lines.map(|lines| (share.len() as u64, lines))
            })
        };
        let (next, counts) = pool.beside(|| text.read(mem::take(spare), *size), parse);
        // Damage comes first: it is why a row would make no sense.
        (text.block, *spare, *handed) = (next?, block, 0);
        for count in counts {
            let (len, lines) = count.map_err(|(before, problem)| text.invalid(before, &problem))?;
            text.lines += lines;
            places
                .push(Place { lines: text.lines, ..Place::at(places[places.len() - 1].at + len) });
        }
        Ok(())
    }
}
