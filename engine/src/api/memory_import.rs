//! An import from memory to memory, for the bindings. It is the importer that files go through, on
//! files that have no disk behind them.

use spmill_matrix::{Bytes, Codec, Dtype, Kind, Number, with_number};
use spmill_planner::job::{Input, Role};
use spmill_storage::{
    Disk, File, IoContext, NoProgress, Store,
    input::{Keys, Opened},
    npy,
};

use super::standalone::with_io;
use crate::{
    Result, Run, SparseView,
    data::{self, cached_graph::read_whole, graph::Graph},
};

/// The most that an import holds for each entry: the store that is read and, for the entry and
/// its mirror image, the sort's runs, the store that is made, and the result.
const BYTES_PER_ENTRY: u64 = 12 + 2 * (16 + 12 + 12);

/// The same for each row, which has an offset in the store and another in the result.
const BYTES_PER_ROW: u64 = 16;

/// What is imported.
#[derive(Clone, Copy, Debug)]
pub enum Given<'a> {
    /// A sparse matrix.
    Matrix(SparseView<'a>),
    /// An aligned array in C order, with its axes and type. It is edges, or a dense matrix that loses its zeros.
    Array(&'a [u8], &'a [u64], Dtype),
}

/// A matrix that has been imported.
#[derive(Debug)]
pub struct Imported {
    /// Its rows and columns.
    pub shape: [u64; 2],
    /// Its CSR offsets.
    pub offsets: Vec<u64>,
    /// The column of each entry.
    pub columns: Vec<u32>,
    /// The type and the bytes of any weights, in words that align them.
    pub weights: Option<(Dtype, Vec<u64>)>,
    /// Whether it was edges that state no size of their own.
    pub is_unsized: bool,
}

/// Imports `given` as the keys of `input` say, whose path is what messages call it. `run` has the
/// resources and the listeners. Returns `None` if the copies would take over half of the budget.
pub fn import_in_memory(
    run: &Run<'_>,
    given: Given<'_>,
    input: &Input,
    dtype: Option<Dtype>,
) -> Result<Option<Imported>> {
    with_io(&run.job.resources, |io| {
        let half = Bytes(io.memory.0 / 2);
        // Messages call a scratch file by its folder.
        let (disk, scratch) = (&Disk::in_memory(), &*input.path);
        let io = IoContext { disk, scratch, memory: half, progress: &run.monitor, ..io };
        let is_of_weights = dtype.is_none_or(|dtype| dtype == dtype.real());
        if !is_of_weights || half < IoContext::FLOOR || given.import_bytes() > half.0 {
            return Ok(None);
        }
        let source = given.write(io.scratch_file()?, io)?;
        let (store, is_unsized) = match open_as_sparse(source, input)? {
            Opened::Listed(listed) if listed.estimate().rows > half.0 / BYTES_PER_ROW => {
                return Ok(None);
            }
            Opened::Listed(listed) => {
                let to = io.scratch_file()?;
                (listed.import(None, to, Codec::Raw, dtype, io)?, !listed.shape_known())
            }
            Opened::Store(store) => (store, false),
            Opened::Dense(..) | Opened::Encoded(_) => return Ok(None),
        };
        read(&store, dtype, is_unsized).map(Some)
    })
}

impl Given<'_> {
    fn import_bytes(&self) -> u64 {
        match self {
            Self::Matrix(view) => {
                let stats = view.matrix.stats();
                BYTES_PER_ENTRY * stats.nnz + BYTES_PER_ROW * (stats.rows + stats.columns)
            }
            &Self::Array(bytes, axes, dtype) => {
                let for_entries = BYTES_PER_ENTRY / 2 * axes.iter().product::<u64>();
                // Edges have as many rows as their largest id says, however few they are.
                let for_rows = BYTES_PER_ROW.saturating_mul(largest_id(bytes, dtype));
                for_rows.saturating_add(bytes.len() as u64 + for_entries)
            }
        }
    }

    /// Writes it to the empty file `to`, as a store or as an `.npy`.
    fn write(&self, to: File, io: IoContext<'_>) -> Result<File> {
        match *self {
            Self::Matrix(SparseView { matrix, .. }) => {
                let (graph, weights) = (Graph::Borrowed(matrix), matrix.stats().weights);
                graph.write(to.clone(), Codec::Raw, weights, |_, _| true, io.progress)?;
            }
            Self::Array(bytes, axes, dtype) => {
                let header = npy::Header::new(dtype, axes).to_bytes();
                to.write_at(0, &header)?;
                to.write_at(header.len() as u64, bytes)?;
            }
        }
        Ok(to)
    }
}

/// Returns the largest of an array's integers, or 0 if it holds floats.
fn largest_id(bytes: &[u8], dtype: Dtype) -> u64 {
    if dtype.is_float() {
        return 0;
    }
    with_number!(dtype, T => {
        let ids = bytemuck::cast_slice::<_, T>(bytes).iter().map(|id| id.widen());
        ids.fold(0.0, f64::max) as u64
    })
}

fn open_as_sparse(source: File, input: &Input) -> Result<Opened> {
    let mut keys: Keys = data::input::keys(input, Role::Graph)?;
    match Opened::of(source.clone(), None, &keys)? {
        Opened::Dense(..) | Opened::Encoded(_) if keys.reading.kind.is_none() => {
            keys.reading.kind = Some(Kind::Sparse);
            Ok(Opened::of(source, None, &keys)?)
        }
        opened => Ok(opened),
    }
}

fn read(store: &Store, dtype: Option<Dtype>, is_unsized: bool) -> Result<Imported> {
    let stats = store.stats();
    let real = dtype.or(stats.weights).unwrap_or(Dtype::F32);
    let weight_bytes = stats.weights.map_or(0, |_| stats.nnz as usize * real.size());
    let (mut offsets, mut columns) =
        (vec![0; stats.rows as usize + 1], vec![0; stats.nnz as usize]);
    let mut words = vec![0u64; weight_bytes.div_ceil(8)];
    let weights = &mut bytemuck::cast_slice_mut(&mut words)[..weight_bytes];
    read_whole(store, (&mut offsets, &mut columns, weights), real, &NoProgress)?;
    let (shape, weights) = ([stats.rows, stats.columns], stats.weights.map(|_| (real, words)));
    Ok(Imported { shape, offsets, columns, weights, is_unsized })
}
