//! Matrix Market. The `coordinate` form is a sparse matrix, and the `array` form a dense one.

mod array;
mod header;
mod line;

use spmill_matrix::{Bytes, Dtype, Duplicates};

pub(crate) use self::array::MarketArray;
use self::{
    header::{Field, MarketHeader},
    line::{is_void, value, words_before_comment},
};
use crate::{
    checkpoint::IoContext,
    entries::{Entry, EntrySource, EntryStream, Position, ScanRequest, SourceMeta, Weights},
    io::{File, NoProgress, Result, Unit},
    text::{
        Batch, Compression, ParallelParser, RowError, Text, TextParser, each_row, inner_extension,
        integer, leading_digits, quote,
    },
};

/// A file whose header has been read.
pub(crate) struct Market {
    file: File,
    header: MarketHeader,
    compression: Compression,
}

impl Market {
    /// Whether a file is Matrix Market, by its extension under any compression or by its first
    /// line.
    pub fn claims(file: &File) -> bool {
        let banner = || header::peek_banner(&mut Text::open(file, &[], &NoProgress)?);
        inner_extension(file.path()) == "mtx" || matches!(banner(), Ok(Some(_)))
    }

    pub fn open(file: &File) -> Result<Self> {
        let header = MarketHeader::read(file, &NoProgress)?.0;
        let compression = Compression::of(file)?;
        // Every value takes at least a byte, so an uncompressed file's size bounds the count in its
        // header.
        if compression == Compression::Plain && header.count() > file.size() {
            return Err(file.invalid(format!(
                "the header gives {} entries, which {} bytes cannot hold; it was cut off, so copy \
                 or save it again",
                header.count(),
                file.size()
            )));
        }
        Ok(Self { file: file.clone(), header, compression })
    }

    pub fn is_array(&self) -> bool {
        self.header.entries.is_none()
    }

    fn parse<'a, P: TextParser>(
        &self,
        parser: P,
        from: Position,
        io: IoContext<'a>,
    ) -> Result<ParallelParser<'a, P>> {
        io.progress.begin("reading the matrix", self.file.size(), Unit::Bytes);
        let memory = self.compression.leaves(io.memory, &self.file)?;
        let text = match from.at {
            0 => MarketHeader::read(&self.file, io.progress)?.1,
            _ => Text::open_at(&self.file, from, &[], io.progress)?,
        };
        ParallelParser::new(text, parser, IoContext { memory, ..io })
    }
}

impl EntrySource for Market {
    fn meta(&self) -> SourceMeta {
        let MarketHeader { field, mirror, shape, .. } = self.header;
        let weights = match field {
            Field::Real => Weights::Typed(Dtype::F64),
            Field::Pattern if mirror != Some(-1.0) => Weights::None,
            _ => Weights::Narrowest { likely: Dtype::F32 },
        };
        let lines = self.header.count().min(self.file.size().saturating_mul(64));
        SourceMeta {
            weights,
            repeats: Duplicates::Sum,
            ..SourceMeta::matrix(shape, lines * (1 + u64::from(mirror.is_some())))
        }
    }

    fn read<'a>(
        &'a self,
        wanted: ScanRequest,
        io: IoContext<'a>,
    ) -> Result<Box<dyn EntryStream + 'a>> {
        let parsing =
            self.parse(CoordinateParser(self.header, wanted.weighted), wanted.from, io)?;
        Ok(Box::new(MarketScan { market: self, parsing, lines: wanted.from.count }))
    }

    fn memory_needed(&self) -> Bytes {
        self.compression.memory_needed()
    }
}

struct MarketScan<'a> {
    market: &'a Market,
    parsing: ParallelParser<'a, CoordinateParser>,
    lines: u64,
}

impl EntryStream for MarketScan<'_> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        let batch = self.parsing.advance()?.then(|| self.parsing.batch());
        self.lines += batch.as_ref().map_or(0, |batch| batch.lines);
        self.market.header.check(self.lines, batch.is_none(), &self.market.file)?;
        Ok(batch.map(|batch| &mut batch.entries[..]))
    }

    fn position(&self) -> Position {
        Position { count: self.lines, ..self.parsing.position() }
    }
}

/// A batch of entries with their mirror images, and the number of lines that they came from.
#[derive(Default)]
struct LineBatch {
    entries: Vec<Entry>,
    lines: u64,
}

impl Batch for LineBatch {
    const EXPANSION: usize = 2 * <Vec<Entry>>::EXPANSION;

    fn clear(&mut self) {
        self.entries.clear();
        self.lines = 0;
    }
}

/// Parses lines of `row column [value]`. The flag says whether weights are kept.
struct CoordinateParser(MarketHeader, bool);

impl CoordinateParser {
    #[inline(always)]
    fn push(&self, [row, column]: [u32; 2], weight: f64, listing: &mut LineBatch) {
        let &Self(MarketHeader { mirror, .. }, weighted) = self;
        let entry = Entry { row, column, weight: if weighted { weight } else { 1.0 } };
        listing.lines += 1;
        listing.entries.push(entry);
        if let Some(sign) = mirror.filter(|_| row != column) {
            let weight = if weighted { sign * weight } else { 1.0 };
            listing.entries.push(Entry { weight, ..entry.mirrored() });
        }
    }

    #[inline(always)]
    fn quick(&self, line: &[u8], listing: &mut LineBatch) -> Option<usize> {
        let blanks = |mut at: usize| {
            while let Some(b' ' | b'\t') = line.get(at) {
                at += 1;
            }
            at
        };
        let index = |at: usize, axis: usize| {
            let (index, len) = leading_digits(&line[at..])?;
            let index = Some(index.wrapping_sub(1)).filter(|&index| index < self.0.shape[axis])?;
            Some((index as u32, at + len))
        };
        let (row, at) = index(blanks(0), 0).filter(|_| !self.0.vector)?;
        let (column, mut at) = index(blanks(at), 1)?;
        let mut weight = 1.0;
        if self.0.field != Field::Pattern {
            let start = Some(blanks(at)).filter(|&start| start > at)?;
            let len;
            (weight, len) = fast_float2::parse_partial(&line[start..]).ok()?;
            at = start + len;
        }
        at = blanks(at);
        matches!(line.get(at), Some(b'\n' | b'\r'))
            .then(|| self.push([row, column], weight, listing))?;
        Some(at)
    }

    fn careful(&self, line: &[u8], listing: &mut LineBatch) -> std::result::Result<(), String> {
        if is_void(line) {
            return Ok(());
        }
        let MarketHeader { vector, field, shape, .. } = self.0;
        let axes = if vector { 1 } else { 2 };
        let valued = usize::from(field != Field::Pattern);
        let words: Vec<_> = words_before_comment(line).take(4).collect();
        // Some collections give a pattern's entries a value, which SciPy passes over.
        if !(axes + valued..=axes + 1).contains(&words.len()) {
            return Err(format!(
                "{} is not an entry, which has {} numbers here; correct it or, if it was cut off, \
                 copy the file again",
                quote(line),
                axes + valued
            ));
        }
        let mut place = [0; 2];
        for (axis, name) in ["row", "column"].into_iter().enumerate().take(axes) {
            let index =
                integer(words[axis]).filter(|index| (1..=shape[axis].into()).contains(index));
            place[axis] = index.map(|index| index as u32 - 1).ok_or_else(|| {
                format!(
                    "the {name} {} is not a whole number from 1 to {}",
                    quote(words[axis]),
                    shape[axis]
                )
            })?;
        }
        let weight = words.get(axes).map(|word| value(word)).transpose()?;
        self.push(place, weight.filter(|_| valued == 1).unwrap_or(1.0), listing);
        Ok(())
    }
}

impl TextParser for CoordinateParser {
    type Batch = LineBatch;

    fn parse(&self, text: &[u8], listing: &mut LineBatch) -> std::result::Result<u64, RowError> {
        let quick = |line: &[u8], listing: &mut LineBatch| self.quick(line, listing);
        each_row(text, &[], listing, quick, |line, listing| self.careful(line, listing))
    }
}
