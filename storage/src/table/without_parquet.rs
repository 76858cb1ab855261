//! The stand-in for the Parquet reader in a build without the `parquet` feature. It refuses every
//! file.

use std::sync::Arc;

use super::{Heading, PartScan, RowParser, TablePart};
use crate::{
    checkpoint::IoContext,
    io::{File, Result},
};

pub(crate) enum ParquetSizes {}
pub(crate) enum Footer {}

pub(super) fn survey(parts: &[TablePart]) -> Result<(ParquetSizes, Vec<Heading>, u64)> {
    Footer::read(parts[0].open()?).map(|footer| match footer {})
}

pub(super) fn verify(file: File) -> Result<()> {
    Footer::read(file).map(drop)
}

pub(super) fn each_value(
    file: File,
    _: &[&str],
    _: impl FnMut(&str, &[u8]) -> Result<()>,
) -> Result<()> {
    Footer::read(file).map(drop)
}

impl ParquetSizes {
    pub fn memory_needed(&self, _: usize) -> u64 {
        match *self {}
    }
}

impl Footer {
    pub fn read(file: File) -> Result<Self> {
        Err(file.invalid("this build reads no Parquet; turn on spmill's feature `parquet`"))
    }

    pub fn rows(&self) -> u64 {
        match *self {}
    }

    pub fn by_group(&self) -> std::iter::Empty<Result<Self>> {
        match *self {}
    }

    pub fn scan<'a, R: RowParser + 'a>(
        &self,
        _: &[Heading],
        _: &[usize],
        _: Arc<R>,
        _: u64,
        _: IoContext<'a>,
    ) -> Result<Box<dyn PartScan<R::Batch> + 'a>> {
        match *self {}
    }
}
