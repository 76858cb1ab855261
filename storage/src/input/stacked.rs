//! Several dense inputs, one below the other.

use std::path::PathBuf;

use spmill_matrix::{Block, Dtype, Shape};

use super::Opened;
use crate::{
    checkpoint::IoContext,
    dense::{Decoded, Decoder, Dense, Sketch},
    io::{Buffer, Error, Result, TRANSIT, Unit},
};

/// Dense matrices of one type and width, each with its name in messages.
pub(super) struct Stacked {
    parts: Vec<(PathBuf, Opened)>,
    sketch: Sketch,
}

impl Stacked {
    pub fn new(parts: Vec<(PathBuf, Opened)>) -> Result<Self> {
        let sketches = Vec::from_iter(parts.iter().map(|(_, part)| sketch_of(part)));
        let shape = joined(&parts, sketches.iter().map(|own| (own.shape.clone(), own.dtype)))?;
        let sketch = Sketch {
            format: "several inputs",
            shape,
            exact: sketches.iter().all(|own| own.exact),
            bytes: sketches.iter().map(|own| own.bytes).sum(),
            ..sketches[0]
        };
        Ok(Self { parts, sketch })
    }
}

fn sketch_of(part: &Opened) -> Sketch {
    match part {
        Opened::Encoded(decoder) => decoder.sketch(),
        Opened::Dense(matrix, format) => {
            let (shape, dtype) = (matrix.shape().clone(), matrix.dtype());
            let bytes = shape.count() * dtype.size() as u64;
            Sketch::exactly(format, shape, dtype, bytes)
        }
        Opened::Store(_) | Opened::Listed(_) => unreachable!("only dense inputs are stacked"),
    }
}

/// Returns the shape of `parts` that have these `layouts`, which may differ only in their rows.
fn joined(
    parts: &[(PathBuf, Opened)],
    mut layouts: impl Iterator<Item = (Shape, Dtype)>,
) -> Result<Shape> {
    let (first, dtype) = layouts.next().expect("there are several");
    let (name, mut rows) = (&parts[0].0, first.rows());
    if first.axes().len() > 2 {
        return Err(Error::invalid(name, "a batch is not joined with others; use a `concat` step"));
    }
    for ((other, _), (shape, own)) in parts[1..].iter().zip(layouts) {
        if (&shape.axes()[1..], own) != (&first.axes()[1..], dtype) {
            let problem = format!(
                "it is {shape} of {own}, and {} is {first} of {dtype}, but inputs that are listed \
                 together may differ only in their rows; a `concat` step joins other types",
                name.display()
            );
            return Err(Error::invalid(other, problem));
        }
        rows += shape.rows();
    }
    first.with_rows(rows).map_err(|problem| Error::invalid(name, problem))
}

impl Decoder for Stacked {
    fn sketch(&self) -> Sketch {
        self.sketch.clone()
    }

    fn decode(&self, io: IoContext<'_>) -> Result<Decoded> {
        let decode = |(index, (_, part)): (usize, &(PathBuf, Opened))| match part {
            Opened::Encoded(decoder) => {
                let io = IoContext { checkpoint: &io.checkpoint.child(index), ..io };
                decoder.decode(io).map(|decoded| decoded.matrix)
            }
            Opened::Dense(matrix, _) => Ok(matrix.clone()),
            Opened::Store(_) | Opened::Listed(_) => unreachable!("only dense inputs are stacked"),
        };
        let parts = self.parts.iter().enumerate().map(decode).collect::<Result<Vec<_>>>()?;
        let shape = joined(&self.parts, parts.iter().map(|x| (x.shape().clone(), x.dtype())))?;
        let (dtype, width, panels) = (parts[0].dtype(), shape.columns() as usize, shape.panels());
        io.progress.begin("joining the inputs", shape.rows(), Unit::Rows);
        let matrix = Dense::scratch(io.checkpoint.file(io)?, shape, dtype, panels);

        let step = (TRANSIT / (width * dtype.size()).max(1)).max(1);
        let (mut buffer, mut top) = (Buffer::new(step * width * dtype.size())?, 0);
        for part in &parts {
            let bottom = top + part.shape().rows();
            for first in matrix.unwritten(top..bottom, &(0..width as u64)).step_by(step) {
                let height = (bottom - first).min(step as u64);
                let mut block = Block::packed(&mut buffer[..], dtype, [height as usize, width]);
                part.read([first - top, 0], &mut block)?;
                matrix.write([first, 0], block.view())?;
                io.progress.advance(height)?;
            }
            top = bottom;
        }
        let nominal = if dtype == self.sketch.dtype { self.sketch.nominal } else { dtype };
        Ok(Decoded { matrix, nominal })
    }
}
