//! The Deep Learning Matrix Collection's `.smtx`: `rows, columns, entries`, then a line of row
//! offsets, then a line of columns. It has no values. The two long lines are streamed side by side,
//! so neither is held in memory.

use std::io::{BufRead, BufReader};

use spmill_matrix::MAX_AXIS;

use crate::{
    checkpoint::IoContext,
    entries::{BATCH, CsrArrays, CsrScan, EntrySource, EntryStream, ScanRequest, SourceMeta},
    io::{Cursor, Error, File, Result, Unit},
    text::quote,
};

/// The length at which a field is cut off. No valid number is this long.
const LONGEST_FIELD: usize = 24;

pub(crate) struct Smtx {
    file: File,
    shape: [u64; 2],
    nnz: u64,
}

impl Smtx {
    pub fn open(file: &File) -> Result<Self> {
        let mut header = NumberLine::new(file, 1, 3)?;
        let [rows, columns, nnz] = [header.next()?, header.next()?, header.next()?];
        if rows.max(columns) > MAX_AXIS {
            return Err(header
                .broken(format!("{rows} x {columns} is past the limit of {MAX_AXIS} an axis")));
        }
        if rows.saturating_add(nnz) > file.size() {
            return Err(header.broken(format!(
                "{rows} rows and {nnz} entries cannot fit in {} bytes",
                file.size()
            )));
        }
        Ok(Self { file: file.clone(), shape: [rows, columns], nnz })
    }
}

impl EntrySource for Smtx {
    fn meta(&self) -> SourceMeta {
        let Self { shape, nnz, .. } = *self;
        SourceMeta::matrix(shape, nnz)
    }

    fn read<'a>(
        &'a self,
        wanted: ScanRequest,
        io: IoContext<'a>,
    ) -> Result<Box<dyn EntryStream + 'a>> {
        let Self { file, shape: [rows, width], nnz } = self;
        io.progress.begin("reading the matrix", *nnz, Unit::Entries);
        let mut lines = Lines {
            offsets: NumberLine::new(file, 2, rows + 1)?,
            columns: NumberLine::new(file, 3, *nnz)?,
            width: *width,
        };
        let done = wanted.from.at;
        for first in (0..done).step_by(BATCH) {
            let len = (done - first).min(BATCH as u64);
            (0..len).try_for_each(|_| lines.columns.next().map(drop))?;
            io.progress.advance(0)?;
        }
        io.progress.advance(done)?;
        Ok(Box::new(CsrScan::new(lines, [*rows, *nnz], done, io.progress)))
    }
}

struct Lines<'a> {
    offsets: NumberLine<'a>,
    columns: NumberLine<'a>,
    width: u64,
}

impl CsrArrays for Lines<'_> {
    fn offsets(&mut self, into: &mut [u64]) -> Result<()> {
        into.iter_mut().try_for_each(|offset| self.offsets.next().map(|value| *offset = value))
    }

    fn entries(&mut self, columns: &mut [u32], _: &mut [f64]) -> Result<()> {
        for column in columns {
            match self.columns.next()? {
                value if value < self.width => *column = value as u32,
                value => {
                    return Err(self
                        .columns
                        .broken(format!("{value} is past the {} columns", self.width)));
                }
            }
        }
        Ok(())
    }

    fn broken(&self, problem: String) -> Error {
        self.offsets.broken(problem)
    }
}

/// A line that must hold exactly `count` numbers.
struct NumberLine<'a> {
    file: &'a File,
    text: BufReader<Cursor>,
    number: usize,
    count: u64,
    taken: u64,
    field: Vec<u8>,
}

impl<'a> NumberLine<'a> {
    fn new(file: &'a File, number: usize, count: u64) -> Result<Self> {
        let mut text = BufReader::with_capacity(64 << 10, file.reader(0));
        for _ in 1..number {
            text.skip_until(b'\n').map_err(Error::io("read", file.path()))?;
        }
        let mut line = Self { file, text, number, count, taken: 0, field: Vec::new() };
        line.check_end()?;
        Ok(line)
    }

    fn next(&mut self) -> Result<u64> {
        self.read_field()?;
        self.taken += 1;
        let value = str::from_utf8(&self.field).ok().and_then(|field| field.parse().ok());
        let value = value.ok_or_else(|| match self.field.is_empty() {
            true => self.broken(format!("the line ends, but should have {} numbers", self.count)),
            false => self.broken(format!("{} is not a whole number from 0", quote(&self.field))),
        })?;
        self.check_end().map(|()| value)
    }

    fn check_end(&mut self) -> Result<()> {
        if self.taken == self.count {
            self.read_field()?;
            if !self.field.is_empty() {
                return Err(self
                    .broken(format!("the line goes on, but should have {} numbers", self.count)));
            }
        }
        Ok(())
    }

    /// Reads the next field, which is empty at the line's end. The last line ends only with the
    /// file.
    fn read_field(&mut self) -> Result<()> {
        self.field.clear();
        while self.field.len() < LONGEST_FIELD {
            match self.text.fill_buf().map_err(Error::io("read", self.file.path()))?.first() {
                None => break,
                Some(b'\n') if self.number < 3 => break,
                Some(&byte) if byte != b',' && !byte.is_ascii_whitespace() => self.field.push(byte),
                Some(_) if self.field.is_empty() => {}
                Some(_) => break,
            }
            self.text.consume(1);
        }
        Ok(())
    }

    fn broken(&self, problem: String) -> Error {
        let Self { number, taken, .. } = self;
        self.file.invalid(format!(
            "line {number}, number {taken}: {problem}. An .smtx file has `rows, columns, entries`, a line of \
             offsets and a line of columns; if this one was cut off, copy it again"
        ))
    }
}
