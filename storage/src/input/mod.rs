//! Opens any input, given its path and its keys.
//!
//! Opening reads only headers and samples. The extension of a matrix format decides how a file is
//! read, and otherwise its first bytes do.

mod location;
mod pattern;
mod several;
mod stacked;
mod table;
mod text;

use std::{io, path::Path, sync::Arc};

use spmill_matrix::{Dtype, Kind, Reading, Shape};

pub use self::{
    location::{Location, name_of},
    pattern::{expand, is_pattern},
    several::open_all,
    table::nodes,
};
use crate::{
    dense::Dense,
    entries::EntrySource,
    formats::{
        EdgeArray, KIND, NonZeros, Npz, Smtx,
        array::{
            Archive, Array, safetensors,
            torch::{OpenedTensor, TorchFile},
        },
        npy, ogb,
    },
    import::{
        Densified, Listed, Preparation,
        relabel::{EdgeInput, Relabeler},
    },
    io::{Disk, Error, File, Result},
    store::{self, Store},
};
pub use crate::{
    dense::{Decoded, Decoder, Sketch},
    formats::{Keys, array::torch::TensorSketch},
    io::extension,
};

/// What an input turned out to be.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "there is one for each input")]
pub enum Opened {
    /// A store that needs no import.
    Store(Store),
    /// Any other sparse matrix, which must be imported.
    Listed(Listed),
    /// Dense values that are used in place, and the name of their format.
    Dense(Dense<'static>, &'static str),
    /// Dense values that must first be decoded into scratch.
    Encoded(Arc<dyn Decoder>),
}

/// Finds out what is at `path`, and opens it. A dense input is not transposed here, even with
/// `transpose`.
pub fn open(path: &Path, keys: &Keys, disk: &Arc<Disk>) -> Result<Opened> {
    let location = Location::of(path);
    match location.folder() {
        Some(folder) if keys.raw.is_none() => text::open_folder(&folder, keys, disk),
        _ => open_file(&location, keys, disk),
    }
}

/// Lists the tensors at `path`, if that is a file from `torch.save` and names none of them.
pub fn tensors(path: &Path, disk: &Arc<Disk>) -> Result<Vec<TensorSketch>> {
    let Some(file) = path.is_file().then(|| disk.open(path)).transpose()? else {
        return Ok(Vec::new());
    };
    if !matches!(Container::of(&file, &Keys::default())?, Container::Zip) {
        return Ok(Vec::new());
    }
    let archive = Archive::open(&file)?;
    TorchFile::find(&archive)?.map_or(Ok(Vec::new()), |torch| torch.tensors())
}

fn open_file(location: &Location, keys: &Keys, disk: &Arc<Disk>) -> Result<Opened> {
    let path = &location.path;
    let member = location.member.as_deref();
    if is_pattern(path) {
        let nothing =
            io::Error::new(io::ErrorKind::NotFound, "no file has this name or matches it");
        return Err(Error::io("open", path)(nothing));
    }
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
                "`:{member}` names a member, which only .npz, safetensors and torch files have, and only \
                 where they are not read as raw; drop it"
            )));
        }
        match container {
            _ if keys.reading.kind == Some(Kind::Adjacency)
                && !matches!(container, Container::Other) =>
            {
                Err(file.invalid(format!("adjacency lists are text, and this is not; drop {KIND}")))
            }
            Container::Raw(axes, dtype) => Self::array(Array::raw(file, axes, dtype)?, keys),
            Container::Npy => Self::array(Array::npy(file)?, keys),
            Container::Safetensors => Self::array(safetensors::open(file, member)?, keys),
            Container::Zip => {
                let archive = Archive::open(&file)?;
                if let Some(torch) = TorchFile::find(&archive)? {
                    return match torch.open(member, keys.thorough)? {
                        OpenedTensor::Dense(array) => Self::array(array, keys),
                        OpenedTensor::Sparse(tensor) => {
                            Self::matrix(Npz::of_tensor(*tensor)?, &file, "torch.save", keys)
                        }
                    };
                }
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
            Container::Other => text::open_file(file, keys),
        }
    }

    /// Opens a file whose format holds a sparse matrix.
    fn matrix(
        source: impl EntrySource + 'static,
        file: &File,
        format: &'static str,
        keys: &Keys,
    ) -> Result<Self> {
        let (name, axes) = (file.path(), source.meta().shape);
        match keys.reading.kind {
            Some(Kind::Edges) if !keys.is_part => Err(file.invalid(format!(
                "this is a matrix, which is read as it stands and never as edges; drop {KIND}"
            ))),
            Some(Kind::Dense) => {
                keys.only(&[], name, "a dense matrix")?;
                let shape = Shape::new(&axes).map_err(|problem| file.invalid(problem))?;
                let listed = Listed::new(source, name, format, file.size(), Reading::default())?;
                Ok(Self::Encoded(Arc::new(Densified { listed, shape })))
            }
            _ => {
                keys.only(&[Keys::SPARSE], name, "a sparse matrix")?;
                // The size that is asked for is that of all the parts together.
                let own_size = Reading { nodes: None, shape: None, ..keys.reading };
                let reading = if keys.is_part { own_size } else { keys.reading };
                Listed::new(source, name, format, file.size(), reading).map(Self::Listed)
            }
        }
    }

    fn array(array: Array, keys: &Keys) -> Result<Self> {
        let (name, bytes) = (array.name().to_owned(), array.bytes());
        if keys.reading.kind == Some(Kind::Edges) || keys.wants_edges() && EdgeArray::fits(&array) {
            keys.check_pairs(&name, "an array of edges")?;
            let pairs = Arc::new(EdgeArray::new(array, keys.reading.first_id.unwrap_or(0))?);
            let relabeler = relabeling(EdgeInput::Array(pairs.clone()), &name, keys);
            return Listed::shared(pairs, relabeler, &name, "array of edges", bytes, keys.reading)
                .map(Self::Listed);
        }
        let decoder = array.into_decoder()?;
        let opened = match decoder.in_place(keys.thorough) {
            Some(matrix) => Self::Dense(matrix, decoder.sketch().format),
            None => Self::Encoded(Arc::new(decoder)),
        };
        opened.dense(&name, keys)
    }

    /// Applies `keys` to a dense matrix of known shape that is not a table. With `kind = "sparse"`
    /// it becomes a sparse matrix without its zeros.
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
            let problem = format!("a batch of {shape} cannot be sparse; drop {KIND}");
            return Err(Error::invalid(name, problem));
        }
        keys.only(&[Keys::SPARSE], name, "a sparse matrix")?;
        let bytes = shape.count() * dtype.size() as u64;
        Listed::new(source, name, format, bytes, keys.reading).map(Self::Listed)
    }
}

/// The step that numbers the nodes of the `edges` called `name`, if they go by ids.
fn relabeling(edges: EdgeInput, name: &Path, keys: &Keys) -> Option<Preparation> {
    keys.names_nodes().then(|| Preparation::Relabel(Relabeler::new(edges, name.into(), keys)))
}

/// The outermost format of a file.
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
