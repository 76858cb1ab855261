//! Parses the rest of a text on all threads, while the next block is read and decompressed.

use std::mem;

use super::{
    dialect::Separator,
    rows::{Text, TextBlock, cut, ending, split_row},
};
use crate::{
    checkpoint::IoContext,
    entries::Position,
    io::{Result, WorkerPool},
};

/// The fewest bytes of text that are worth a thread. `MOST_SHARE` is the most that stay in its
/// cache.
const LEAST_SHARE: usize = 64 << 10;
const MOST_SHARE: usize = 1 << 20;

/// The number of lines before a bad row, and what is wrong with the row.
pub(crate) type RowError = (u64, String);

/// The output of one thread for some rows.
pub(crate) trait Batch: Default + Send {
    /// The most bytes of memory that the batch takes for each byte of text.
    const EXPANSION: usize;

    fn clear(&mut self);
}

/// Parses pieces of one text, in any order.
pub(crate) trait TextParser: Sync {
    type Batch: Batch;

    /// Adds the rows of `text` to `batch`, and returns the number of lines.
    fn parse(&self, text: &[u8], batch: &mut Self::Batch) -> std::result::Result<u64, RowError>;
}

/// Parses each row of `text`, and returns the number of lines. `quick` is tried first on the
/// remaining text. It may consume a plain row, and then returns the row's length without the line
/// break. Every other row, and so every error, is left to `careful`.
#[inline(always)]
pub(crate) fn each_row<'t, B>(
    mut text: &'t [u8],
    separators: &[Separator],
    batch: &mut B,
    quick: impl Fn(&[u8], &mut B) -> Option<usize>,
    mut careful: impl FnMut(&'t [u8], &mut B) -> std::result::Result<(), String>,
) -> std::result::Result<u64, RowError> {
    let mut lines = 0;
    while !text.is_empty() {
        if let Some(len) = quick(text, batch) {
            text = &text[len + ending(&text[len..])..];
            lines += 1;
        } else {
            let row = split_row(&mut text, separators);
            let spanned = row.and_then(|(row, spanned)| careful(row, batch).map(|()| spanned));
            lines += spanned.map_err(|problem| (lines, problem))?;
        }
    }
    Ok(lines)
}

/// A parallel parser that returns the batches of a text in order.
pub(crate) struct ParallelParser<'a, P: TextParser> {
    text: Text<'a>,
    parser: P,
    pool: WorkerPool,
    /// The size of a block in bytes. The next block is read into `spare` while one is parsed.
    size: usize,
    spare: TextBlock,
    /// Each thread's batch from the last block, of which `handed` have been returned.
    batches: Vec<P::Batch>,
    handed: usize,
    /// The position at which the first batch starts, followed by the end of each batch.
    places: Vec<Position>,
}

impl<'a, P: TextParser> ParallelParser<'a, P> {
    /// Begins at the first unread row of `text`, within `io.memory`.
    pub fn new(mut text: Text<'a>, parser: P, io: IoContext<'_>) -> Result<Self> {
        // A quarter of the memory is left for the threads' stacks and fields.
        let size = io.memory.0 as usize / 4 * 3 / (2 + P::Batch::EXPANSION);
        let share = LEAST_SHARE.max(16 * text.peek()?.map_or(0, <[u8]>::len));
        let pool = WorkerPool::new(io.threads.min(size / share));
        let size = size.min(pool.threads() * MOST_SHARE.max(share));
        let batches: Vec<_> = (0..pool.threads()).map(|_| P::Batch::default()).collect();
        let (spare, handed) = (TextBlock::default(), batches.len());
        let places = vec![text.position(); handed + 1];
        Ok(Self { text, parser, pool, size, spare, batches, handed, places })
    }

    /// Moves on to the next batch, which may be empty, and returns whether there is one.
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

    /// The position after the last batch.
    pub fn position(&self) -> Position {
        self.places[self.handed]
    }

    fn parse_block(&mut self) -> Result<()> {
        let Self { text, parser, pool, size, spare, batches, handed, places } = self;
        *places = vec![text.position()];
        let block = mem::take(&mut text.block);
        let separators = text.separators.clone();
        let parse = || {
            let mut rows = block.rows();
            let shares = (1..=batches.len()).rev().map(|left| {
                let end =
                    (left > 1).then(|| cut(rows, rows.len() / left, &separators).unwrap_or(0));
                rows.split_off(..end.unwrap_or(rows.len())).expect("a cut is inside the block")
            });
            pool.map(shares.zip(&mut *batches), |(share, place)| {
                // The batches are adjacent in memory, so each thread moves its own to its stack to
                // avoid false sharing.
                let mut batch = mem::take(place);
                batch.clear();
                let lines = parser.parse(share, &mut batch);
                *place = batch;
                lines.map(|lines| (share.len() as u64, lines))
            })
        };
        let (next, counts) = pool.beside(|| text.read(mem::take(spare), *size), parse);
        // An error in reading is reported first, because damaged compression also produces bad
        // rows.
        (text.block, *spare, *handed) = (next?, block, 0);
        for count in counts {
            let (len, lines) = count.map_err(|(before, problem)| text.invalid(before, &problem))?;
            text.lines += lines;
            places.push(Position {
                lines: text.lines,
                ..Position::at(places[places.len() - 1].at + len)
            });
        }
        Ok(())
    }
}
