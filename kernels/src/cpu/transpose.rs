//! Transposes dense blocks.

use spmill_matrix::{Block, BlockMut};

/// The number of rows of `from` that are read side by side. Eight cache lines fit one set of a
/// cache, as they must where the stride is a power of two.
const ABREAST: usize = 8;

/// `to[i, j] = from[j, i]`, for blocks of one type that are small enough to be in a cache.
pub fn transpose(from: Block<&[u8]>, to: BlockMut<'_>) {
    assert_eq!((from.rows(), from.width(), from.dtype()), (to.width(), to.rows(), to.dtype()));
    match from.dtype().size() {
        1 => transpose_as::<u8>(from, to),
        2 => transpose_as::<u16>(from, to),
        4 => transpose_as::<u32>(from, to),
        _ => transpose_as::<u64>(from, to),
    }
}

fn transpose_as<T: bytemuck::Pod>(from: Block<&[u8]>, mut to: BlockMut<'_>) {
    let (rows, width, stride) = (to.rows(), to.width(), to.stride());
    let source = |row: usize| &from.values::<T>()[row * from.stride()..][..rows];
    let (to, grouped) = (to.values_mut::<T>(), width - width % ABREAST);
    for left in (0..grouped).step_by(ABREAST) {
        let sources: [&[T]; ABREAST] = std::array::from_fn(|lane| source(left + lane));
        for (row, to) in (0..rows).zip(to.chunks_mut(stride)) {
            to[left..left + ABREAST].copy_from_slice(&sources.map(|source| source[row]));
        }
    }
    for column in grouped..width {
        to.chunks_mut(stride).zip(source(column)).for_each(|(to, &from)| to[column] = from);
    }
}
