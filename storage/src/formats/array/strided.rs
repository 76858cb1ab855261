//! Arrays whose values do not lie side by side, such as some columns of a wider one.

use std::io::{self, Read};

use super::Array;
use crate::io::File;

/// The number of bytes that are read at a time.
const WINDOW: u64 = 16 << 10;

impl Array {
    /// Says how many values apart its neighbours lie along each axis. They must all be in the file.
    pub(super) fn with_strides(self, strides: Vec<u64>) -> Self {
        // This folds over the axes, from the fastest, while each stride is the size of those before it.
        let packed = |size: u64, (&len, &stride): (&u64, &u64)| {
            (len == 1 || stride == size).then_some(size.saturating_mul(len))
        };
        let axes = || self.axes.iter().zip(&strides);
        if self.count() == 0 || axes().try_rfold(1, packed).is_some() {
            self
        } else if axes().try_fold(1, packed).is_some() {
            Self { fortran_order: true, ..self }
        } else {
            Self { strides: Some(strides), ..self }
        }
    }
}

/// Streams the values of a strided array in C order.
pub(super) struct StridedReader {
    file: File,
    start: u64,
    size: u64,
    /// The length and the stride of each axis.
    axes: Vec<(u64, u64)>,
    /// The number of bytes that have been given.
    done: u64,
    /// Some of the file, and where that starts.
    window: (Vec<u8>, u64),
}

impl StridedReader {
    /// Begins at the value with the index `first`.
    pub fn new(array: &Array, strides: &[u64], first: u64) -> Self {
        let axes = array.axes.iter().copied().zip(strides.iter().copied()).collect();
        let (file, size) = (array.file.clone(), array.scalar.size as u64);
        Self { file, start: array.start, size, axes, done: first * size, window: (Vec::new(), 0) }
    }

    /// Returns where the next byte lies in the file, and how many of those that follow it are wanted too.
    fn next_run(&self) -> (u64, u64) {
        let (index, within) = (self.done / self.size, self.done % self.size);
        let step = |(offset, rest): (u64, u64), &(len, stride): &(u64, u64)| {
            (offset + rest % len * stride, rest / len)
        };
        let (offset, _) = self.axes.iter().rfold((0, index), step);
        let values = match self.axes.last() {
            Some(&(len, 1)) => len - index % len,
            _ => 1,
        };
        (self.start + offset * self.size + within, values * self.size - within)
    }
}

/// The caller knows the number of values, and asks for no more.
impl Read for StridedReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let (at, run) = self.next_run();
        let (bytes, first) = &mut self.window;
        if !(*first..*first + bytes.len() as u64).contains(&at) {
            bytes.resize(WINDOW.min(self.file.size() - at) as usize, 0);
            self.file.read_at(at, bytes).map_err(io::Error::other)?;
            *first = at;
        }
        let len = (&bytes[(at - *first) as usize..]).take(run).read(into)?;
        self.done += len as u64;
        Ok(len)
    }
}
