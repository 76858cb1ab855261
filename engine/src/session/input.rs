//! Opens a job's files as far as their headers, and reads through those that cannot be used as
//! they lie.

use std::sync::Arc;

use spmill_matrix::{Reading, Role};
use spmill_planner::job::Input;
use spmill_storage::{
    Disk, Site,
    input::{self, Decoded, Decoder, Keys, Opened, Sketch},
};

use super::{
    Session,
    scope::Occasion,
    value::{DenseFacts, Value},
    wiring::{Key, Wired},
};
use crate::{Error, ErrorKind, Report, Result, graph::Graph};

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

    pub fn decode(&self, site: Site<'_>) -> Result<Value<'static>> {
        let Decoded { matrix, nominal } = self.decoder.decode(site)?;
        Ok(Value::Dense {
            matrix: if self.transpose { matrix.transposed() } else { matrix },
            nominal,
        })
    }
}

/// What storage needs to know of an input that is used in this `role`.
pub fn keys(input: &Input, role: Role) -> Result<Keys> {
    let (shape, raw) = match (input.shape.as_deref(), input.dtype) {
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
    Ok(Keys { reading, fields, raw, role, thorough: false })
}

/// Reads an input's header. A file whose name does not say what it is, is taken for its `role`.
pub fn open(input: &Input, role: Role, disk: &Arc<Disk>) -> Result<Value<'static>> {
    value(input::open(&input.path, &keys(input, role)?, disk)?, input)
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
        match self.foresee(Occasion::Checking) {
            Err(error)
                if error.kind() == ErrorKind::Job && self.decode(|_, sketch| !sketch.exact)? =>
            {
                self.foresee(Occasion::Checking)
            }
            outcome => outcome,
        }
    }

    /// Makes a step's inputs ready, so that no operation meets one that is encoded.
    pub(super) fn prepare(&mut self, wired: &Wired<'_>) -> Result<()> {
        self.decode(|key, _| wired.keys().any(|used| used == key)).map(drop)
    }

    /// Decodes the inputs that are `wanted`, and says whether there were any.
    fn decode(&mut self, wanted: impl Fn(&Key, Sketch) -> bool) -> Result<bool> {
        let mut decoded = Vec::new();
        for (key, value) in &self.values {
            if let Value::Encoded(encoded) = value
                && wanted(key, encoded.decoder.sketch())
            {
                decoded.push((key.clone(), encoded.decode(self.site())?));
            }
        }
        let any = !decoded.is_empty();
        self.values.extend(decoded);
        Ok(any)
    }
}
