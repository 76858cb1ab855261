//! A stream that another thread reads ahead of its consumer.

use std::{
    io::{self, Read},
    mem,
    ops::Range,
};

use super::{TRANSIT, WorkerPool, worker_pool::Started};

type Source = Box<dyn Read + Send>;

/// Reads the next piece of a stream while the last one is consumed. That hides the wait for a direct
/// read, for which the system reads nothing ahead, and the work of inflating.
pub(crate) struct ReadAhead {
    piece: Vec<u8>,
    /// The part of `piece` that is still to be consumed.
    unread: Range<usize>,
    /// There is none after the end of the stream, or after an error.
    next: Option<Started<Filled>>,
    pool: WorkerPool,
}

/// A buffer, the bytes that were read into it, and the rest of the stream.
struct Filled {
    piece: Vec<u8>,
    len: io::Result<usize>,
    source: Source,
}

impl ReadAhead {
    /// The memory that it takes.
    pub const FOOTPRINT: u64 = 2 * TRANSIT as u64;

    pub fn new(source: Source) -> Self {
        let pool = WorkerPool::new(2);
        let next = Some(pool.start(|| fill(source, vec![0; TRANSIT])));
        Self { piece: vec![0; TRANSIT], unread: 0..0, next, pool }
    }
}

impl Read for ReadAhead {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty()
            && let Some(next) = self.next.take()
        {
            let Filled { piece, len, source } = next.wait();
            self.unread = 0..len?;
            let consumed = mem::replace(&mut self.piece, piece);
            if self.unread.end == TRANSIT {
                self.next = Some(self.pool.start(|| fill(source, consumed)));
            }
        }
        let len = (&self.piece[self.unread.clone()]).read(into)?;
        self.unread.start += len;
        Ok(len)
    }
}

/// Reads until `piece` is full or the stream ends.
fn fill(mut source: Source, mut piece: Vec<u8>) -> Filled {
    let mut filled = 0;
    let len = loop {
        match source.read(&mut piece[filled..]) {
            Ok(len) if len == 0 || filled + len == piece.len() => break Ok(filled + len),
            Ok(len) => filled += len,
            Err(error) => break Err(error),
        }
    };
    Filled { piece, len, source }
}

#[cfg(test)]
mod tests {
    use spmill_matrix::mix;

    use super::*;

    #[test]
    fn it_gives_a_streams_bytes_and_then_its_end_or_its_error() {
        for len in [0, 1, TRANSIT, 2 * TRANSIT + 5] {
            let bytes: Vec<u8> = (0..len as u64).map(|at| mix(at) as u8).collect();
            let (head, tail) = bytes.split_at(len / 3);
            let source = || io::Cursor::new(head.to_vec()).chain(io::Cursor::new(tail.to_vec()));

            let mut read = Vec::new();
            ReadAhead::new(Box::new(source())).read_to_end(&mut read).unwrap();
            assert!(read == bytes, "{len} bytes");

            let error = ReadAhead::new(Box::new(source().chain(Broken))).read_to_end(&mut read);
            assert_eq!(error.unwrap_err().to_string(), "broken");
        }
    }

    struct Broken;

    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("broken"))
        }
    }
}
