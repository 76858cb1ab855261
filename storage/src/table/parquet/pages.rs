//! Adapts a file for the Parquet library. The library allocates whatever size a page's header
//! claims, so each header is checked against the budget first.

use std::{
    io::{self, BufReader, Read},
    sync::{Arc, Mutex},
};

use parquet::file::reader::{ChunkReader, Length};
use spmill_matrix::Bytes;

use crate::io::{Cursor, Error, File};

#[derive(Clone)]
pub(super) struct Pages {
    pub file: File,
    /// The largest page that the budget holds.
    limit: u64,
    /// The last of our own errors, which would lose its type on its way through the library.
    failure: Arc<Mutex<Option<Error>>>,
}

impl Pages {
    pub fn new(file: File, limit: u64) -> Self {
        Self { file, limit, failure: Arc::default() }
    }

    pub fn failure(&self) -> Option<Error> {
        self.failure.lock().ok()?.take()
    }

    fn fail(&self, error: Error) -> io::Error {
        self.failure.lock().map(|mut failure| *failure = Some(error)).ok();
        io::ErrorKind::Other.into()
    }

    fn admit(&self, page: u64) -> io::Result<()> {
        if page <= self.limit {
            return Ok(());
        }
        Err(self.fail(self.file.invalid(format!(
            "it has a page of {}, and the budget has room for {}; raise \0--memory\0, or save it in \
             smaller pages, as pyarrow and Spark do",
            Bytes(page),
            Bytes(self.limit)
        ))))
    }
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.file.size()
    }
}

impl ChunkReader for Pages {
    type T = BufReader<PageHeaderReader>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::with_capacity(
            256,
            PageHeaderReader(self.file.reader(start), Some(self.clone())),
        ))
    }

    fn get_bytes(&self, start: u64, len: usize) -> parquet::errors::Result<bytes::Bytes> {
        self.admit(len as u64)?;
        let mut page = vec![0; len];
        self.file.read_at(start, &mut page).map_err(|error| self.fail(error))?;
        Ok(page.into())
    }
}

/// A reader that starts at a page's header, and checks the page's size on its first read.
pub(super) struct PageHeaderReader(Cursor, Option<Pages>);

impl Read for PageHeaderReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(into)?;
        // In Thrift's compact form, the page's type and its unpacked size are the first two i32s.
        if let (Some(pages), [0x15, _, 0x15, size @ ..]) = (self.1.take(), &into[..len]) {
            let digits = 1 + size.iter().take(4).take_while(|&&byte| byte >= 0x80).count();
            let digits = size.iter().take(digits).rev();
            pages.admit(digits.fold(0, |size, &byte| size << 7 | u64::from(byte & 0x7f)) / 2)?;
        }
        Ok(len)
    }
}
