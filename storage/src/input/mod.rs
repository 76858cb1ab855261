//! The one door through which inputs come: from a path and its keys to what is there.
//!
//! Opening reads headers and samples only. A matrix format's extension binds, and otherwise the
//! first bytes tell.

mod keys;
mod location;
mod table;

use std::{path::Path, sync::Arc};

use spmill_matrix::{Dtype, Kind, Reading, Shape};

pub(crate) use self::location::Listing;
pub use self::{keys::Keys, location::Location, table::nodes};
use crate::{
    Disk, Error, File, IoContext, Listed, Result, Store,
    array::{Archive, Array, safetensors},
    dense::Dense,
    ids::{Ends, Naming},
    npy,
    sparse::{Filled, NonZeros, Npz, Pairs, Smtx, Source, ogb},
    store,
};

/// What an input turned out to be.
#[derive(Clone)]
pub enum Opened {
    /// A store that is read as it stands.
    Store(Store),
    /// Any other sparse matrix.
    Listed(Listed),
    /// Values that are used where they lie, and the name of their format.
    Dense(Dense<'static>, &'static str),
    /// Values that must first be written to scratch.
    Encoded(Arc<dyn Decoder>),
}

/// A dense input in a form that cannot be read by position.
pub trait Decoder: Send + Sync {
    /// What is known before it is read.
    fn sketch(&self) -> Sketch;

    /// Reads all of it into scratch.
    fn decode(&self, io: IoContext<'_>) -> Result<Decoded>;

    /// Reads all of it, only to find any damage.
    fn check(&self, io: IoContext<'_>) -> Result<()> {
        self.decode(io).map(drop)
    }
}

/// What decoding will give.
#[derive(Clone, Debug)]
pub struct Sketch {
    /// The name of its format.
    pub format: &'static str,
    /// Its axes.
    pub shape: Shape,
    /// The type in which its values will be kept.
    pub dtype: Dtype,
    /// The type of results made from it.
    pub nominal: Dtype,
    /// False if the shape or the types are estimates from its start.
    pub exact: bool,
    /// The size of what will be read.
    pub bytes: u64,
}

/// A dense input, ready for use.
#[derive(Clone, Debug)]
pub struct Decoded {
    /// Its values.
    pub matrix: Dense<'static>,
    /// The type of results made from it.
    pub nominal: Dtype,
}

/// Finds out what is at `path`. A dense input comes as it stands, even with `transpose`.
pub fn open(path: &Path, keys: &Keys, disk: &Arc<Disk>) -> Result<Opened> {
    let location = Location::of(path);
    match location.folder() {
        Some(folder) if keys.raw.is_none() => table::open_folder(&folder, keys, disk),
        _ => open_file(&location, keys, disk),
    }
}

fn open_file(location: &Location, keys: &Keys, disk: &Arc<Disk>) -> Result<Opened> {
    let (path, member) = (&location.path, location.member.as_deref());
    Ok(match Opened::of(disk.open(path)?, member, keys)? {
        Opened::Listed(edges) => {
            Opened::Listed(edges.with_notes(ogb::notes_on_edges(path, member, &keys.reading, disk)))
        }
        other => other,
    })
}

impl Opened {
    /// As [`open`], for a file that is open.
    pub fn of(file: File, member: Option<&str>, keys: &Keys) -> Result<Self> {
        let container = Container::of(&file, keys)?;
        if let Some(member) = member
            && !matches!(container, Container::Zip | Container::Safetensors)
        {
            return Err(file.invalid(format!(
                "`:{member}` names a member, which only .npz and safetensors files have, and only \
                 where they are not read as raw; drop it"
            )));
        }
        match container {
            Container::Raw(axes, dtype) => Self::array(Array::raw(file, axes, dtype)?, keys),
            Container::Npy => Self::array(Array::npy(file)?, keys),
            Container::Safetensors => Self::array(safetensors::open(file, member)?, keys),
            Container::Zip => {
                let archive = Archive::open(&file)?;
                match Npz::find(&archive, member)? {
                    Some(npz) => Self::matrix(npz, &file, "SciPy .npz", keys),
                    None => Self::array(archive.choose(member)?, keys),
                }
            }
            Container::Smtx => Self::matrix(Smtx::open(&file)?, &file, "DLMC .smtx", keys),
            Container::Store => {
                let store = Store::open(file.clone())?;
                Ok(match Self::matrix(store.clone(), &file, ".spm store", keys)? {
                    Self::Listed(listed) if listed.changes_nothing() => Self::Store(store),
                    changed => changed,
                })
            }
            Container::Other => table::open_file(file, keys),
        }
    }

    /// A file that holds a sparse matrix.
    fn matrix(
        source: impl Source + 'static,
        file: &File,
        format: &'static str,
        keys: &Keys,
    ) -> Result<Self> {
        let (name, axes) = (file.path(), source.outline().shape);
        match keys.reading.kind {
            Some(Kind::Edges) => Err(file.invalid(
                "this is a matrix, which is read as it stands and never as edges; drop `kind` (--kind)",
            )),
            Some(Kind::Dense) => {
                keys.only(&[], name, "a dense matrix")?;
                let shape = Shape::new(&axes).map_err(|problem| file.invalid(problem))?;
                let listed = Listed::new(source, name, format, file.size(), Reading::default())?;
                Ok(Self::Encoded(Arc::new(Filled { listed, shape })))
            }
            _ => {
                keys.only(&[Keys::SPARSE], name, "a sparse matrix")?;
                Listed::new(source, name, format, file.size(), keys.reading).map(Self::Listed)
            }
        }
    }

    fn array(array: Array, keys: &Keys) -> Result<Self> {
        let (name, bytes) = (array.name().to_owned(), array.bytes());
        if keys.reading.kind == Some(Kind::Edges) || keys.wants_edges() && Pairs::fits(&array) {
            let of_ids = &["relabel", "source_ids", "target_ids", "unknown"];
            keys.only(&[Keys::SPARSE, of_ids], &name, "an array of edges")?;
            let pairs = Arc::new(Pairs::new(array)?);
            let naming = || Naming::new(Ends::Array(pairs.clone()), name.clone(), keys);
            let naming = keys.names_nodes().then(naming);
            return Listed::shared(pairs, naming, &name, "array of edges", bytes, keys.reading)
                .map(Self::Listed);
        }
        array.into_dense(keys.thorough)?.dense(&name, keys)
    }

    /// A dense matrix of a known shape that is not a table: as it is or, with `kind = "sparse"`,
    /// without its zeros.
    fn dense(self, name: &Path, keys: &Keys) -> Result<Self> {
        let (shape, dtype, format, source) = match (keys.reading.kind, self) {
            (Some(Kind::Sparse), Self::Dense(matrix, format)) => {
                (matrix.shape().clone(), matrix.dtype(), format, NonZeros::Ready(matrix))
            }
            (Some(Kind::Sparse), Self::Encoded(decoder)) => {
                let Sketch { shape, dtype, format, .. } = decoder.sketch();
                (shape, dtype, format, NonZeros::Encoded(decoder, Default::default()))
            }
            (_, opened) => return keys.only(&[], name, "a dense array").map(|()| opened),
        };
        if shape.axes().len() > 2 {
            let problem = format!("a batch of {shape} cannot be sparse; drop `kind` (--kind)");
            return Err(Error::invalid(name, problem));
        }
        keys.only(&[Keys::SPARSE], name, "a sparse matrix")?;
        let bytes = shape.count() * dtype.size() as u64;
        Listed::new(source, name, format, bytes, keys.reading).map(Self::Listed)
    }
}

/// How a file's bytes are laid out.
enum Container<'k> {
    Raw(&'k [u64], Dtype),
    Store,
    Npy,
    Zip,
    Safetensors,
    Smtx,
    Other,
}

impl<'k> Container<'k> {
    fn of(file: &File, keys: &'k Keys) -> Result<Self> {
        if let Some((axes, dtype)) = &keys.raw {
            return Ok(Self::Raw(axes, *dtype));
        }
        let start = start_of(file)?;
        Ok(match &*extension(file.path()) {
            "spm" => Self::Store,
            "npy" => Self::Npy,
            "npz" => Self::Zip,
            "safetensors" => Self::Safetensors,
            "smtx" => Self::Smtx,
            "mtx" => Self::Other,
            _ if start.starts_with(store::MAGIC) => Self::Store,
            _ if start.starts_with(npy::MAGIC) => Self::Npy,
            _ if start.starts_with(b"PK\x03\x04") => Self::Zip,
            _ if safetensors::is_start(&start) => Self::Safetensors,
            _ => Self::Other,
        })
    }
}

/// Enough of a file's first bytes to tell its format.
fn start_of(file: &File) -> Result<Vec<u8>> {
    let mut start = vec![0; file.size().min(16) as usize];
    file.read_at(0, &mut start).map(|()| start)
}

/// A path's extension, in lower case.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
