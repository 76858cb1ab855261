// The gradients of Y = A X that are not themselves a product, for operands that are on the GPU. They add
// in the order of `kernels/src/cpu/sparse/dense_gradient.rs`. Rows are not padded.

#include "numbers.cuh"

constexpr u32 LANES = 16;  // the running sums of a dot product

// Some rows of A or, for `spread`, of its transpose.
struct Gradient {
  const u32 *offsets, *columns;
  const void* weights;    // null: all are 1
  const u64* positions;   // of the transpose's entries, among those of A
  const void* x;
  const void* upstream;   // the gradient of Y: these rows of it or, for `spread`, all
  const u64* arg;         // of the same rows
  void* out;
  u64 first_entry;
  u32 rows, entries, width, mean;
};

// The row of X and the row of the upstream gradient that meet in an entry.
template <class X, class T> struct Pair {
  u32 row;
  const X *x, *upstream;

  DEVICE Pair(const Gradient& g, u32 entry) : row(find(g.offsets, g.rows, entry)) {
    x = (const X*)g.x + u64(g.columns[entry]) * g.width;
    upstream = (const X*)g.upstream + u64(row) * g.width;
  }
  DEVICE T term(u32 column) const { return widen(upstream[column]) * widen(x[column]); }
};

// Folds `sums` in half, and adds `N` more terms if the row still has so many.
template <u32 N, class X, class T>
DEVICE void fold(const T* sums, T* halved, const Pair<X, T>& pair, u32& column, u32 width) {
  const bool more = width - column >= N;
#pragma unroll
  for (u32 i = 0; i < N; i++) {
    halved[i] = sums[i] + sums[i + N];
    if (more) halved[i] += pair.term(column + i);
  }
  if (more) column += N;
}

// The gradient of the weights under a sum or a mean. Each entry has a thread for each running sum.
template <class X, class T> DEVICE void dots(const Gradient& g) {
  __shared__ T sums[BLOCK / LANES][LANES];
  const u32 entry = ROW, whole = g.width / LANES * LANES;
  const Pair<X, T> pair(g, min(entry, g.entries - 1));
  T sum = 0;
#pragma unroll 1
  for (u32 column = threadIdx.x; column < whole; column += LANES) sum += pair.term(column);
  sums[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x > 0 || entry >= g.entries) return;

  T eight[8], four[4];
  u32 column = whole;
  fold<8>(sums[threadIdx.y], eight, pair, column, g.width);
  fold<4>(eight, four, pair, column, g.width);
  sum = (four[0] + four[2]) + (four[1] + four[3]);
#pragma unroll 1
  for (; column < g.width; column++) sum += pair.term(column);
  if (g.mean) sum /= T(g.offsets[pair.row + 1] - g.offsets[pair.row]);
  narrow(sum, ((T*)g.out)[entry]);
}

// The gradient of the weights under a minimum or a maximum: a term for each column that the entry won.
template <class X, class T> DEVICE void wins(const Gradient& g) {
  const u32 entry = ROW;
  if (entry >= g.entries) return;
  const Pair<X, T> pair(g, entry);
  const u64* arg = g.arg + u64(pair.row) * g.width;
  T sum = 0;
#pragma unroll 1
  for (u32 column = 0; column < g.width; column++) {
    if (arg[column] == g.first_entry + entry) sum += pair.term(column);
  }
  narrow(sum, ((T*)g.out)[entry]);
}

// The gradient of X under a minimum or a maximum. Each value looks for the results that it won, so no
// two threads add to one sum.
template <class X, class T> DEVICE void spread(const Gradient& g) {
  const u32 row = ROW;
  if (row >= g.rows) return;
#pragma unroll 1
  for (u32 column = threadIdx.x; column < g.width; column += blockDim.x) {
    T sum = 0;
#pragma unroll 1
    for (u32 entry = g.offsets[row]; entry < g.offsets[row + 1]; entry++) {
      const u64 at = u64(g.columns[entry]) * g.width + column;
      if (g.arg[at] != g.positions[entry]) continue;
      const T weight = g.weights ? ((const T*)g.weights)[entry] : T(1);
      sum += weight * widen(((const X*)g.upstream)[at]);
    }
    narrow(sum, ((X*)g.out)[u64(row) * g.width + column]);
  }
}

#define KERNEL(name, X, T, dtype) \
  extern "C" __global__ void __launch_bounds__(BLOCK, 2) name##_##dtype(const Gradient args) { name<X, T>(args); }
#define KERNELS(dtype, X, T) KERNEL(dots, X, T, dtype) KERNEL(wins, X, T, dtype) KERNEL(spread, X, T, dtype)

KERNELS(f16, Half, float)
KERNELS(bf16, Bfloat, float)
KERNELS(f32, float, float)
KERNELS(f64, double, double)
