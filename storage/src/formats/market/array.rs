//! Matrix Market's `array` form, which is a dense matrix in Fortran order.

use spmill_matrix::{Block, Dtype, Shape, Split};

use super::{
    Market,
    header::{Field, MarketHeader},
    line::{is_void, value, words_before_comment},
};
use crate::{
    checkpoint::{CheckpointScope, IoContext},
    dense::{Decoded, Decoder, Dense, Sketch},
    entries::Position,
    io::{File, Result},
    text::{Batch, RowError, TextParser, each_row, integer, quote},
};

/// The side of the squares in which a triangle is mirrored.
const TILE: u64 = 256;

pub(crate) struct MarketArray {
    market: Market,
    shape: Shape,
}

impl MarketArray {
    pub fn new(market: Market) -> Result<Self> {
        let MarketHeader { vector, shape, .. } = market.header;
        let shape = Shape::new(&shape[..if vector { 1 } else { 2 }]);
        Ok(Self { shape: shape.map_err(|problem| market.file.invalid(problem))?, market })
    }

    fn dtype(&self) -> Dtype {
        if self.market.header.field == Field::Integer { Dtype::I64 } else { Dtype::F64 }
    }

    /// Writes each value that the file lists to its offset in `to`.
    fn place(&self, to: &File, io: IoContext<'_>) -> Result<()> {
        let Market { header, file, .. } = &self.market;
        let rows = header.shape[0];
        let mut parsing = self.market.parse(ValueParser(self.dtype()), Position::default(), io)?;
        // A triangle's columns start on the diagonal, or just below it in a skew-symmetric matrix.
        let top = |column: u64| header.mirror.map_or(0, |sign| column + u64::from(sign < 0.0));
        let (mut row, mut column, mut found) = (top(0), 0, 0);
        while parsing.advance()? {
            let mut values = &parsing.batch()[..];
            found += values.len() as u64;
            header.check(found, false, file)?;
            while !values.is_empty() {
                let room = if header.mirror.is_some() { (rows - row) as usize } else { usize::MAX };
                let run =
                    values.split_off(..room.min(values.len())).expect("no more than there are");
                to.write_at(8 * (column * rows + row), bytemuck::cast_slice(run))?;
                row += run.len() as u64;
                if run.len() == room {
                    (row, column) = (top(column + 1), column + 1);
                }
            }
        }
        header.check(found, true, file)
    }

    /// Fills the upper triangle from the lower.
    fn mirror(&self, matrix: &Dense<'_>, to: &File, sign: f64, io: IoContext<'_>) -> Result<()> {
        let (size, dtype) = (self.shape.rows(), self.dtype());
        let turned = |bits: u64| match dtype {
            _ if sign > 0.0 => bits,
            Dtype::I64 => bits.wrapping_neg(),
            _ => (0.0 - f64::from_bits(bits)).to_bits(),
        };
        if sign < 0.0 && size > 0 {
            to.write_at(8 * (size * size - 1), &[0; 8])?;
        }
        let mut tile = vec![0u64; (TILE * TILE) as usize];
        for (row, column) in (0..size)
            .step_by(TILE as usize)
            .flat_map(|row| (0..=row).step_by(TILE as usize).map(move |column| (row, column)))
        {
            let shape = [row, column].map(|start| (size - start).min(TILE) as usize);
            let mut block = Block::packed(bytemuck::cast_slice_mut(&mut tile), dtype, shape);
            matrix.read([row, column], &mut block)?;
            for (row, values) in (row..).zip(tile.chunks_mut(shape[1]).take(shape[0])) {
                let below = &mut values[..shape[1].min((row - column) as usize)];
                below.iter_mut().for_each(|bits| *bits = turned(*bits));
                to.write_at(8 * (row * size + column), bytemuck::cast_slice(below))?;
            }
            io.progress.advance(0)?;
        }
        Ok(())
    }
}

impl Decoder for MarketArray {
    fn sketch(&self) -> Sketch {
        let shape = self.shape.clone();
        let dtype = self.dtype();
        let bytes = self.market.file.size();
        Sketch::exactly("Matrix Market array", shape, dtype, bytes)
    }

    fn decode(&self, io: IoContext<'_>) -> Result<Decoded> {
        let mirror = self.market.header.mirror;
        let columns = self.shape.columns();
        let dtype = self.dtype();
        // A triangle is written in pieces that are too small and too many to checkpoint.
        let checkpoint = if mirror.is_some() { &CheckpointScope::NONE } else { io.checkpoint };
        let to = checkpoint.file(io)?;
        if checkpoint.state() != Some(to.reach(0)) {
            self.place(&to, io)?;
            checkpoint.set_state(&to.size());
        }
        let matrix =
            Dense::scratch(to.clone(), self.shape.clone(), dtype, Split::even(columns, columns));
        mirror.map_or(Ok(()), |sign| self.mirror(&matrix, &to, sign, io))?;
        Ok(Decoded { matrix, nominal: dtype })
    }
}

impl Batch for Vec<u64> {
    const EXPANSION: usize = 4;

    fn clear(&mut self) {
        self.clear();
    }
}

/// Parses one value from each line, as the bits of an i64 or an f64.
struct ValueParser(Dtype);

impl TextParser for ValueParser {
    type Batch = Vec<u64>;

    fn parse(&self, text: &[u8], values: &mut Vec<u64>) -> std::result::Result<u64, RowError> {
        each_row(
            text,
            &[],
            values,
            |_, _| None,
            |line, values| {
                let mut words = words_before_comment(line);
                let word = match (words.next(), words.next()) {
                    _ if is_void(line) => return Ok(()),
                    (Some(word), None) => word,
                    _ => return Err(format!("{} is not one value; give each a line", quote(line))),
                };
                values.push(match self.0 {
                    Dtype::I64 => integer(word)
                        .and_then(|whole| i64::try_from(whole).ok())
                        .ok_or_else(|| {
                            format!("{} is not an i64; change the banner to `real`", quote(word))
                        })? as u64,
                    _ => value(word)?.to_bits(),
                });
                Ok(())
            },
        )
    }
}
