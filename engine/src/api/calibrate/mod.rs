//! Measures this machine's rates, and keeps them in the user's cache.

mod measure;

use std::{
    fmt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use spmill_matrix::Bytes;
use spmill_planner::schedule::Rates;

use crate::{
    Error, ErrorKind, Result,
    exec::host::{rates::RatesFile, user_cache},
};

/// The rates that [`calibrate`] measured. It prints as a table, and serialises as the file that is kept.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Calibration {
    #[serde(flatten)]
    rates: RatesFile,
    #[serde(skip)]
    file: PathBuf,
}

/// Times the disk under `folder`, memory, the kernel and the first GPU's start and link, in a few seconds.
/// Processes that start later plan with these rates.
pub fn calibrate(folder: impl AsRef<Path>) -> Result<Calibration> {
    let homeless = "there is nowhere to keep the rates; set XDG_CACHE_HOME";
    let file = RatesFile::path().ok_or_else(|| Error::new(ErrorKind::Io, homeless))?;
    let [disk_read, disk_write, cache_read, cache_write] = measure::disk(folder.as_ref())?;
    let ([fresh_memory, kernel, narrow_kernel], gpu) = (measure::memory()?, measure::gpu()?);
    let (link, gpu_setup) = gpu.unzip();
    let link = link.unwrap_or(Rates::DEFAULT.link);
    let bytes_per_second = Rates {
        disk_read,
        disk_write,
        cache_read,
        cache_write,
        fresh_memory,
        kernel,
        narrow_kernel,
        link,
    };

    let calibration = Calibration { rates: RatesFile::new(bytes_per_second, gpu_setup), file };
    user_cache::write(&calibration.file, &calibration)?;
    Ok(calibration)
}

impl fmt::Display for Calibration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rates = &self.rates.bytes_per_second;
        let link = self.rates.link_measured.then_some(("GPU link", rates.link));
        let others = [
            ("disk, reading", rates.disk_read),
            ("disk, writing", rates.disk_write),
            ("file cache, reading", rates.cache_read),
            ("file cache, writing", rates.cache_write),
            ("fresh memory", rates.fresh_memory),
            ("kernel, wide rows", rates.kernel),
            ("kernel, narrow rows", rates.narrow_kernel),
        ];
        for (name, rate) in others.into_iter().chain(link) {
            writeln!(f, "{name:20} {:>10}/s", Bytes(rate as u64).to_string())?;
        }
        if let Some(setup) = self.rates.gpu_setup {
            let [pinning, context] = [setup.pinning_bytes_per_second as u64, setup.context_bytes]
                .map(|bytes| Bytes(bytes).to_string());
            writeln!(f, "{:20} {pinning:>10}/s", "pinning memory")?;
            writeln!(f, "{:20} {:>10.2} s", "GPU start", setup.start_seconds)?;
            writeln!(f, "{:20} {context:>10}", "GPU context")?;
        }
        write!(f, "kept in {}", self.file.display())
    }
}
