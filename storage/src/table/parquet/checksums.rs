//! Checks the CRC of every page, even in columns that nothing reads.

use std::{io, ops::Range};

use super::{
    Footer, label,
    thrift::{I32, Thrift, malformed},
};
use crate::io::{File, Result};

pub(crate) fn verify(file: File) -> Result<()> {
    let (footer, headings) = Footer::with_headings(file)?;
    for group in footer.groups() {
        let group = group?;
        for (chunk, heading) in
            group.chunks.iter().zip(&headings).filter(|_| !group.rows.is_empty())
        {
            let damaged = |error| {
                let column = label(heading);
                footer.file.invalid(format!(
                    "row {} (from 0) or later: {column} is damaged ({error}); copy or save it \
                     again",
                    group.rows.start
                ))
            };
            verify_pages(&footer.file, chunk.bytes())
                .map_err(|error| error.downcast().unwrap_or_else(damaged))?;
        }
    }
    Ok(())
}

fn verify_pages(file: &File, chunk: Range<u64>) -> io::Result<()> {
    let mut thrift = Thrift::new(file, chunk.clone());
    while thrift.position() < chunk.end {
        let (mut len, mut expected, mut id) = (0, None, 0);
        while let Some(field) = thrift.field(&mut id)? {
            match field {
                (3, I32) => len = thrift.count()?,
                (4, I32) => expected = Some(thrift.integer()? as u32),
                (_, kind) => thrift.skip(kind)?,
            }
        }
        let mut crc = crc32fast::Hasher::new();
        thrift.bytes(len, |piece| crc.update(piece))?;
        if expected.is_some_and(|expected| expected != crc.finalize()) {
            return Err(malformed("a page fails its checksum"));
        }
    }
    Ok(())
}
