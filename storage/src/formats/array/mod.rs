//! Arrays of numbers in any container: an `.npy` file, a member of an archive, a safetensors file,
//! a file from `torch.save`, or a file of raw values.

mod archive;
mod decode;
pub(crate) mod safetensors;
mod scalar;
mod strided;
pub(crate) mod torch;

use std::{
    io::{self, Read},
    mem,
    path::{Path, PathBuf},
};

use spmill_matrix::Dtype;

pub(crate) use self::{
    archive::Archive,
    scalar::{StoredType, to_reals},
};
use self::{archive::Member, strided::StridedReader};
use super::npy::Header;
use crate::{
    io::{Error, File, Progress, ReadAhead, Result},
    text::quote,
};

/// The number of bytes that are read at a time while skipping.
const PIECE: usize = 256 << 10;

/// An array whose header has been read, and whose length has been checked against its file.
#[derive(Clone, Debug)]
pub(crate) struct Array {
    file: File,
    /// The array's name in messages, such as `data.npz:edge_index`.
    name: PathBuf,
    format: &'static str,
    pub scalar: StoredType,
    pub axes: Vec<u64>,
    /// Whether the first axis varies fastest.
    pub fortran_order: bool,
    /// The distance between neighbours along each axis, in values, if they lie in neither order.
    strides: Option<Vec<u64>>,
    /// The offset of the values in the member if there is one, and otherwise in the file.
    start: u64,
    member: Option<Member>,
}

impl Array {
    /// Opens an `.npy` file.
    pub fn npy(file: File) -> Result<Self> {
        Self::with_header(file.path().into(), file, None)
    }

    /// Opens a file that holds nothing but values, in C order.
    pub fn raw(file: File, axes: &[u64], dtype: Dtype) -> Result<Self> {
        let (name, size) = (file.path().into(), file.size());
        Self::plain(file, name, "array", axes.into(), dtype, 0).ending_at(size)
    }

    fn plain(
        file: File,
        name: PathBuf,
        format: &'static str,
        axes: Vec<u64>,
        dtype: Dtype,
        start: u64,
    ) -> Self {
        let scalar = dtype.into();
        Self {
            file,
            name,
            format,
            scalar,
            axes,
            fortran_order: false,
            strides: None,
            start,
            member: None,
        }
    }

    fn with_header(name: PathBuf, file: File, member: Option<Member>) -> Result<Self> {
        let invalid = |problem: String| Error::invalid(&name, problem);
        let (format, size, mut stream) = match &member {
            Some(member) => (".npz member", member.size, member.stream(&file)),
            None => ("array", file.size(), Box::new(file.reader(0)) as _),
        };
        let (Header { descr, fortran_order, shape: axes }, start) =
            Header::read(&mut stream).map_err(invalid)?;
        let scalar = StoredType::parse(&descr).map_err(|holds| invalid(format!("it {holds}")))?;
        // With at most one axis longer than 1, the two orders are the same.
        let fortran_order = fortran_order && axes.iter().filter(|&&axis| axis > 1).count() > 1;
        Self { file, name, format, scalar, axes, fortran_order, strides: None, start, member }
            .ending_at(size)
    }

    fn ending_at(self, end: u64) -> Result<Self> {
        let needed = self.start.saturating_add(self.bytes());
        let cause = match needed.cmp(&end) {
            std::cmp::Ordering::Equal => return Ok(self),
            _ if self.start == 0 => "correct the `shape` or the `dtype`, or copy the file again",
            std::cmp::Ordering::Greater => "it is damaged or cut off, so copy or save it again",
            std::cmp::Ordering::Less => "something else follows them, so save the array alone",
        };
        Err(self.invalid(format!(
            "{} values of {} end at byte {needed}, but it ends at byte {end}; {cause}",
            self.shape_text(),
            self.scalar.dtype
        )))
    }

    pub fn name(&self) -> &Path {
        &self.name
    }

    pub fn invalid(&self, problem: impl Into<String>) -> Error {
        Error::invalid(&self.name, problem)
    }

    /// The shape as messages give it, such as `3 x 4`.
    pub fn shape_text(&self) -> String {
        let axes: Vec<_> = self.axes.iter().map(u64::to_string).collect();
        if axes.is_empty() { "1".into() } else { axes.join(" x ") }
    }

    /// The number of values.
    pub fn count(&self) -> u64 {
        self.axes.iter().fold(1, |count, &axis| count.saturating_mul(axis))
    }

    /// The size of the values in bytes, as they were saved.
    pub fn bytes(&self) -> u64 {
        self.count().saturating_mul(self.scalar.size as u64)
    }

    /// Streams the values in their stored order, starting with the one at `first`.
    pub fn values(&self, first: u64, progress: &dyn Progress) -> Result<ValueReader> {
        if let Some(strides) = &self.strides {
            let stream = Box::new(StridedReader::new(self, strides, first));
            return Ok(ValueReader { array: self.clone(), stream, buffer: Vec::new() });
        }
        let at = self.start + first * self.scalar.size as u64;
        let (stream, skipped) = match &self.member {
            // A member's checksum covers all its bytes, so it is read from its start.
            Some(member) => (member.stream(&self.file), at),
            None => (Box::new(self.file.reader(at)) as _, 0),
        };
        let mut values = ValueReader { array: self.clone(), stream, buffer: Vec::new() };
        for done in (0..skipped).step_by(PIECE) {
            values.take((skipped - done).min(PIECE as u64) as usize)?;
            progress.advance(0)?;
        }
        Ok(values)
    }
}

/// An array's values, read in order. Reading a member's last value checks its CRC.
pub(crate) struct ValueReader {
    pub array: Array,
    stream: Box<dyn Read + Send>,
    /// The words make the buffer aligned for any type.
    buffer: Vec<u64>,
}

impl ValueReader {
    /// Reads on another thread from here on, if there is a disk or an inflater to wait for. That takes
    /// [`ReadAhead::FOOTPRINT`].
    pub fn read_ahead(&mut self) {
        let Array { file, member, .. } = &self.array;
        let waits = file.reads_directly() || member.is_some_and(|member| member.deflated);
        if waits && self.array.bytes() > ReadAhead::FOOTPRINT {
            let stream = mem::replace(&mut self.stream, Box::new(io::empty()));
            self.stream = Box::new(ReadAhead::new(stream));
        }
    }

    /// The bytes of the next `count` values, as the array's `dtype`.
    pub fn native(&mut self, count: usize) -> Result<&[u8]> {
        let scalar = self.array.scalar;
        Ok(scalar.make_native(self.take(count * scalar.size)?))
    }

    /// Reads the next values of an array of integers. A negative one wraps around, and so fails any
    /// check of an upper bound.
    pub fn integers(&mut self, into: &mut [u64]) -> Result<()> {
        let dtype = self.array.scalar.dtype;
        self.native(into.len()).map(|bytes| scalar::to_integers(bytes, dtype, into))
    }

    pub fn reals(&mut self, into: &mut [f64]) -> Result<()> {
        let dtype = self.array.scalar.dtype;
        self.native(into.len()).map(|bytes| to_reals(bytes, dtype, into))
    }

    fn take(&mut self, len: usize) -> Result<&mut [u8]> {
        self.buffer.resize(self.buffer.len().max(len.div_ceil(8)), 0);
        let bytes = &mut bytemuck::cast_slice_mut(&mut self.buffer)[..len];
        self.stream.read_exact(bytes).map_err(|error| damaged(&self.array.name, error))?;
        Ok(bytes)
    }
}

fn damaged(name: &Path, error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| {
        Error::invalid(name, format!("it is damaged ({error}); copy or save it again"))
    })
}

/// The number of arrays in a file and the first of their names, for error messages.
#[derive(Default)]
struct Names {
    count: u64,
    first: Vec<String>,
}

impl Names {
    /// The most names that a message lists.
    const SHOWN: usize = 16;

    fn add(&mut self, name: &[u8]) {
        self.count += 1;
        if self.first.len() < Self::SHOWN {
            self.first.push(quote(name));
        }
    }

    /// The error for a file that lacks the array `wanted`, or that has several arrays when none was
    /// named.
    fn lacks(&self, wanted: Option<&str>, file: &File) -> Error {
        let rest = self.count - self.first.len() as u64;
        let more = if rest > 0 { format!(" and {rest} more") } else { String::new() };
        let names = self.first.join(", ") + &more;
        let path = file.path().display();
        file.invalid(match wanted {
            _ if self.count == 0 => "it holds no arrays; save it again".into(),
            Some(wanted) => format!("it has no array `{wanted}`; name one of {names}"),
            None => format!(
                "it holds the arrays {names}; name one, as {path}:NAME, or write a sparse matrix \
                 with scipy.sparse.save_npz"
            ),
        })
    }
}

/// The name in messages of one array in a file of several.
fn member_name(file: &File, member: &str) -> PathBuf {
    let mut name = file.path().as_os_str().to_owned();
    name.push(format!(":{}", member.replace(char::is_control, "\u{fffd}")));
    name.into()
}
