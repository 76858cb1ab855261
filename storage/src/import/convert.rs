//! Conversions between dense and sparse matrices, which go through an import.

use spmill_matrix::{Codec, Dtype, Reading, Shape, Split};

use super::{Listed, import_source};
use crate::{
    checkpoint::IoContext,
    dense::{Decoded, Decoder, Dense, Sketch},
    entries::{BATCH, Entry, EntryStream},
    formats::NonZeros,
    io::{File, Result, Unit},
    store::Store,
};

/// Writes the values of `matrix` that are not zero as a store in the empty file `to`.
pub fn sparsify(
    matrix: &Dense<'_>,
    to: File,
    codec: Codec,
    dtype: Option<Dtype>,
    io: IoContext<'_>,
) -> Result<Store> {
    let source = NonZeros::Ready(matrix.clone());
    import_source(&source, to.path(), &Reading::default(), to.clone(), codec, dtype, io)
}

/// A sparse file that is read as dense. Parallel entries are summed.
pub(crate) struct Densified {
    pub listed: Listed,
    pub shape: Shape,
}

impl Decoder for Densified {
    fn sketch(&self) -> Sketch {
        let Listed { format, bytes, .. } = self.listed;
        let dtype = self.listed.estimate().weights.unwrap_or(Dtype::F32);
        Sketch::exactly(format, self.shape.clone(), dtype, bytes)
    }

    fn decode(&self, io: IoContext<'_>) -> Result<Decoded> {
        let Sketch { shape, dtype, .. } = self.sketch();
        let import = |to, io: IoContext<'_>| self.listed.import(None, to, Codec::Raw, None, io);
        let store = Store::once_in("sparse", io, import)?;
        io.progress.begin("writing out the zeros", store.stats().nnz, Unit::Entries);
        let to = io.scratch_file()?;
        let mut batches = store.scan(true, io.progress);
        let (mut first, mut window) = (0, vec![0.0; BATCH]);
        // Windows with no entries are never written, and stay holes in the file.
        let write = |first: u64, window: &[f64]| {
            let values = &window[..(shape.count() - first).min(BATCH as u64) as usize];
            let narrow: Vec<_> = values.iter().map(|&value| value as f32).collect();
            match dtype {
                Dtype::F32 => to.write_at(4 * first, bytemuck::cast_slice(&narrow)),
                _ => to.write_at(8 * first, bytemuck::cast_slice(values)),
            }
        };
        if let Some(last) = shape.count().checked_sub(1) {
            write(last, &window)?;
        }
        while let Some(batch) = batches.next()? {
            for &mut Entry { row, column, weight } in batch {
                let at = u64::from(row) * shape.columns() + u64::from(column);
                if at - first >= BATCH as u64 {
                    write(first, &window)?;
                    window.fill(0.0);
                    first = at;
                }
                window[(at - first) as usize] += weight;
            }
        }
        write(first, &window)?;
        let panels = Split::even(shape.columns(), 1);
        Ok(Decoded { matrix: Dense::scratch(to, shape, dtype, panels), nominal: dtype })
    }
}
