//! The CUDA kernels as PTX, and their arguments. The sources in `cuda/` say what each field means.

#![allow(missing_docs, reason = "the structs mirror the CUDA source, field for field")]

mod row_order;

use bytemuck::{Pod, Zeroable};
pub use row_order::{is_narrow, order_rows};
use spmill_matrix::{Dtype, Reduce};

use crate::Arithmetic;

/// The SpMM kernels. `cuda/ptx.py` compiles them from the source.
pub const PTX: &str = include_str!("../../cuda/spmm.ptx");

/// The GEMM kernels.
pub const DENSE_PTX: &str = include_str!("../../cuda/dense.ptx");

/// The kernels of an SpMM's gradients.
pub const GRADIENT_PTX: &str = include_str!("../../cuda/gradient.ptx");

/// The kernels of selective products.
pub const SELECT_PTX: &str = include_str!("../../cuda/select.ptx");

/// The column that [`TopK`] gives for a rank that its row has no entry of.
pub const NO_COLUMN: u32 = u32::MAX;

/// The most threads in a block.
pub const BLOCK: usize = 256;

/// An address on the device. 0 stands for "none".
pub type Address = u64;

/// The arguments of a kernel.
pub trait Launch: Pod {
    /// The kernel's name in the PTX.
    fn kernel(arithmetic: &Arithmetic) -> String;
}

/// The number of quads, or groups of four columns, that cover a row. Rows on the device are padded
/// to whole quads.
pub fn quads(width: usize) -> usize {
    width.div_ceil(4)
}

/// The grid's length and the block's two dimensions for `rows` rows. Each quad of a row gets a
/// thread, up to the `block` size.
pub fn geometry(rows: usize, width: usize, block: usize) -> (u32, [u32; 2]) {
    let along = quads(width).min(block);
    let down = block / along;
    (rows.div_ceil(down) as u32, [along as u32, down as u32])
}

/// The value of `dtype` in the CUDA source's `enum Dtype`.
pub fn code(dtype: Dtype) -> u32 {
    match dtype {
        Dtype::F16 => 0,
        Dtype::F32 => 1,
        Dtype::F64 => 2,
        Dtype::Bf16 => 3,
        other => unreachable!("no kernel reads or writes {other}"),
    }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Terms {
    pub columns: Address,
    pub weights: Address,
    pub x: Address,
    pub stride: u32,
    pub aligned: u32,
    pub quads: u32,
    pub negate: u32,
}

impl Terms {
    /// Terms without entries, over rows of `x` that are `stride` values apart.
    pub fn over(x: Address, stride: usize, arithmetic: &Arithmetic) -> Self {
        let quad_alignment = (4 * arithmetic.operand.size()).min(16) as u64;
        Self {
            x,
            stride: stride as u32,
            aligned: (stride.is_multiple_of(4) && x.is_multiple_of(quad_alignment)).into(),
            quads: quads(arithmetic.width) as u32,
            negate: (arithmetic.reduce == Reduce::Min).into(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sums {
    pub rows: Address,
    pub tracked: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Accumulate {
    pub terms: Terms,
    pub sums: Sums,
    pub starts: Address,
    pub ends: Address,
    pub targets: Address,
    pub skips: Address,
    pub runs: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Finish {
    pub terms: Terms,
    pub sums: Sums,
    pub offsets: Address,
    pub order: Address,
    pub sums_at: Address,
    pub starts: Address,
    pub runs: u64,
    pub carry_in: Address,
    pub carry_out: Address,
    pub own: Address,
    pub own_at: Address,
    pub has_loop: Address,
    pub scales: Address,
    pub origin: Address,
    pub fixed: Address,
    pub next_scales: Address,
    pub out: Address,
    pub arg: Address,
    pub next: Address,
    pub overflow: Address,
    pub rows: u64,
    pub resumed: u64,
    pub first_entry: u64,
    pub nnz: u64,
    pub teleport: f64,
    pub stays: f64,
    pub clamp: [f64; 2],
    pub clamps: u64,
    pub width: u32,
    pub next_stride: u32,
    pub out_dtype: u32,
    pub mean: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Place {
    pub from: Address,
    pub scales: Address,
    pub to: Address,
    pub overflow: Address,
    pub rows: u32,
    pub width: u32,
    pub from_stride: u32,
    pub from_dtype: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Multiply {
    pub x: Address,
    pub w: Address,
    pub sums: Address,
    pub out: Address,
    pub rows: u32,
    pub depth: u32,
    pub width: u32,
    pub resumes: u32,
    pub x_dtype: u32,
    pub out_dtype: u32,
}

impl Multiply {
    /// The launch geometry, as from [`geometry`]. Each tile of 128 rows by 64 columns gets a block.
    pub fn geometry(&self) -> (u32, [u32; 2]) {
        (self.rows.div_ceil(128) * self.width.div_ceil(64), [16, 16])
    }
}

impl Launch for Multiply {
    fn kernel(arithmetic: &Arithmetic) -> String {
        format!("multiply_{}", arithmetic.real())
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TopK {
    pub scores: Address,
    pub excluded: [[Address; 2]; 2],
    pub columns: Address,
    pub values: Address,
    pub width: u32,
    pub first_column: u32,
    pub top_k: u64,
}

impl TopK {
    /// The launch geometry, as from [`geometry`]. Each of the `rows` gets a block.
    pub fn geometry(rows: u32) -> (u32, [u32; 2]) {
        (rows, [128, 1])
    }
}

impl Launch for TopK {
    fn kernel(arithmetic: &Arithmetic) -> String {
        format!("top_k_{}", arithmetic.real())
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    pub x: Address,
    pub w: Address,
    pub rows: Address,
    pub columns: Address,
    pub values: Address,
    pub entries: u32,
    pub depth: u32,
}

impl Sample {
    /// The launch geometry, as from [`geometry`]. Each entry gets a thread.
    pub fn geometry(&self) -> (u32, [u32; 2]) {
        (self.entries.div_ceil(BLOCK as u32), [BLOCK as u32, 1])
    }
}

impl Launch for Sample {
    fn kernel(arithmetic: &Arithmetic) -> String {
        format!("sample_{}", arithmetic.real())
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Gradient {
    pub offsets: Address,
    pub columns: Address,
    pub weights: Address,
    pub positions: Address,
    pub x: Address,
    pub upstream: Address,
    pub arg: Address,
    pub out: Address,
    pub first_entry: u64,
    pub rows: u32,
    pub entries: u32,
    pub width: u32,
    pub mean: u32,
}

/// The gradient of the weights.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(transparent)]
pub struct WeightGradient(pub Gradient);

/// The gradient of X, under a minimum or a maximum.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(transparent)]
pub struct OperandGradient(pub Gradient);

impl WeightGradient {
    /// The launch geometry, as from [`geometry`]. A dot product takes sixteen threads.
    pub fn geometry(&self, arithmetic: &Arithmetic) -> (u32, [u32; 2]) {
        let threads = if arithmetic.compares() { 1 } else { 16 };
        geometry(self.0.entries as usize, 4 * threads, BLOCK)
    }
}

impl OperandGradient {
    /// The launch geometry, as from [`geometry`]. Each column gets a thread.
    pub fn geometry(&self) -> (u32, [u32; 2]) {
        geometry(self.0.rows as usize, 4 * self.0.width as usize, BLOCK)
    }
}

impl Launch for WeightGradient {
    fn kernel(arithmetic: &Arithmetic) -> String {
        format!("{}_{}", if arithmetic.compares() { "wins" } else { "dots" }, arithmetic.operand)
    }
}

impl Launch for OperandGradient {
    fn kernel(arithmetic: &Arithmetic) -> String {
        format!("spread_{}", arithmetic.operand)
    }
}

fn fold(arithmetic: &Arithmetic) -> &'static str {
    if arithmetic.compares() { "max" } else { "sum" }
}

impl Launch for Place {
    fn kernel(arithmetic: &Arithmetic) -> String {
        format!("place_{}", arithmetic.operand)
    }
}

impl Launch for Accumulate {
    fn kernel(arithmetic: &Arithmetic) -> String {
        format!("accumulate_{}_{}", fold(arithmetic), arithmetic.operand)
    }
}

impl Launch for Finish {
    fn kernel(arithmetic: &Arithmetic) -> String {
        format!("finish_{}_{}", fold(arithmetic), arithmetic.operand)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The driver takes arguments on trust, so a struct of another size would be read as garbage.
    #[test]
    fn each_kernel_takes_a_struct_of_our_size() {
        fn check<L: Launch>(arithmetic: &Arithmetic) {
            let parameter = format!("{}_param_0[{}]", L::kernel(arithmetic), size_of::<L>());
            assert!(
                [PTX, DENSE_PTX, GRADIENT_PTX, SELECT_PTX]
                    .iter()
                    .any(|ptx| ptx.contains(&parameter)),
                "the PTX has no {parameter}"
            );
        }
        for operand in [Dtype::F16, Dtype::Bf16, Dtype::F32, Dtype::F64] {
            for reduce in [Reduce::Sum, Reduce::Min] {
                let arithmetic = Arithmetic { reduce, arg: false, operand, width: 1, nnz: 0 };
                check::<Place>(&arithmetic);
                check::<Accumulate>(&arithmetic);
                check::<Finish>(&arithmetic);
                check::<Multiply>(&arithmetic);
                check::<TopK>(&arithmetic);
                check::<Sample>(&arithmetic);
                check::<WeightGradient>(&arithmetic);
                check::<OperandGradient>(&arithmetic);
            }
        }
    }

    #[test]
    fn no_sparse_instruction_fuses_flushes_or_approximates() {
        for forbidden in ["fma.", ".ftz", ".approx", "atom."] {
            assert!(
                !PTX.contains(forbidden) && !GRADIENT_PTX.contains(forbidden),
                "{forbidden} would change the bits"
            );
        }
    }
}
