//! Control of the processor's caches: prefetches, and stores that bypass them.

#![allow(unsafe_code)]

use spmill_matrix::LINE;

/// The cache level that a prefetch targets.
#[derive(Clone, Copy, PartialEq)]
pub enum Cache {
    First,
    /// L2 can have several times as many misses outstanding as L1. On Zen 4, that more than doubles
    /// the rate of gathers from memory.
    Second,
}

/// Prefetches the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T, into: Cache) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match into {
            Cache::First => _mm_prefetch(address.cast(), _MM_HINT_T0),
            Cache::Second => _mm_prefetch(address.cast(), _MM_HINT_T1),
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes no register.
    unsafe {
        use std::arch::asm;
        match into {
            Cache::First => {
                asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
            }
            Cache::Second => {
                asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
            }
        }
    }
}

/// Prefetches every cache line of a strip of `N` vectors, which need not be aligned.
#[inline(always)]
pub fn request<T, const N: usize>(strip: *const T, lanes: usize, len: usize, into: Cache) {
    for first in (0..N * lanes).step_by(LINE / size_of::<T>()) {
        prefetch(strip.wrapping_add(first), into);
    }
    if N * lanes > 1 {
        prefetch(strip.wrapping_add(len - 1), into);
    }
}

/// Prefetches a row, or the start of a long one.
#[inline(always)]
pub fn prefetch_row<T>(row: &[T]) {
    let (start, len) = (row.as_ptr().cast::<u8>(), size_of_val(row).min(16 * LINE));
    for at in (0..len + LINE - 1).step_by(LINE) {
        prefetch(start.wrapping_add(at), Cache::Second);
    }
}

/// Copies with non-temporal stores, which avoid reading the destination and do not evict the
/// operand's hub rows. The stores are weakly ordered, so dropping this issues a fence.
pub struct Streamer;

impl Streamer {
    #[inline(always)]
    pub fn copy(&self, from: &[u8], to: &mut [u8]) {
        #[cfg(target_arch = "x86_64")]
        if let Ok(to) = bytemuck::try_cast_slice_mut::<_, std::arch::x86_64::__m128i>(to) {
            for (to, from) in to.iter_mut().zip(from.as_chunks::<16>().0) {
                // SAFETY: `to` is an aligned, exclusive reference, SSE2 is part of x86-64, and the
                // caller does not look at the bytes again before the fence.
                unsafe { std::arch::x86_64::_mm_stream_si128(to, bytemuck::cast(*from)) }
            }
            return;
        }
        to.copy_from_slice(from);
    }
}

impl Drop for Streamer {
    fn drop(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE is part of x86-64.
        unsafe {
            std::arch::x86_64::_mm_sfence();
        }
    }
}
