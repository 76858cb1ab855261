//! The `.spm` store. Its checksums are made good first, so that damage reaches the code behind them.

#![no_main]

use std::ops::Range;

use spmill_fuzz::{Choices, Rig, allowed, sow};
use spmill_matrix::{Codec, Dtype};
use spmill_storage::{
    Result, Store, StoreWriter,
    input::{Keys, Opened},
};
use twox_hash::XxHash3_64;

/// The bytes of a place, and where an index's lists of them begin, from `docs/format.md`.
const PLACE: usize = 24;
const LISTS: usize = 71;

libfuzzer_sys::fuzz_target!(init: sow("store", seeds()), |input: &[u8]| {
    let Some((choices, bytes)) = Choices::split(input) else { return };
    let mut bytes = bytes.to_vec();
    reseal(&mut bytes);
    allowed(Rig::new().read(".spm", &bytes, &choices.keys()));

    let rig = Rig::new();
    if let Some(Opened::Store(store)) = allowed(rig.open(".spm", &bytes, &Keys::default())) {
        let read = allowed(read_ends(&store));
        assert!(read.is_some() || store.verify(&rig).is_err(), "it is sound, but unreadable");
    }
});

/// Reads out of order and unverified, as a product does.
fn read_ends(store: &Store) -> Result<()> {
    let (stats, mut reader) = (store.stats(), store.reader());
    let (rows, entries) = (stats.rows.min(3) as usize, stats.nnz.min(3) as usize);
    for (row, entry) in [(stats.rows - rows as u64, stats.nnz - entries as u64), (0, 0)] {
        let (mut offsets, mut columns) = (vec![0; rows + 1], vec![0; entries]);
        reader.offsets(row, &mut offsets)?;
        reader.entries(entry, &mut columns, &mut vec![0; 4 * entries], Dtype::F32)?;
        assert!(offsets.is_sorted() && offsets[rows] <= stats.nnz);
        assert!(columns.iter().all(|&column| u64::from(column) < stats.columns));
    }
    Ok(())
}

/// Recomputes the checksums of the blocks, the pages and the index, as far as they can be found.
fn reseal(file: &mut [u8]) -> Option<()> {
    let end = file.len().checked_sub(8)?;
    let index = end.checked_sub(number::<8>(file, end)?)?;
    let mut at = index + LISTS;
    for _stream in 0..3 {
        let pages = number::<8>(file, at).unwrap_or(0).min(end.saturating_sub(at) / PLACE);
        for page in (at + 8..).step_by(PLACE).take(pages) {
            for block in contents(file, page).unwrap_or(0..0).step_by(PLACE) {
                contents(file, block).and_then(|stored| seal(file, stored, block + 16));
            }
            contents(file, page).and_then(|stored| seal(file, stored, page + 16));
        }
        at += 8 + pages * PLACE;
    }
    let checksum = end.checked_sub(8)?;
    seal(file, index..checksum, checksum)
}

/// The bytes that the place at `place` names, if the file has them.
fn contents(file: &[u8], place: usize) -> Option<Range<usize>> {
    let start = number::<8>(file, place)?;
    let end = start.checked_add(number::<4>(file, place + 8)?)?;
    (end <= file.len()).then_some(start..end)
}

fn seal(file: &mut [u8], stored: Range<usize>, at: usize) -> Option<()> {
    let checksum = XxHash3_64::oneshot(file.get(stored)?);
    *file.get_mut(at..)?.first_chunk_mut()? = checksum.to_le_bytes();
    Some(())
}

fn number<const BYTES: usize>(file: &[u8], at: usize) -> Option<usize> {
    let bytes: &[u8; BYTES] = file.get(at..)?.first_chunk()?;
    Some(bytes.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
}

/// The last has two blocks in each stream, and is still small.
fn seeds() -> [Vec<u8>; 5] {
    let stores = [
        (0, None, Codec::Raw),
        (3, None, Codec::Raw),
        (3, Some(Dtype::F32), Codec::Raw),
        (60, Some(Dtype::F64), Codec::Zstd),
        (8200, Some(Dtype::F32), Codec::Zstd),
    ];
    stores.map(|(nodes, weights, codec)| {
        let file = Rig::new().io().scratch_file().unwrap();
        let mut writer = StoreWriter::new(file.clone(), [nodes.into(); 2], weights, codec).unwrap();
        for entry in 0..2 * nodes {
            writer.push(entry / 2, entry % 2, 1.0).unwrap();
        }
        writer.finish().unwrap();
        file.window(0..file.size()).unwrap().to_vec()
    })
}
