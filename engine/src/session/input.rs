//! Opens a job's files, as far as their headers.

use std::sync::Arc;

use spmill_matrix::{Codec, Dtype, Reading, Shape};
use spmill_planner::job::{Input, Role};
use spmill_storage::{Disk, File, Site, SparseFormat, Store, Survey, dense::Dense};

use super::{
    output::extension,
    value::{SparseFacts, Value},
};
use crate::{Error, Result, graph::Graph};

/// A sparse file that must be imported before it is used.
#[derive(Clone)]
pub struct Listed {
    file: File,
    reading: Reading,
    pub survey: Survey,
}

impl Listed {
    pub fn facts(&self) -> SparseFacts {
        let Survey { stats, shape_known, .. } = self.survey;
        SparseFacts { shape_known, listed: Some(self.file.size()), ..SparseFacts::estimated(stats) }
    }

    /// Imports it into the empty file `to`. `nodes` is the size of edges that have none of their own.
    pub fn import(
        &self,
        nodes: Option<u64>,
        to: File,
        codec: Codec,
        dtype: Option<Dtype>,
        site: Site<'_>,
    ) -> Result<Store> {
        let reading = Reading { nodes: nodes.or(self.reading.nodes), ..self.reading };
        Ok(spmill_storage::import(&self.file, &reading, to, codec, dtype, site)?)
    }
}

/// Reads an input's header. A file whose name does not say what it is, is taken for its `role`.
pub fn open(input: &Input, role: Role, disk: &Arc<Disk>) -> Result<Value<'static>> {
    let (file, reading) = (disk.open(&input.path)?, input.reading);
    let refuse = |problem: &str| Err(Error::job(format!("{}: {problem}", input.path.display())));
    let matrix = match (&input.shape, input.dtype, &*extension(&input.path)) {
        (Some(shape), Some(dtype), _) => {
            let shape = Shape::new(shape).map_err(|problem| file.invalid(problem))?;
            Dense::open_raw(file, shape, dtype)?
        }
        (Some(_), None, _) | (None, Some(_), _) => {
            return refuse("a raw array needs both `shape` and `dtype`");
        }
        (_, _, "npy") => Dense::open(file)?,
        (_, _, format) if role != Role::Graph && !matches!(format, "spm" | "npz" | "smtx") => {
            Dense::open(file)?
        }
        _ => {
            let survey = spmill_storage::survey(&file, &reading)?;
            let as_it_stands = Reading { nodes: None, ..reading } == Reading::default();
            return Ok(match survey.format {
                SparseFormat::Store if as_it_stands => {
                    Value::Graph(Graph::Stored(Store::open(file)?))
                }
                _ => Value::Listed(Listed { file, reading, survey }),
            });
        }
    };
    match reading == Reading::default() {
        true => Ok(Value::dense(matrix)),
        false => refuse(
            "this is a dense array, and options such as --undirected and --transpose are for sparse inputs",
        ),
    }
}
