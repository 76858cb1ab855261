//! Opens a job's files as far as their headers, and reads through those that cannot be used as
//! they lie.

use std::{collections::BTreeMap, sync::Arc};

use spmill_matrix::{Dtype, Reading, Role, unknown};
use spmill_planner::job::{Input, Job};
use spmill_storage::{
    Disk, IoContext, Nodes, Progress,
    input::{self, Decoded, Decoder, Keys, Location, Opened, Sketch},
};

use super::{
    Session,
    foresee::Foresight,
    scope::Occasion,
    value::{DenseFacts, Value},
    wiring::{Key, Wired},
};
use crate::{Error, ErrorKind, Report, Result, data::graph::Graph};

/// A dense input that is decoded to scratch when it is first used.
#[derive(Clone)]
pub struct Encoded {
    pub decoder: Arc<dyn Decoder>,
    transpose: bool,
}

impl Encoded {
    pub fn facts(&self) -> DenseFacts {
        let Sketch { shape, dtype, nominal, .. } = self.decoder.sketch();
        let shape = if self.transpose { shape.reversed() } else { shape };
        let facts = DenseFacts::in_scratch(shape, dtype);
        DenseFacts { nominal, row_major: facts.row_major && !self.transpose, ..facts }
    }

    pub fn decode(&self, io: IoContext<'_>) -> Result<Value<'static>> {
        let Decoded { matrix, nominal } = self.decoder.decode(io)?;
        Ok(Value::Dense {
            matrix: if self.transpose { matrix.transposed() } else { matrix },
            nominal,
        })
    }
}

/// What storage needs to know of an input that is used in this `role`.
pub fn keys(input: &Input, role: Role) -> Result<Keys> {
    let (shape, raw) = match (input.shape.as_deref(), input.dtype.filter(|_| input.nnz.is_none())) {
        (Some(axes), Some(dtype)) => (None, Some((axes.into(), dtype))),
        (Some(&[rows, columns]), None) => (Some([rows, columns]), None),
        (None, None) => (None, None),
        _ => {
            let problem = "a raw array needs both `shape` and `dtype` (--shape and --raw), and the \
                           `shape` of edges is their rows and columns";
            return Err(Error::job(format!("{}: {problem}", input.path.display())));
        }
    };
    let (reading, fields) = (Reading { shape, ..input.reading }, input.fields.clone());
    Ok(Keys { reading, fields, raw, role, ..Keys::default() })
}

/// The node tables that are open, by their names.
pub type Tables = BTreeMap<String, Arc<Nodes>>;

/// Reads an input's header, and those of its node tables. A file whose name does not say what it is,
/// is taken for its `role`.
pub fn open(
    job: &Job,
    name: &str,
    role: Role,
    tables: &mut Tables,
    disk: &Arc<Disk>,
    progress: &dyn Progress,
) -> Result<Value<'static>> {
    let input = &job.inputs[name];
    let mut table = |name: &str| -> Result<Arc<Nodes>> {
        let Some(table) = job.inputs.get(name) else {
            let names: Vec<_> = job.inputs.keys().map(String::as_str).collect();
            let problem = unknown("node table", name, &names);
            return Err(Error::job(format!("{}: {problem}", input.path.display())).naming(name));
        };
        if !tables.contains_key(name) {
            let keys = Keys { raw: None, ..keys(table, Role::Values)? };
            tables.insert(name.into(), input::nodes(&table.path, &keys, disk)?.into());
        }
        Ok(tables[name].clone())
    };
    let [sources, targets] = [&input.fields.source_ids, &input.fields.target_ids]
        .map(|name| name.as_deref().map(&mut table).transpose());
    let wide = job.steps.iter().any(|step| step.dtype == Some(Dtype::F64));
    let keys = Keys { wide, nodes: [sources?, targets?], ..keys(input, role)? };
    let opened = match input::open(&input.path, &keys, disk) {
        Err(not_raw) if keys.raw.is_some() => {
            by_format(input, keys, disk, progress).ok_or(not_raw)?
        }
        opened => opened?,
    };
    input.fields.id.as_ref().map(|_| table(name)).transpose()?;
    value(opened, input)
}

/// The extensions of formats that say what they hold.
const FORMATS: [&str; 11] =
    ["npy", "npz", "safetensors", "parquet", "mtx", "csv", "tsv", "txt", "gz", "bz2", "zst"];

/// Opens a file that `shape` and `dtype` do not fit as raw values, since they may only have described it.
fn by_format(
    input: &Input,
    keys: Keys,
    disk: &Arc<Disk>,
    progress: &dyn Progress,
) -> Option<Opened> {
    let Location { path, .. } = Location::of(&input.path);
    if !path.is_dir() && !FORMATS.contains(&&*input::extension(&path)) {
        return None;
    }
    let (axes, dtype) = keys.raw.clone()?;
    let opened = input::open(&input.path, &Keys { raw: None, ..keys }, disk).ok()?;
    if let Opened::Dense(x, _) = &opened
        && (x.shape().axes(), x.dtype()) != (&axes, dtype)
    {
        let (path, shape, dtype) = (input.path.display(), x.shape(), x.dtype());
        progress
            .note(&format!("{path} is {shape} of {dtype}, whatever its `shape` and `dtype` say"));
    }
    Some(opened)
}

/// What steps see of an input that is open.
pub fn value(opened: Opened, input: &Input) -> Result<Value<'static>> {
    let transpose = input.reading.transpose;
    let check = |axes: &[u64]| match transpose && axes.len() > 2 {
        true => Err(Error::job(format!("{}: a batch has no transpose", input.path.display()))),
        false => Ok(()),
    };
    Ok(match opened {
        Opened::Store(store) => Graph::Stored(store).into(),
        Opened::Listed(listed) => Value::Listed(listed),
        Opened::Dense(matrix, _) => {
            check(matrix.shape().axes())?;
            Value::dense(if transpose { matrix.transposed() } else { matrix })
        }
        Opened::Encoded(decoder) => {
            check(decoder.sketch().shape.axes())?;
            Value::Encoded(Encoded { decoder, transpose })
        }
    })
}

impl Session<'_> {
    /// Checks the whole job, and returns its expected cost. Ids are read first, because their count
    /// is a shape. A size that is only estimated is counted if the job makes no sense with it.
    pub(super) fn check(&mut self) -> Result<Report> {
        let operands = self.steps.iter().flat_map(|wired| &wired.operands);
        let ids: Vec<_> = operands.filter(|(_, role, _)| *role == Role::Indices).cloned().collect();
        self.decode(|key, _| ids.iter().any(|(.., id)| id == key))?;
        let mut outcome = self.foresee(Occasion::Checking);
        let is_in_doubt = match &outcome {
            Ok(foresight) => !foresight.unchecked.is_empty(),
            Err(error) => error.kind() == ErrorKind::Job,
        };
        if is_in_doubt && self.decode(|_, exact| !exact)? {
            outcome = self.foresee(Occasion::Checking);
        }
        let Foresight { report, unchecked } = outcome?;
        self.unchecked = unchecked;
        Ok(report)
    }

    /// Makes a step's inputs ready, so that no operation meets one that is encoded or has ids.
    pub(super) fn prepare(&mut self, wired: &Wired<'_>) -> Result<()> {
        self.decode(|key, _| wired.keys().any(|used| used == key)).map(drop)
    }

    /// Decodes or numbers the inputs that are `wanted`, given whether their sizes are exact, and says
    /// whether there were any.
    fn decode(&mut self, wanted: impl Fn(&Key, bool) -> bool) -> Result<bool> {
        let mut decoded = Vec::new();
        for (key, value) in &self.values {
            let checkpoint = self.forms_checkpoint(key).child("decoded");
            let io = IoContext { checkpoint: &checkpoint, ..self.io() };
            let ready = match value {
                Value::Encoded(encoded) if wanted(key, encoded.decoder.sketch().exact) => {
                    Some(self.decode_once(key, || encoded.decode(io))?)
                }
                Value::Listed(edges) if wanted(key, false) => {
                    edges.numbered(io)?.map(Value::Listed)
                }
                _ => None,
            };
            decoded.extend(ready.map(|value| (key.clone(), value)));
        }
        let any = !decoded.is_empty();
        self.values.extend(decoded);
        Ok(any)
    }
}
