//! A stable distribution sort, for messages of any length whose keys are bucket numbers.
//!
//! Each *queue* fills a page in memory, and full pages are chained through a scratch file. With a queue
//! for every bucket, a message is written once and read once, however many messages there are. If the
//! memory has too few pages for that, a queue takes several buckets, and is distributed again when its
//! turn comes. A [`Sorter`](super::Sorter) would take a pass for every fan-in's worth of *runs*, which
//! for long messages is far more.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use spmill_matrix::Bytes;

use crate::{
    checkpoint::IoContext,
    io::{Buffer, File, Result, SECTOR},
};

/// A larger page is no faster.
const MOST_PAGE: u64 = 256 << 10;

/// Pages are whole sectors, so that they can bypass the page cache.
const PAGE_GRAIN: u64 = SECTOR as u64;

const WORD: usize = size_of::<u64>();

/// Sends messages to buckets, in a fixed amount of memory. Each bucket's keep their order.
pub struct Distributor<'a> {
    io: IoContext<'a>,
    buckets: Range<u32>,
    buckets_per_queue: u32,
    queues: Vec<Queue>,
    /// A page for each queue. Its first word is the file offset of the queue's next page.
    pages: Buffer,
    page_words: usize,
    file: File,
    /// The offset of the first page that no queue has reserved.
    end: u64,
}

/// A stream of messages. Each follows a word that has its bucket and its length.
#[derive(Clone, Copy, Debug)]
struct Queue {
    /// The offsets of its first page, and of the one that it is filling.
    first: u64,
    last: u64,
    /// The words in use in that page, and the words that the queue has in all.
    used: usize,
    words: u64,
}

impl<'a> Distributor<'a> {
    /// The least memory for one queue. Smaller writes and reads are inefficient.
    pub const LEAST_PAGE: Bytes = Bytes::kib(32);

    /// Creates so many buckets, within `io.memory`. Beside that, reading them takes a page and the
    /// longest message.
    pub fn new(buckets: u32, io: IoContext<'a>) -> Result<Self> {
        Self::over(0..buckets.max(1), io)
    }

    fn over(buckets: Range<u32>, io: IoContext<'a>) -> Result<Self> {
        let most_queues = (io.memory.0 / Self::LEAST_PAGE.0).max(2);
        let buckets_per_queue = (buckets.len() as u64).div_ceil(most_queues) as u32;
        let count = (buckets.len() as u64).div_ceil(buckets_per_queue.into());
        let page = (io.memory.0 / count / PAGE_GRAIN * PAGE_GRAIN).clamp(PAGE_GRAIN, MOST_PAGE);
        let queue = |index| Queue { first: index * page, last: index * page, used: 1, words: 0 };
        Ok(Self {
            io,
            buckets,
            buckets_per_queue,
            queues: (0..count).map(queue).collect(),
            pages: Buffer::new((count * page) as usize)?,
            page_words: page as usize / WORD,
            file: io.scratch_file()?,
            end: count * page,
        })
    }

    /// Adds a message, of fewer than 2³² words, to a bucket.
    #[inline]
    pub fn push(&mut self, bucket: u32, message: &[u64]) -> Result<()> {
        let index = ((bucket - self.buckets.start) / self.buckets_per_queue) as usize;
        self.append(index, &[u64::from(bucket) << 32 | message.len() as u64])?;
        self.append(index, message)
    }

    #[inline(always)]
    fn append(&mut self, index: usize, mut words: &[u64]) -> Result<()> {
        self.queues[index].words += words.len() as u64;
        loop {
            let (used, start) = (&mut self.queues[index].used, index * self.page_words);
            let page: &mut [u64] = &mut cast_slice_mut(&mut self.pages)[start..][..self.page_words];
            if let Some(room) = page.get_mut(*used..*used + words.len()) {
                room.copy_from_slice(words);
                *used += words.len();
                return Ok(());
            }
            let fitting;
            (fitting, words) = words.split_at(page.len() - *used);
            page[*used..].copy_from_slice(fitting);
            *used = page.len();
            self.flush(index)?;
        }
    }

    /// Writes a queue's page, and reserves the place of its next.
    #[cold]
    fn flush(&mut self, index: usize) -> Result<()> {
        let (queue, start) = (&mut self.queues[index], index * self.page_words);
        let page: &mut [u64] = &mut cast_slice_mut(&mut self.pages)[start..][..queue.used];
        page[0] = self.end;
        self.file.write_at(queue.last, cast_slice(page))?;
        (queue.last, queue.used) = (self.end, 1);
        self.end += (self.page_words * WORD) as u64;
        self.io.progress.advance(0)
    }

    /// Visits every bucket in order, even an empty one. The pages are freed first, and only so much
    /// `memory` is then used to distribute a queue again.
    pub fn drain<E: From<crate::io::Error>>(
        mut self,
        memory: Bytes,
        visit: &mut dyn FnMut(u32, &mut Messages<'_>) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        for index in 0..self.queues.len() {
            if self.queues[index].used > 1 {
                self.flush(index)?;
            }
        }
        let Self { io, buckets, buckets_per_queue, queues, pages, page_words, file, .. } = self;
        drop(pages);

        let firsts = buckets.clone().step_by(buckets_per_queue as usize);
        for (first, Queue { first: next_page, words: unread, .. }) in firsts.zip(queues) {
            let (buffer, held) = (Vec::new(), 0..0);
            let mut messages =
                Messages { io, file: &file, page_words, next_page, unread, buffer, held };
            let own = first..buckets.end.min(first.saturating_add(buckets_per_queue));
            if own.len() == 1 {
                visit(first, &mut messages)?;
                continue;
            }
            let mut finer = Self::over(own, IoContext { memory, ..io })?;
            while let Some((bucket, message)) = messages.next_with_bucket()? {
                finer.push(bucket, message)?;
            }
            drop(messages);
            finer.drain(memory, visit)?;
        }
        Ok(())
    }
}

/// The messages of one bucket.
pub struct Messages<'a> {
    io: IoContext<'a>,
    file: &'a File,
    page_words: usize,
    next_page: u64,
    /// The words that are still in the file.
    unread: u64,
    buffer: Vec<u64>,
    held: Range<usize>,
}

impl Messages<'_> {
    /// Whether none is left.
    pub fn is_empty(&self) -> bool {
        self.unread == 0 && self.held.is_empty()
    }

    /// Takes the next message.
    #[inline]
    pub fn take(&mut self) -> Result<Option<&[u64]>> {
        Ok(self.next_with_bucket()?.map(|(_, message)| message))
    }

    #[inline]
    fn next_with_bucket(&mut self) -> Result<Option<(u32, &[u64])>> {
        if self.is_empty() {
            return Ok(None);
        }
        let header = self.words(1)?[0];
        Ok(Some(((header >> 32) as u32, self.words(header as u32 as usize)?)))
    }

    #[inline(always)]
    fn words(&mut self, count: usize) -> Result<&[u64]> {
        while self.held.len() < count {
            self.read_page(count)?;
        }
        self.held.start += count;
        Ok(&self.buffer[self.held.start - count..self.held.start])
    }

    /// Appends the next page to the words that are held, which are fewer than those `wanted`.
    #[cold]
    fn read_page(&mut self, wanted: usize) -> Result<()> {
        if self.unread == 0 {
            return Err(self.file.invalid("a scratch file was damaged; run the job again"));
        }
        let (kept, len) = (self.held.len(), self.unread.min(self.page_words as u64 - 1) as usize);
        self.buffer.copy_within(self.held.clone(), 0);
        if self.buffer.len() < kept + 1 + len {
            self.buffer.reserve_exact((wanted + 1 + len).saturating_sub(self.buffer.len()));
            self.buffer.resize(kept + 1 + len, 0);
        }
        self.file.read_at(self.next_page, cast_slice_mut(&mut self.buffer[kept..][..1 + len]))?;
        // The kept words move up, over the link, to meet the page's own.
        self.next_page = self.buffer[kept];
        self.buffer.copy_within(..kept, 1);
        self.held = 1..kept + 1 + len;
        self.unread -= len as u64;
        self.io.progress.advance(0)
    }
}
