//! Reads the caller's strided array as if it were a file in C order.

use std::ops::Range;

use crate::io::TRANSIT;

/// An array with a stride in bytes along each axis, as in NumPy. A stride may be zero or negative.
#[derive(Clone, Debug)]
pub struct Strided<'a> {
    /// All the bytes from the value at the lowest address to the value at the highest.
    pub bytes: &'a [u8],
    /// The offset in `bytes` of the value whose indices are all 0.
    pub origin: usize,
    /// The length and the stride of each axis.
    pub axes: Vec<(usize, isize)>,
    /// If the array is a mapped file, a function that unmaps the pages under some of its bytes, so
    /// that they stop counting as resident.
    pub release: Option<fn(&[u8])>,
}

/// The system maps up to this many bytes around a page that is touched.
const AROUND: usize = 2 << 20;

impl Strided<'_> {
    /// Fills each of `runs`, which is a position in C order and a buffer, with consecutive values
    /// of `size` bytes.
    pub(super) fn gather<'r>(
        &self,
        runs: impl Iterator<Item = (usize, &'r mut [u8])>,
        size: usize,
    ) {
        let &(width, step) = self.axes.last().expect("it has a shape");
        let mut touched = None::<Range<usize>>;
        for (mut position, mut rest) in runs {
            while !rest.is_empty() {
                let most = TRANSIT / step.unsigned_abs().max(size);
                let len = (width - position % width).min(rest.len() / size).min(most.max(1));
                let into = rest.split_off_mut(..len * size).expect("it fits");
                let first = self.locate(position);
                let at = |index: usize| first.wrapping_add_signed(index as isize * step);
                match size {
                    _ if step == size as isize => {
                        into.copy_from_slice(&self.bytes[first..][..into.len()])
                    }
                    4 => self.pick::<4>(into, at),
                    8 => self.pick::<8>(into, at),
                    2 => self.pick::<2>(into, at),
                    _ => self.pick::<1>(into, at),
                }
                let low = first.min(at(len - 1));
                let high = first.max(at(len - 1)) + size;
                let span = touched
                    .take()
                    .map_or(low..high, |span| span.start.min(low)..span.end.max(high));
                if span.len() >= TRANSIT {
                    self.give_back(span);
                } else {
                    touched = Some(span);
                }
                position += len;
            }
        }
        if let Some(span) = touched {
            self.give_back(span);
        }
    }

    fn locate(&self, mut position: usize) -> usize {
        self.axes.iter().rev().fold(self.origin, |at, &(len, step)| {
            let index = position % len;
            position /= len;
            at.wrapping_add_signed(index as isize * step)
        })
    }

    fn pick<const SIZE: usize>(&self, into: &mut [u8], at: impl Fn(usize) -> usize) {
        for (index, value) in into.as_chunks_mut::<SIZE>().0.iter_mut().enumerate() {
            value.copy_from_slice(&self.bytes[at(index)..][..SIZE]);
        }
    }

    /// Unmaps the pages that reading `span` may have mapped, if the array is a mapped file.
    fn give_back(&self, span: Range<usize>) {
        let span = span.start.saturating_sub(AROUND)..self.bytes.len().min(span.end + AROUND);
        if let Some(release) = self.release {
            release(&self.bytes[span]);
        }
    }
}
