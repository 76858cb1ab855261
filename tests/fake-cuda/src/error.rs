//! The two ways in which a call goes wrong: a refusal, which a correct program may meet and must
//! handle, and a violation, which is a bug in the program.

use std::ffi::CStr;
use std::fmt;

/// The result of a driver call.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// Why a call did not succeed.
#[derive(Debug, PartialEq)]
pub enum Error {
    /// The call is refused with this code.
    Refused(Code),
    /// The PTX is malformed. The text is the compiler's log.
    InvalidPtx(String),
    /// The program has a bug.
    Violation(Violation),
}

/// A `CUresult`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct Code(pub u32);

macro_rules! codes {
    ($($constant:ident = $number:literal, $name:literal, $meaning:literal;)*) => {
        impl Code {
            $(
                #[doc = concat!("The driver's code ", $number, ".")]
                pub const $constant: Self = Self($number);
            )*

            /// The name and meaning of a code that this driver knows.
            pub(crate) fn describe(self) -> Option<(&'static CStr, &'static CStr)> {
                match self.0 {
                    $($number => Some(($name, $meaning)),)*
                    _ => None,
                }
            }
        }
    };
}

codes! {
    SUCCESS = 0, c"CUDA_SUCCESS", c"no error";
    INVALID_VALUE = 1, c"CUDA_ERROR_INVALID_VALUE", c"invalid argument";
    OUT_OF_MEMORY = 2, c"CUDA_ERROR_OUT_OF_MEMORY", c"out of memory";
    NOT_INITIALIZED = 3, c"CUDA_ERROR_NOT_INITIALIZED", c"initialization error";
    STUB_LIBRARY = 34, c"CUDA_ERROR_STUB_LIBRARY", c"CUDA driver is a stub library";
    DEVICE_UNAVAILABLE = 46, c"CUDA_ERROR_DEVICE_UNAVAILABLE", c"the device is busy or unavailable";
    NO_DEVICE = 100, c"CUDA_ERROR_NO_DEVICE", c"no CUDA-capable device is detected";
    INVALID_DEVICE = 101, c"CUDA_ERROR_INVALID_DEVICE", c"invalid device ordinal";
    INVALID_CONTEXT = 201, c"CUDA_ERROR_INVALID_CONTEXT", c"invalid device context";
    INVALID_PTX = 218, c"CUDA_ERROR_INVALID_PTX", c"a PTX JIT compilation failed";
    INVALID_HANDLE = 400, c"CUDA_ERROR_INVALID_HANDLE", c"invalid resource handle";
    NOT_FOUND = 500, c"CUDA_ERROR_NOT_FOUND", c"named symbol not found";
    NOT_READY = 600, c"CUDA_ERROR_NOT_READY", c"device not ready";
    DRIVER_MISMATCH = 803, c"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", c"unsupported display driver";
    UNKNOWN = 999, c"CUDA_ERROR_UNKNOWN", c"unknown error";
}

impl From<Code> for Error {
    fn from(code: Code) -> Self {
        Self::Refused(code)
    }
}

/// A rule that the program broke. The crate's front page lists the causes of each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Conflicting accesses that nothing orders.
    Race,
    /// The host took memory back before it had waited.
    EarlyReuse,
    /// An access outside every live allocation.
    StrayAccess,
    /// An access that is not aligned to its size.
    MisalignedAccess,
    /// What one device owns is used on another.
    WrongDevice,
    /// A call that no correct program makes.
    Misuse,
    /// An instruction that cannot be interpreted exactly.
    UnknownOpcode,
    /// More device memory than the program was told to use.
    Budget,
}

impl Kind {
    pub(crate) fn because(self, details: impl Into<String>) -> Error {
        Error::Violation(Violation { kind: self, details: details.into() })
    }
}

pub(crate) fn wrong_device(
    what: impl fmt::Display,
    owner: usize,
    used: &str,
    user: usize,
) -> Error {
    Kind::WrongDevice.because(format!("{what}, of device {owner}, is {used} of device {user}"))
}

/// A bug in the program. It displays as the one line that reports it.
#[derive(Debug, PartialEq)]
pub struct Violation {
    /// The rule.
    pub kind: Kind,
    /// Who broke it, and where.
    pub details: String,
}

impl Violation {
    /// The status with which a violation ends the process.
    pub const EXIT_STATUS: i32 = 86;
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            Kind::Race => "race",
            Kind::EarlyReuse => "early reuse",
            Kind::StrayAccess => "stray access",
            Kind::MisalignedAccess => "misaligned access",
            Kind::WrongDevice => "wrong device",
            Kind::Misuse => "misuse",
            Kind::UnknownOpcode => "unknown opcode",
            Kind::Budget => "budget",
        };
        write!(f, "fake-cuda: {kind}: {}", self.details)
    }
}

impl Error {
    /// Adds the place where the error arose to its text.
    pub(crate) fn at(self, place: impl fmt::Display) -> Self {
        match self {
            Self::Refused(_) => self,
            Self::InvalidPtx(log) => Self::InvalidPtx(format!("{log}, in {place}")),
            Self::Violation(v) => v.kind.because(format!("{}, in {place}", v.details)),
        }
    }
}
