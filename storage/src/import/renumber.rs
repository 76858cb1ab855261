//! Gives the rows or the columns of a store other numbers.

use spmill_matrix::{Codec, Reading};

use super::import_source;
use crate::{
    checkpoint::IoContext,
    entries::{Entry, EntrySource, EntryStream, Position, ScanRequest, SourceMeta},
    ids::Positions,
    io::{File, Result},
    store::Store,
};

/// Writes `store` to the empty file `to`, with each row or column along `axis` moved to its position
/// on an axis of this `length`. Those that have no position are left out, with their entries.
pub fn renumber(
    store: &Store,
    axis: usize,
    (positions, length): (&Positions, u64),
    to: File,
    io: IoContext<'_>,
) -> Result<Store> {
    // Only rows come in order, and so can meet their positions without any being held.
    let transpose = axis == 1;
    let store = if transpose {
        Store::once_in("by columns", io, |to, io| super::transpose(store, to, io))?
    } else {
        store.clone()
    };
    let (source, name) = (MovedRows { store, positions, length }, to.path().to_owned());
    let reading = Reading { transpose, ..Reading::default() };
    import_source(&source, &name, &reading, to, Codec::Raw, None, io)
}

struct MovedRows<'p> {
    store: Store,
    positions: &'p Positions,
    length: u64,
}

impl EntrySource for MovedRows<'_> {
    fn meta(&self) -> SourceMeta {
        let meta = self.store.meta();
        SourceMeta { shape: [self.length, meta.shape[1]], sorted: false, ..meta }
    }

    fn read<'a>(
        &'a self,
        wanted: ScanRequest,
        io: IoContext<'a>,
    ) -> Result<Box<dyn EntryStream + 'a>> {
        let (entries, positions) = (self.store.read(wanted, io)?, Box::new(self.positions.iter()));
        Ok(Box::new(MovedScan { entries, positions, rows: 0, position: Positions::MISSING }))
    }
}

struct MovedScan<'a> {
    entries: Box<dyn EntryStream + 'a>,
    positions: Box<dyn Iterator<Item = Result<u32>>>,
    /// The number of positions that have been read, and the last of them.
    rows: u64,
    position: u32,
}

impl EntryStream for MovedScan<'_> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        let Some(batch) = self.entries.next()? else { return Ok(None) };
        let mut kept = 0;
        for index in 0..batch.len() {
            while self.rows <= batch[index].row.into() {
                self.position = self.positions.next().unwrap_or(Ok(Positions::MISSING))?;
                self.rows += 1;
            }
            batch[kept] = Entry { row: self.position, ..batch[index] };
            kept += usize::from(self.position != Positions::MISSING);
        }
        Ok(Some(&mut batch[..kept]))
    }

    fn position(&self) -> Position {
        self.entries.position()
    }
}
