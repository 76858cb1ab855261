//! Remembers, in the user's cache, whether a GPU has given the CPU's bytes.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use spmill_kernels::cuda::{DENSE_PTX, PTX};
use spmill_storage::sys;

use super::user_cache;
use crate::{
    Result,
    exec::backend::cuda::{CudaDevice, DeviceProperties},
};

/// Runs the self-test on the GPU of this number, and returns whether it gave the CPU's bytes. The test is
/// a job, so the layer that runs jobs supplies it.
pub type SelfTest = fn(usize) -> Result<bool>;

/// All that a verdict depends on.
#[derive(Hash, PartialEq, Serialize, Deserialize)]
struct Subject {
    gpu: String,
    uuid: String,
    cuda_version: i32,
    driver: Option<String>,
    spmill: String,
    kernels: u64,
}

#[derive(Serialize, Deserialize)]
struct VerdictFile {
    subject: Subject,
    passed: bool,
}

/// Returns whether a GPU gives the CPU's bytes. The `test` is run unless its outcome is remembered. An
/// error is not an outcome, since it may pass.
pub fn is_sound(device: &CudaDevice, test: SelfTest) -> Result<bool> {
    let gpu = device.properties();
    if let Some(passed) = device.is_sound.get().copied().or_else(|| recall(gpu)) {
        return Ok(*device.is_sound.get_or_init(|| passed));
    }
    let passed = test(gpu.number)?;
    remember(gpu, passed);
    Ok(*device.is_sound.get_or_init(|| passed))
}

/// Keeps a verdict, if the cache can be written. Otherwise the next process tests again.
pub fn remember(gpu: &DeviceProperties, passed: bool) {
    let subject = Subject::of(gpu);
    let Some(path) = subject.path() else { return };
    user_cache::write(&path, &VerdictFile { subject, passed }).ok();
}

fn recall(gpu: &DeviceProperties) -> Option<bool> {
    let subject = Subject::of(gpu);
    let file: VerdictFile = user_cache::read(&subject.path()?)?;
    (file.subject == subject).then_some(file.passed)
}

impl Subject {
    fn of(gpu: &DeviceProperties) -> Self {
        Self {
            gpu: gpu.name.clone(),
            uuid: format!("{:032x}", gpu.uuid),
            cuda_version: gpu.cuda_version,
            driver: sys::gpu_driver_version(),
            spmill: env!("CARGO_PKG_VERSION").into(),
            kernels: digest((PTX, DENSE_PTX)),
        }
    }

    fn path(&self) -> Option<PathBuf> {
        user_cache::path(&format!("self-tests/{:016x}.json", digest(self)))
    }
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
