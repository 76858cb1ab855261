//! The GPUs that the driver knows.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};

use super::sys::{CUdevice, CUdevice_attribute as Attribute, CUpointer_attribute};

use spmill_kernels::cuda::Address;

use super::library::Api;
use crate::{Error, ErrorKind, Result};

/// The version of the driver that first reads our PTX.
const LEAST_DRIVER: c_int = 12_000;

#[derive(Clone, Debug)]
pub struct DeviceProperties {
    pub number: usize,
    pub name: String,
    pub uuid: u128,
    pub memory: u64,
    pub capability: (i32, i32),
    /// The newest CUDA that its driver runs, such as 12040 for 12.4.
    pub cuda_version: i32,
    pub(super) device: CUdevice,
}

/// Loads the driver, and lists its GPUs.
pub fn list_gpus() -> Result<Vec<DeviceProperties>> {
    let (api, mut version, mut count) = (Api::get()?, 0, 0);
    // SAFETY: the pointer is to a live integer.
    unsafe {
        api.check((api.cuInit)(0), "start")?;
        api.check((api.cuDriverGetVersion)(&mut version), "start")?;
    }
    if version < LEAST_DRIVER {
        let major = version / 1000;
        let why = format!("the NVIDIA driver is for CUDA {major}; install one for 12 or later");
        return Err(Error::new(ErrorKind::Device, why));
    }
    // SAFETY: as above.
    api.check(unsafe { (api.cuDeviceGetCount)(&mut count) }, "list its devices")?;
    (0..count).map(|number| describe(api, number, version)).collect()
}

/// Returns one of the `listed` GPUs, by its number.
pub fn find_gpu(listed: &[DeviceProperties], number: usize) -> Result<DeviceProperties> {
    listed.get(number).cloned().ok_or_else(|| {
        let why = format!("there is no GPU {number}; the driver lists {}", listed.len());
        Error::new(ErrorKind::Device, why)
    })
}

fn describe(api: &Api, number: c_int, cuda_version: c_int) -> Result<DeviceProperties> {
    let check = |status| api.check(status, "list its devices");
    let (mut device, mut memory, mut major, mut minor) = (0, 0, 0, 0);
    let (mut name, mut uuid) = ([0u8; 256], [0; 16]);
    // SAFETY: each pointer is to a live value of the size that the driver writes.
    unsafe {
        check((api.cuDeviceGet)(&mut device, number))?;
        check((api.cuDeviceTotalMem_v2)(&mut memory, device))?;
        check((api.cuDeviceGetName)(name.as_mut_ptr().cast(), name.len() as c_int, device))?;
        check((api.cuDeviceGetUuid)(&mut uuid, device))?;
        for (value, attribute) in [
            (&mut major, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
            (&mut minor, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        ] {
            check((api.cuDeviceGetAttribute)(value, attribute, device))?;
        }
    }
    Ok(DeviceProperties {
        number: number as usize,
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
        uuid: u128::from_be_bytes(uuid),
        memory: memory as u64,
        capability: (major, minor),
        cuda_version,
        device,
    })
}

/// Which of the `listed` GPUs has its context current on this thread, as after `torch.cuda.set_device`.
pub fn current_gpu(listed: &[DeviceProperties]) -> Option<usize> {
    let (api, mut device) = (Api::get().ok()?, 0);
    // SAFETY: the pointer is to a live integer.
    api.check(unsafe { (api.cuCtxGetDevice)(&mut device) }, "find the current GPU").ok()?;
    listed.iter().position(|gpu| gpu.device == device)
}

/// Returns the number of the GPU whose memory has this address.
pub fn gpu_at(address: Address) -> Result<usize> {
    let (api, mut number) = (Api::get()?, 0 as c_int);
    let attribute = CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
    // SAFETY: the attribute is an integer, and the address is only looked up.
    let status =
        unsafe { (api.cuPointerGetAttribute)((&raw mut number).cast(), attribute, address) };
    api.check(status, "find an array's GPU").map(|()| number as usize)
}
