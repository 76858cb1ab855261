//! Files from `torch.save`: a zip archive with a pickle that describes the tensors, and a stored
//! member for each storage. Values are read where they lie, and nothing that the file names is run.

mod pickle;
mod tensor;

use std::{
    io::{self, Read},
    path::PathBuf,
};

use spmill_matrix::Dtype;

pub(crate) use self::tensor::Indices;
use self::{
    pickle::Pickle,
    tensor::{Tensor, View},
};
use super::{Archive, Array, Names, damaged, member_name};
use crate::io::{Error, Result};

/// The longest pickle, in bytes. It holds no tensor's values.
const MAX_PICKLE: u64 = 4 << 20;

/// The most bytes of names that a listing has.
const MAX_LISTING: usize = 4 << 20;

/// One tensor in a file.
#[derive(Clone, Debug)]
pub struct TensorSketch {
    /// The keys that lead to it, joined by dots.
    pub name: String,
    /// Whether it is COO, CSR or CSC.
    pub is_sparse: bool,
    /// Its axes.
    pub shape: Vec<u64>,
    /// The type of its values.
    pub dtype: Dtype,
}

pub(crate) enum OpenedTensor {
    Dense(Array),
    Sparse(Box<SparseTensor>),
}

/// The arrays of a sparse matrix, which have not been checked against each other.
pub(crate) struct SparseTensor {
    pub shape: [u64; 2],
    pub indices: Indices<Array>,
    pub data: Array,
}

pub(crate) struct TorchFile<'a> {
    archive: &'a Archive,
    /// The folder in the archive that holds all its members, with its slash.
    folder: Vec<u8>,
    pickle: Vec<u8>,
}

impl<'a> TorchFile<'a> {
    /// Opens an archive, if it is one of torch's.
    pub fn find(archive: &'a Archive) -> Result<Option<Self>> {
        let Some(folder) = archive.folder_with(b"data.pkl")? else { return Ok(None) };
        let mut file = Self { archive, folder, pickle: Vec::new() };
        if file.contents(b"byteorder")?.is_some_and(|order| order != b"little") {
            return Err(archive
                .file()
                .invalid("it is big-endian; load it with torch, and save it again"));
        }
        file.pickle = file.contents(b"data.pkl")?.unwrap_or_default();
        Ok(Some(file))
    }

    /// Reads a small member.
    fn contents(&self, name: &[u8]) -> Result<Option<Vec<u8>>> {
        let file = self.archive.file();
        let Some(member) = self.archive.file_at(&[&self.folder, name].concat(), file.path())?
        else {
            return Ok(None);
        };
        if member.size > MAX_PICKLE {
            return Err(file.invalid(format!(
                "what it holds besides tensors is past the limit of {MAX_PICKLE} bytes; turn any NumPy \
                 arrays and lists in it into tensors, and save it again"
            )));
        }
        let mut bytes = Vec::new();
        let read = member.stream(file).read_to_end(&mut bytes);
        read.map(|_| Some(bytes)).map_err(|error| damaged(file.path(), error))
    }

    fn parsed(&self) -> Result<Pickle<'_>> {
        Pickle::parse(&self.pickle).map_err(|problem| {
            let problem = format!(
                "its pickle cannot be read: {problem}; save a dict of the tensors with `torch.save`"
            );
            self.archive.file().invalid(problem)
        })
    }

    /// Lists the tensors that can be read.
    pub fn tensors(&self) -> Result<Vec<TensorSketch>> {
        let (mut tensors, mut bytes) = (Vec::new(), 0);
        self.parsed()?.each_tensor(&mut |name, tensor| {
            let (is_sparse, shape, dtype) = match tensor {
                Ok(Tensor::Dense(view)) => (false, view.axes, view.dtype),
                Ok(Tensor::Sparse { axes, values, .. }) => (true, axes, values.dtype),
                Err(_) => return,
            };
            bytes += name.len() + size_of_val(&shape[..]) + size_of::<TensorSketch>();
            if bytes <= MAX_LISTING {
                tensors.push(TensorSketch { name: name.into(), is_sparse, shape, dtype });
            }
        });
        match bytes {
            ..=MAX_LISTING => Ok(tensors),
            _ => Err(self.archive.file().invalid("it has too many tensors to list; name one")),
        }
    }

    /// Opens the tensor called `wanted` or, without a name, the file's only one. If `thorough`, the
    /// checksums of its storages are checked.
    pub fn open(&self, wanted: Option<&str>, thorough: bool) -> Result<OpenedTensor> {
        let (file, mut names, mut found) = (self.archive.file(), Names::default(), None);
        self.parsed()?.each_tensor(&mut |name, tensor| {
            names.add(name.as_bytes());
            if found.is_none() && wanted.is_none_or(|wanted| wanted == name) {
                let name =
                    if name.is_empty() { file.path().into() } else { member_name(file, name) };
                found = Some((name, tensor));
            }
        });
        let Some((name, tensor)) = found.filter(|_| wanted.is_some() || names.count == 1) else {
            return Err(match names.count {
                0 => file.invalid("it holds no tensors; turn any NumPy arrays in it into tensors, and save it again"),
                _ => names.lacks(wanted, file),
            });
        };
        let unread = |problem: String| {
            Error::invalid(&name, problem + "; save a plain tensor of real numbers")
        };
        let array = |view| self.array(view, name.clone(), thorough);
        Ok(match tensor.map_err(unread)? {
            Tensor::Dense(view) => OpenedTensor::Dense(array(view)?),
            Tensor::Sparse { axes, indices, values } => {
                let (&[rows, columns], 1) = (&axes[..], values.axes.len()) else {
                    return Err(unread("it is sparse, and not a matrix of single values".into()));
                };
                let (shape, data) = ([rows, columns], array(values)?);
                let indices = match indices {
                    Indices::Coordinates(both) => Indices::Coordinates(array(both)?),
                    Indices::Compressed { major, offsets, indices } => Indices::Compressed {
                        major,
                        offsets: array(offsets)?,
                        indices: array(indices)?,
                    },
                };
                OpenedTensor::Sparse(Box::new(SparseTensor { shape, indices, data }))
            }
        })
    }

    fn array(&self, view: View<'_>, name: PathBuf, thorough: bool) -> Result<Array> {
        let (file, path) =
            (self.archive.file(), [&self.folder[..], b"data/", view.storage].concat());
        let broken = |problem: &str| damaged(&name, io::Error::other(problem));
        let member =
            self.archive.file_at(&path, &name)?.ok_or_else(|| broken("its storage is missing"))?;
        if member.deflated {
            return Err(Error::invalid(
                &name,
                "it has been compressed; load it with torch, and save it again",
            ));
        } else if thorough {
            io::copy(&mut member.stream(file), &mut io::sink())
                .map_err(|error| damaged(&name, error))?;
        }
        let View { dtype, offset, axes, strides, .. } = view;
        let (size, is_empty) = (dtype.size() as u64, axes.contains(&0));
        let last = axes.iter().zip(&strides).try_fold(offset, |at, (&len, &stride)| {
            at.checked_add(len.saturating_sub(1).checked_mul(stride)?)
        });
        if !is_empty && last.is_none_or(|last| last >= member.size / size) {
            return Err(broken("it reaches past its storage"));
        }
        let start = member.start + if is_empty { 0 } else { offset * size };
        Ok(Array::plain(file.clone(), name, "torch.save", axes, dtype, start).with_strides(strides))
    }
}
