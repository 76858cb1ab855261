//! Stopped work goes on from where it was, to the bytes of a clean run.

mod inputs;
mod job;

use spmill_matrix::{Bytes, Codec, Dtype, mix};
use spmill_storage::{Disk, Error, IoContext, Store, StoreWriter, checkpoint::Journal};

use self::job::Job;
use crate::rig::{Rig, bytes_of};

#[test]
fn a_writer_goes_on_from_its_last_sound_snapshot() {
    const ROWS: u32 = 60_000;
    for (weights, codec) in [(Some(Dtype::F64), Codec::Raw), (None, Codec::Zstd)] {
        let job = Job::new((8, 1), |io: IoContext<'_>| {
            let (file, shape) = (io.checkpoint.child("store").file(io)?, [ROWS.into(), 1 << 30]);
            let (mut writer, first) = StoreWriter::resume(file, shape, weights, codec, io)?;
            for row in first.unwrap_or(0)..ROWS {
                if row % 500 == 0 {
                    io.progress.advance(500)?;
                    writer.save(&row, io)?;
                }
                let bits = mix(row.into());
                for at in 0..bits as u32 % 16 {
                    writer.push(row, at << 26 | (bits >> (20 + at)) as u32 >> 6, bits as f64)?;
                }
            }
            Ok(bytes_of(writer.finish()?.file()))
        });
        job.assert_resumes(&[(8, 1); 3]);
    }
}

#[test]
fn a_lost_store_is_not_complete_when_its_second_making_stops_at_the_same_size() {
    let rig = Rig::new();
    let (journal, _) = Journal::open(&Disk::new(None), rig.path("work"), "job", false).unwrap();
    let (checkpoint, io) = (journal.checkpoint().child("store"), rig.io(Bytes::mib(8), 1));
    let file = checkpoint.file(io).unwrap();
    let whole = || {
        let make =
            |file, _: IoContext<'_>| StoreWriter::new(file, [3, 3], None, Codec::Raw)?.finish();
        bytes_of(Store::once(&checkpoint, file.clone(), io, make).unwrap().file())
    };
    let right = whole();

    file.clear().unwrap();
    let stopped = Store::once(&checkpoint, file.clone(), io, |file, _| {
        file.write_at(0, &vec![0; right.len()])?;
        Err(Error::Cancelled)
    });
    assert!(matches!(stopped, Err(Error::Cancelled)));
    assert_eq!(whole(), right);
}
