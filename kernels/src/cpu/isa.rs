//! The choice of vector instructions, at run time.

use std::sync::LazyLock;

use fearless_simd::Level;

/// Whether the processor is Intel's. The answer is cached, because `cpuid` traps to the host in a
/// virtual machine.
static INTEL: LazyLock<bool> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    return std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Genu";
    #[cfg(not(target_arch = "x86_64"))]
    false
});

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Isa {
    name: &'static str,
    pub(super) level: Level,
    /// Whether the processor is Intel's, which needs other prefetch hints than the rest.
    pub(super) intel: bool,
}

impl Isa {
    /// The instruction sets of this processor for which there are kernels, best first.
    pub fn available() -> Vec<Self> {
        let level = Level::new();
        #[cfg(target_arch = "x86_64")]
        let found = [
            ("avx512", level.as_avx512().map(Level::Avx512)),
            ("avx2", level.as_avx2().map(Level::Avx2)),
            ("sse2", level.as_sse2().map(Level::Sse2)),
        ];
        #[cfg(not(target_arch = "x86_64"))]
        let found = [(if cfg!(target_arch = "aarch64") { "neon" } else { "plain" }, Some(level))];
        let isa = |(name, level): (_, Option<_>)| Some(Self { name, level: level?, intel: *INTEL });
        found.into_iter().filter_map(isa).collect()
    }

    /// The instruction set's name, in lower case.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Whether one register holds a whole cache line.
    pub(super) fn is_avx512(&self) -> bool {
        self.name == "avx512"
    }
}

/// Compiles `$body` once for each instruction set, and runs the one that `$isa` names. Only what is
/// inlined into the body gets the instructions, hence this crate's many `#[inline(always)]`.
macro_rules! vectorised {
    ($isa:expr, $simd:pat => $body:expr) => {{
        #[cfg(target_arch = "x86_64")]
        match $isa.level {
            fearless_simd::Level::Avx512(token) => vectorised!(@with token, $simd => $body),
            fearless_simd::Level::Avx2(token) => vectorised!(@with token, $simd => $body),
            other => vectorised!(@with other.as_sse2().expect("x86-64 has it"), $simd => $body),
        }
        #[cfg(not(target_arch = "x86_64"))]
        fearless_simd::dispatch!($isa.level, $simd => $body)
    }};
    (@with $token:expr, $simd:pat => $body:expr) => {{
        let token = $token;
        fearless_simd::Simd::vectorize(token, #[inline(always)] || {
            let $simd = token;
            $body
        })
    }};
}
pub(super) use vectorised;
