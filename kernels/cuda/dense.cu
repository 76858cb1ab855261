// The dense product, Y = X W, on CUDA. `kernels/src/cuda/mod.rs` mirrors the argument struct.
//
// A block makes a tile of 128 rows by 64 columns, and each of its threads keeps the sums of two
// quads of rows by one quad of columns in registers. Sixteen terms of X and W at a time go through
// shared memory, while the next sixteen are on their way from global memory.
//
// The order of arithmetic is the CPU's: a chain of fused multiply-adds for each segment of the
// shared dimension, and the segments added in order.

#include "numbers.cuh"

constexpr u32 ROWS = 128, COLUMNS = 64, TERMS = 16;
constexpr u32 ALONG = COLUMNS / 4, DOWN = ROWS / 8;  // the block's threads
constexpr u32 HALF = ROWS / 2;                       // between a thread's two quads of rows

static_assert(ALONG * DOWN == BLOCK && DOWN == TERMS, "each thread fetches one quad of W");
static_assert(HALF * TERMS == 4 * BLOCK, "and two of X");
static_assert(SEGMENT % TERMS == 0, "a segment ends where a round does");

struct Multiply {
  const void* x;  // `rows` rows of `depth` values, padded to quads
  const void* w;  // `depth` rows of `width` values, padded to quads
  void* sums;     // `rows` rows like those of `w`: read if `resumes`, and written without `out`
  void* out;      // `rows` rows of `width` values, or null
  u32 rows, depth, width, resumes;
  Dtype x_dtype, out_dtype;
};

DEVICE float fuse(float x, float w, float sum) { return __fmaf_rn(x, w, sum); }
DEVICE double fuse(double x, double w, double sum) { return __fma_rn(x, w, sum); }

// Quad `q` of a row of X. Padding is cleared, since it may hold a NaN.
template <class T> DEVICE Quad<T> fetch_x(const Multiply& a, u32 row, u32 q) {
  Quad<T> x = {};
  if (row >= a.rows || 4 * q >= a.depth) return x;
  const u64 at = u64(row) * ((a.depth + 3) / 4) + q;
  if (a.x_dtype == F16) {
    const Quad<float> narrow = fetch((const Quad<Half>*)a.x + at);
    EACH(i) x.at[i] = narrow.at[i];
  } else {
    x = fetch((const Quad<T>*)a.x + at);
  }
  EACH(i) if (4 * q + i >= a.depth) x.at[i] = 0;
  return x;
}

template <class T> DEVICE void multiply(const Multiply& a) {
  // X is stored term by term, so that four rows are one load. The spare quad staggers the banks.
  __shared__ Quad<T> xs[TERMS][ROWS / 4 + 1], ws[TERMS][ALONG];

  const u32 quads = (a.width + 3) / 4, tiles_along = (quads + ALONG - 1) / ALONG;
  const u32 top = blockIdx.x / tiles_along * ROWS, q = blockIdx.x % tiles_along * ALONG + threadIdx.x;
  const u32 thread = threadIdx.y * ALONG + threadIdx.x;
  const u32 x_row = thread / (TERMS / 4), x_quad = thread % (TERMS / 4);

  Quad<T> next_x[2], next_w;
  const auto fetch_round = [&](u32 first) {
    next_x[0] = fetch_x<T>(a, top + x_row, first / 4 + x_quad);
    next_x[1] = fetch_x<T>(a, top + HALF + x_row, first / 4 + x_quad);
    const u32 term = first + threadIdx.y;
    next_w = term < a.depth && q < quads ? fetch((const Quad<T>*)a.w + u64(term) * quads + q) : Quad<T>{};
  };
  // Calls `visit` with each of this thread's rows that exists, and its place in `totals`.
  const auto each_row = [&](auto visit) {
    _Pragma("unroll") for (u32 r = 0; r < 8; r++) {
      const u32 row = top + r / 4 * HALF + 4 * threadIdx.y + r % 4;
      if (row < a.rows && q < quads) visit(u64(row), r);
    }
  };

  Quad<T> totals[8] = {}, sums[8] = {};
  if (a.resumes) each_row([&](u64 row, u32 r) { totals[r] = ((const Quad<T>*)a.sums)[row * quads + q]; });
  fetch_round(0);
  for (u32 first = 0; first < a.depth; first += TERMS) {
    EACH(i) {
      T* column = (T*)xs[4 * x_quad + i];
      column[x_row] = next_x[0].at[i], column[HALF + x_row] = next_x[1].at[i];
    }
    ws[threadIdx.y][threadIdx.x] = next_w;
    __syncthreads();

    fetch_round(first + TERMS);
    _Pragma("unroll 4") for (u32 term = 0; term < TERMS; term++) {
      const Quad<T> upper = xs[term][threadIdx.y], lower = xs[term][HALF / 4 + threadIdx.y];
      const Quad<T> w = ws[term][threadIdx.x];
      EACH(r) EACH(i) {
        sums[r].at[i] = fuse(upper.at[r], w.at[i], sums[r].at[i]);
        sums[4 + r].at[i] = fuse(lower.at[r], w.at[i], sums[4 + r].at[i]);
      }
    }
    if ((first + TERMS) % SEGMENT == 0 || first + TERMS >= a.depth) {
      _Pragma("unroll") for (u32 r = 0; r < 8; r++) EACH(i) totals[r].at[i] += sums[r].at[i], sums[r].at[i] = 0;
    }
    __syncthreads();
  }

  each_row([&](u64 row, u32 r) {
    if (!a.out) ((Quad<T>*)a.sums)[row * quads + q] = totals[r];
    else if (a.out_dtype == F16) write((Half*)a.out + row * a.width, q, a.width, totals[r]);
    else if (a.out_dtype == F32) write((float*)a.out + row * a.width, q, a.width, totals[r]);
    else write((T*)a.out + row * a.width, q, a.width, totals[r]);
  });
}

extern "C" __global__ void __launch_bounds__(BLOCK) multiply_f32(const Multiply a) { multiply<float>(a); }
extern "C" __global__ void __launch_bounds__(BLOCK) multiply_f64(const Multiply a) { multiply<double>(a); }
