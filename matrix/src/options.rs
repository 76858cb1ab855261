//! The options that users choose by name.

use crate::named;

// Programs may cast a variant to its number, so new ones go at the end.
named! {
    /// The type of a matrix's values.
    Dtype as "type" {
        /// Half precision. It is computed in f32, and rounded when it is written.
        F16 = "f16" | "float16",
        /// Single precision.
        F32 = "f32" | "float32",
        /// Double precision.
        F64 = "f64" | "float64",
        /// A signed integer of 64 bits, and the type of an arg result.
        I64 = "i64" | "int64",
        /// The upper half of an f32. It is computed in f32, and rounded when it is written.
        Bf16 = "bf16" | "bfloat16",
        /// A signed integer of 8 bits. Integers are computed in f32, unless f64 is asked for.
        I8 = "i8" | "int8",
        /// A signed integer of 16 bits.
        I16 = "i16" | "int16",
        /// A signed integer of 32 bits.
        I32 = "i32" | "int32",
        /// An unsigned integer of 8 bits.
        U8 = "u8" | "uint8",
        /// An unsigned integer of 16 bits.
        U16 = "u16" | "uint16",
        /// An unsigned integer of 32 bits.
        U32 = "u32" | "uint32",
        /// An unsigned integer of 64 bits.
        U64 = "u64" | "uint64",
        /// A byte that is 0 or 1, as in a mask.
        Bool = "bool",
    }
}

impl Dtype {
    /// Bytes in one value.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::F16 | Self::Bf16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Whether this is an [`Element`](crate::Element) type, which kernels read and write without
    /// conversion.
    #[doc(hidden)]
    pub const fn is_element(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    /// The type in which values of this type are computed.
    #[doc(hidden)]
    pub const fn real(self) -> Self {
        if matches!(self, Self::F64) { Self::F64 } else { Self::F32 }
    }
}

named! {
    /// How a row's terms, `weight * x`, become one value. An empty row gives 0.
    #[derive(Default)]
    Reduce as "reduction" {
        /// The sum of the terms.
        #[default]
        Sum = "sum" | "add",
        /// The sum of the terms, divided by the number of stored entries.
        Mean = "mean",
        /// The least term. The first tie or NaN wins.
        Min = "min",
        /// The greatest term. The first tie or NaN wins.
        Max = "max",
    }
}

named! {
    /// How a graph is scaled, mostly by its degrees, D. A zero degree or length scales by 0.
    Norm as "norm" {
        /// A as it is.
        None = "none",
        /// D^-1/2 A D^-1/2, with D the row sums.
        Sym = "sym",
        /// D^-1 A, with D the row sums.
        Row = "row",
        /// A D^-1, with D the column sums.
        Col = "col",
        /// Each row is divided by the root of the sum of its stored entries' squares.
        L2 = "l2",
        /// Each row's stored entries become their softmax.
        Softmax = "softmax",
    }
}

impl Norm {
    /// Whether it only scales by degrees, which a product can do as it goes.
    #[doc(hidden)]
    pub const fn is_by_degree(self) -> bool {
        !matches!(self, Self::L2 | Self::Softmax)
    }
}

named! {
    /// What happens to a graph's diagonal before it is scaled.
    SelfLoops as "rule for loops" {
        /// The diagonal stays as it is.
        Keep = "keep",
        /// A + I.
        Add = "add",
        /// A unit loop is added where there is none.
        Fill = "fill",
        /// The diagonal is set to 1.
        Replace = "replace",
        /// The diagonal is dropped.
        Remove = "remove",
    }
}

named! {
    /// What becomes of entries that are listed more than once.
    Duplicates as "rule for duplicates" {
        /// They become one entry, with the sum of the weights.
        Sum = "sum",
        /// They stay as parallel entries.
        Keep = "keep",
        /// They become one entry, with the weight that is listed first.
        First = "first",
        /// They become one entry, with the greatest weight.
        Max = "max",
        /// They are an error.
        Error = "error",
    }
}

named! {
    /// How a store's blocks are encoded.
    #[derive(Default)]
    Codec as "codec" {
        /// Blocks are not compressed, which is the fastest to read.
        #[default]
        Raw = "raw",
        /// Blocks are delta-coded and compressed with zstd, which suits slow disks.
        Zstd = "zstd",
    }
}

named! {
    /// What random data looks like.
    Distribution as "kind" {
        /// A graph with a few hubs and many small nodes, with shuffled ids.
        PowerLaw = "power-law",
        /// A graph whose edges join any two nodes alike.
        Uniform = "uniform",
        /// A dense matrix of standard normal values.
        Normal = "normal",
    }
}
