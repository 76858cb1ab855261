//! What the system says of NVIDIA's driver, without loading it.

use std::{fs, path::Path, sync::OnceLock};

/// Whether the driver has made its device file, on Linux or under WSL.
pub fn has_gpu_driver() -> bool {
    static FOUND: OnceLock<bool> = OnceLock::new();
    *FOUND
        .get_or_init(|| ["/dev/nvidiactl", "/dev/dxg"].iter().any(|path| Path::new(path).exists()))
}

/// The line that names the driver's release.
pub fn gpu_driver_version() -> Option<String> {
    let text = fs::read_to_string("/proc/driver/nvidia/version").ok()?;
    text.lines().next().map(Into::into)
}
