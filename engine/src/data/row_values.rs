//! One value for each row: a scale, a flag or an id. They lie in scratch, because nothing the size
//! of an axis may be resident.

use std::{
    io::{BufWriter, Write},
    marker::PhantomData,
    ops::Range,
};

use bytemuck::Pod;
use spmill_matrix::{Block, BlockMut, Dtype, Shape, Split};
use spmill_storage::{Cursor, Error, File, IoContext, dense::Dense};

use crate::{
    Result,
    exec::slot::{Packer, Part},
};

/// The bytes that a writer of values, or a sequential reader, keeps resident.
pub const BUFFER: usize = 128 << 10;

#[derive(Clone)]
pub struct RowValues(Dense<'static>);

/// The rows that a task is about.
#[derive(Clone)]
pub enum Wanted<'a> {
    Range(Range<u64>),
    /// Row numbers, in non-decreasing order.
    Picked(&'a [u32]),
}

impl Wanted<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Range(rows) => (rows.end - rows.start) as usize,
            Self::Picked(rows) => rows.len(),
        }
    }

    /// Copies the rows out of a matrix, from `column` on.
    pub fn read(&self, matrix: &Dense<'_>, column: u64, into: &mut BlockMut<'_>) -> Result<()> {
        Ok(match self {
            Self::Range(rows) => matrix.read([rows.start, column], into),
            Self::Picked(rows) => matrix.read_picked(rows, column, into),
        }?)
    }
}

impl From<&Range<u64>> for Wanted<'_> {
    fn from(rows: &Range<u64>) -> Self {
        Self::Range(rows.clone())
    }
}

impl RowValues {
    pub fn len(&self) -> u64 {
        self.0.shape().rows()
    }

    pub fn into_vector(self) -> Dense<'static> {
        self.0
    }

    /// Returns the values of some rows, without copying them.
    pub fn part(&self, rows: Range<u64>) -> Self {
        Self(self.0.rows(rows))
    }

    /// Copies the values of `rows` to a slot. Without `values`, the part is empty.
    pub fn load<'s, 'r>(
        values: Option<&Self>,
        rows: impl Into<Wanted<'r>>,
        slot: &mut Packer<'s>,
    ) -> Result<(Part, &'s [u8])> {
        let Some(Self(values)) = values else { return Ok((0..0, &[])) };
        let rows = rows.into();
        let (part, bytes) = slot.input(rows.len() * values.dtype().size());
        rows.read(values, 0, &mut Block::packed(bytes, values.dtype(), [rows.len(), 1]))?;
        Ok((part, bytes))
    }

    /// The values of some rows.
    pub fn get<T: Pod>(&self, rows: Range<u64>) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); (rows.end - rows.start) as usize];
        self.read(rows.start, &mut values).map(|()| values)
    }

    /// Fills `into` with the values from that of row `first` on.
    pub fn read<T: Pod>(&self, first: u64, into: &mut [T]) -> Result<()> {
        let shape = [into.len(), 1];
        Ok(self.0.read(
            [first, 0],
            &mut Block::packed(bytemuck::cast_slice_mut(into), self.0.dtype(), shape),
        )?)
    }

    /// The values of the rows that `ids` lists, which never fall.
    pub fn gather(&self, ids: &Self, io: IoContext<'_>) -> Result<Self> {
        let (dtype, shape) = (self.0.dtype(), ids.0.shape().clone());
        let gathered = Dense::scratch(io.scratch_file()?, shape, dtype, Split::even(1, 1));
        let mut room = vec![0; BUFFER];
        for places in crate::ranges(0..ids.len(), (BUFFER / size_of::<u64>()) as u64) {
            let rows = ids.get(places.clone())?;
            let mut values = Block::packed(&mut room[..], dtype, [rows.len(), 1]);
            self.0.read_picked(&rows, 0, &mut values)?;
            gathered.write([places.start, 0], values.view())?;
        }
        Ok(Self(gathered))
    }

    /// All the values, in order.
    pub fn iter<T: Pod>(&self) -> impl Iterator<Item = Result<T>> {
        crate::ranges(0..self.len(), (BUFFER / size_of::<T>()) as u64).flat_map(|rows| {
            let (values, failure) = self
                .get(rows)
                .map_or_else(|error| (vec![], Some(Err(error))), |values| (values, None));
            values.into_iter().map(Ok).chain(failure)
        })
    }
}

/// Writes values of `dtype`, given as `T`s of its size.
pub struct RowWriter<T> {
    file: File,
    writer: BufWriter<Cursor>,
    dtype: Dtype,
    value: PhantomData<T>,
}

impl<T: Pod> RowWriter<T> {
    pub fn new(dtype: Dtype, io: IoContext<'_>) -> Result<Self> {
        let file = io.scratch_file()?;
        Ok(Self {
            writer: BufWriter::with_capacity(BUFFER, file.writer(0)),
            file,
            dtype,
            value: PhantomData,
        })
    }

    #[inline]
    pub fn push(&mut self, value: T) -> spmill_storage::Result<()> {
        self.writer
            .write_all(bytemuck::bytes_of(&value))
            .map_err(Error::io("write", self.file.path()))
    }

    pub fn finish(mut self) -> Result<RowValues> {
        self.writer.flush().map_err(Error::io("write", self.file.path()))?;
        let shape = Shape::new(&[self.file.size() / self.dtype.size() as u64])
            .map_err(crate::Error::job)?;
        Ok(RowValues(Dense::scratch(self.file, shape, self.dtype, Split::even(1, 1))))
    }
}
