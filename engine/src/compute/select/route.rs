//! Moves rows to any places, with no random access to a file.
//!
//! The source is read once, in order. The result is made in blocks that fit the memory, and if there
//! are several, each row waits for its block in that block's own stretch of a scratch file.

use bytemuck::{Pod, Zeroable};
use spmill_matrix::Block;
use spmill_storage::{Buffer, File, Record, Sorter, Unit, dense::Dense};

use crate::{Result, compute::copy::write_rows, exec::host::ExecContext};

/// The bytes of rows that are read at a time.
const BATCH: usize = 256 << 10;

/// The most bytes that wait in memory for one block.
const QUEUE: usize = 1 << 20;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Move {
    pub from: u32,
    pub to: u32,
}

impl Record for Move {
    fn key(&self) -> u64 {
        self.from.into()
    }
}

/// Carries out `moves`, of which no two end in one place. Values that none reaches are `blank`, or
/// zero. It takes half the memory, and a little more.
pub fn run(
    exec: &ExecContext<'_>,
    from: &Dense<'_>,
    mut moves: Sorter<'_, Move>,
    blank: Option<&[u8]>,
    to: &Dense<'_>,
) -> Result<()> {
    let (io, dtype) = (exec.io, from.dtype());
    let (rows, width) = (to.shape().rows() as usize, to.shape().columns() as usize);
    if rows == 0 || width == 0 {
        return Ok(());
    }
    let row_bytes = width * dtype.size();
    let record = size_of::<u32>() + row_bytes;
    exec.machine.require(16 * width as u64 * dtype.size().max(to.dtype().size()) as u64)?;
    // Every block has a queue of at least one row, so a block has no fewer rows than there are blocks.
    let room = io.memory.0 as usize / 3;
    let block_rows = (room / record).min(rows);
    let blocks = rows.div_ceil(block_rows);
    exec.machine.require(3 * (record * rows.isqrt().min(blocks)) as u64)?;

    let batch_rows = (BATCH / record).clamp(1, rows);
    let mut batch = Buffer::new(batch_rows * record)?;
    let mut memory = Buffer::new(block_rows.max(blocks) * record)?;
    let clear = |block: &mut [u8]| match blank {
        Some(blank) => block.chunks_mut(blank.len()).for_each(|value| value.copy_from_slice(blank)),
        None => block.fill(0),
    };
    let queues = (blocks > 1).then(|| {
        io.scratch_file().map(|file| Queues::new(file, blocks, block_rows, record, memory.len()))
    });
    let mut queues = queues.transpose()?;
    if queues.is_none() && blank.is_some() {
        clear(&mut memory[..rows * row_bytes]);
    }

    io.progress.begin("moving rows", moves.count() + rows as u64, Unit::Rows);
    moves.drain(|moves| {
        moves.chunks(batch_rows).try_for_each(|moves| {
            let ids: Vec<u32> = moves.iter().map(|each| each.from).collect();
            from.read_picked(
                &ids,
                0,
                &mut Block::packed(&mut batch[..], dtype, [ids.len(), width]),
            )?;
            for (&Move { to, .. }, row) in moves.iter().zip(batch.chunks(row_bytes)) {
                match &mut queues {
                    Some(queues) => queues.push(&mut memory, to as usize, row)?,
                    None => memory[to as usize * row_bytes..][..row_bytes].copy_from_slice(row),
                }
            }
            io.progress.advance(moves.len() as u64)
        })
    })?;
    if let Some(queues) = &queues {
        (0..blocks).try_for_each(|block| queues.flush(&memory, block))?;
    }

    for block in 0..blocks {
        let len = block_rows.min(rows - block * block_rows);
        let values = &mut memory[..len * row_bytes];
        if let Some(queues) = &queues {
            clear(values);
            queues.replay(block, &mut batch, |place, row| {
                values[place * row_bytes..][..row_bytes].copy_from_slice(row)
            })?;
        }
        write_rows(
            exec.cpu.isa,
            Block::packed(&*values, dtype, [len, width]),
            to,
            [(block * block_rows) as u64, 0],
        )?;
        io.progress.advance(len as u64)?;
    }
    Ok(())
}

/// Rows on their way to their blocks. A record is a row's place in its block, and then the row.
struct Queues {
    file: File,
    block_rows: usize,
    record: usize,
    /// The records that each queue holds in memory.
    capacity: usize,
    /// The records that each block has been sent.
    counts: Vec<usize>,
}

impl Queues {
    fn new(file: File, blocks: usize, block_rows: usize, record: usize, memory: usize) -> Self {
        let capacity = ((memory / blocks).min(QUEUE) / record).max(1);
        Self { file, block_rows, record, capacity, counts: vec![0; blocks] }
    }

    fn push(&mut self, memory: &mut [u8], to: usize, row: &[u8]) -> spmill_storage::Result<()> {
        let (block, place) = (to / self.block_rows, (to % self.block_rows) as u32);
        let held = self.counts[block] % self.capacity;
        if held == 0 {
            self.flush(memory, block)?;
        }
        let record = &mut memory[(block * self.capacity + held) * self.record..][..self.record];
        record[..4].copy_from_slice(&place.to_ne_bytes());
        record[4..].copy_from_slice(row);
        self.counts[block] += 1;
        Ok(())
    }

    /// Writes the records that a block has in memory.
    fn flush(&self, memory: &[u8], block: usize) -> spmill_storage::Result<()> {
        let Some(last) = self.counts[block].checked_sub(1) else { return Ok(()) };
        let (first, held) = (last - last % self.capacity, last % self.capacity + 1);
        self.file.write_at(
            self.position(block, first),
            &memory[block * self.capacity * self.record..][..held * self.record],
        )
    }

    fn replay(
        &self,
        block: usize,
        buffer: &mut [u8],
        mut place: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        for records in
            crate::ranges(0..self.counts[block] as u64, (buffer.len() / self.record) as u64)
        {
            let bytes = &mut buffer[..(records.end - records.start) as usize * self.record];
            self.file.read_at(self.position(block, records.start as usize), bytes)?;
            for (at, row) in bytes.chunks(self.record).filter_map(<[u8]>::split_first_chunk) {
                place(u32::from_ne_bytes(*at) as usize, row);
            }
        }
        Ok(())
    }

    fn position(&self, block: usize, record: usize) -> u64 {
        ((block * self.block_rows + record) * self.record) as u64
    }
}
