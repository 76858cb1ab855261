//! Ids as the bindings pass them: read from a matrix, or written as a table that a job can read.

use spmill_planner::job::{Input, Resources, Role};
use spmill_storage::{Ids, IoContext};

use super::standalone::with_io;
use crate::{Result, data};

/// The ids along one axis, in memory.
#[derive(Clone, Debug, Default)]
pub struct IdList {
    /// The text of each id.
    pub ids: Vec<Vec<u8>>,
    /// Whether they are all integers.
    pub integers: bool,
}

/// Reads the ids that were saved with a matrix: its rows' if `axis` is 0, and else its columns'.
pub fn saved_ids(input: &Input, axis: usize, resources: &Resources) -> Result<Option<IdList>> {
    with_io(resources, |io| {
        let value = data::input::open_alone(input, Role::Graph, io.disk)?;
        let Some(saved) = data::input::saved_ids(resources, input, &value, io.disk) else {
            return Ok(None);
        };
        saved.ids(io)?[axis.min(1)].as_ref().map(|ids| in_memory(ids, io)).transpose()
    })
}

fn in_memory(ids: &Ids, io: IoContext<'_>) -> Result<IdList> {
    let mut list = IdList { ids: Vec::new(), integers: ids.integers };
    ids.each("reading ids", io, |_, id| {
        list.ids.push(id.into());
        Ok(())
    })?;
    Ok(list)
}

/// Writes ids as a Parquet file with one column, `id`.
#[cfg(feature = "parquet")]
pub fn write_id_table(list: &IdList, path: &std::path::Path, resources: &Resources) -> Result<()> {
    with_io(resources, |io| {
        let mut ids = spmill_storage::IdWriter::new(io)?;
        for (row, id) in list.ids.iter().enumerate() {
            if !(1..=Ids::MAX_BYTES).contains(&id.len()) {
                let problem =
                    format!("id {row} is empty, or past the limit of {} bytes", Ids::MAX_BYTES);
                return Err(crate::Error::new(crate::ErrorKind::Data, problem));
            }
            ids.push(id)?;
        }
        let draft = spmill_storage::Draft::begin(io.disk, path)?;
        spmill_storage::write_id_table(&ids.finish("id", list.integers)?, draft.file())?;
        Ok(draft.publish().map(drop)?)
    })
}
