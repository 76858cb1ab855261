// The kernels of selective dense products. `kernels/src/cuda/mod.rs` mirrors the argument structs.
//
// `top_k` ranks the rows of a tile that the GEMM has left on the device, so that only the winners
// cross the link. `sample` computes single values of a product.

#include "numbers.cuh"

constexpr u32 RANKERS = 128;  // the threads that rank one row
constexpr u32 NONE = ~0u;     // the column of no entry

// Rows of a sparse pattern, as CSR. Without `offsets` it has no entries.
struct Pattern {
  const u32* offsets;
  const u32* columns;
};

struct TopK {
  const void* scores;  // a row of `width` values for each block
  Pattern excluded, also_excluded;
  u32* columns;        // `top_k` for each row, best first, and NONE where the row has no more
  void* values;        // likewise
  u32 width, first_column;
  u64 top_k;
};

struct Sample {
  const void* x;       // rows of `depth` values, padded to quads
  const void* w;       // the panel's columns, each as such a row
  const u32* rows;     // each entry's row of `x`
  const u32* columns;  // each entry's row of `w`
  void* values;
  u32 entries, depth;
};

template <class T> struct Entry {
  T value;
  u32 column;
};

// Whether `a` ranks above `b`. NaN is largest, the lower column wins a tie, and no entry is last.
template <class T> DEVICE bool beats(Entry<T> a, Entry<T> b) {
  if (a.column == NONE || b.column == NONE) return a.column != NONE;
  const bool a_nan = a.value != a.value, b_nan = b.value != b.value;
  if (a_nan != b_nan) return a_nan;
  return a.value > b.value || (!(a.value < b.value) && a.column < b.column);
}

DEVICE bool has(const Pattern& pattern, u32 row, u32 column) {
  if (!pattern.offsets) return false;
  u32 low = pattern.offsets[row], high = pattern.offsets[row + 1];
  while (low < high) {
    const u32 middle = low + (high - low) / 2, found = pattern.columns[middle];
    if (found == column) return true;
    if (found < column) low = middle + 1;
    else high = middle;
  }
  return false;
}

// The best entry among this thread's columns that ranks below `last`, unless that is no entry.
template <class T> DEVICE Entry<T> next_best(const TopK& a, Entry<T> last) {
  const u32 row = blockIdx.x;
  const T* scores = (const T*)a.scores + u64(row) * a.width;
  Entry<T> best = {0, NONE};
  for (u64 at = threadIdx.x; at < a.width; at += RANKERS) {
    const Entry<T> own = {scores[at], a.first_column + u32(at)};
    if (!beats(own, best) || (last.column != NONE && !beats(last, own))) continue;
    if (!has(a.excluded, row, own.column) && !has(a.also_excluded, row, own.column)) best = own;
  }
  return best;
}

// A tournament for each rank. Only the thread that wins one has to look at its columns again.
template <class T> DEVICE void top_k(const TopK& a) {
  __shared__ T values[RANKERS];
  __shared__ u32 columns[RANKERS];
  const u32 thread = threadIdx.x;

  Entry<T> own = next_best<T>(a, {0, NONE});
  for (u64 rank = 0; rank < a.top_k; rank++) {
    Entry<T> leader = own;
    values[thread] = leader.value, columns[thread] = leader.column;
    __syncthreads();
    for (u32 half = RANKERS / 2; half > 0; half /= 2) {
      if (thread < half) {
        const Entry<T> rival = {values[thread + half], columns[thread + half]};
        if (beats(rival, leader)) leader = rival;
        values[thread] = leader.value, columns[thread] = leader.column;
      }
      __syncthreads();
    }
    const u32 winner = columns[0];
    __syncthreads();
    if (thread == 0) {
      const u64 place = blockIdx.x * a.top_k + rank;
      a.columns[place] = leader.column, ((T*)a.values)[place] = leader.value;
    }
    if (winner != NONE && winner == own.column) own = next_best(a, own);
  }
}

// Each thread takes one dot product, in four running sums. The padding is skipped.
template <class T> DEVICE void sample(const Sample& a) {
  const u64 entry = u64(blockIdx.x) * BLOCK + threadIdx.x;
  if (entry >= a.entries) return;
  const u32 quads = (a.depth + 3) / 4;
  const Quad<T>* x = (const Quad<T>*)a.x + u64(a.rows[entry]) * quads;
  const Quad<T>* w = (const Quad<T>*)a.w + u64(a.columns[entry]) * quads;
  Quad<T> sums = {};
  for (u32 q = 0; q < quads; q++) {
    const Quad<T> left = fetch(x + q), right = fetch(w + q);
    EACH(i) if (4 * q + i < a.depth) sums.at[i] += left.at[i] * right.at[i];
  }
  narrow((sums.at[0] + sums.at[2]) + (sums.at[1] + sums.at[3]), ((T*)a.values)[entry]);
}

extern "C" __global__ void __launch_bounds__(RANKERS) top_k_f32(const TopK a) { top_k<float>(a); }
extern "C" __global__ void __launch_bounds__(RANKERS) top_k_f64(const TopK a) { top_k<double>(a); }
extern "C" __global__ void __launch_bounds__(BLOCK) sample_f32(const Sample a) { sample<float>(a); }
extern "C" __global__ void __launch_bounds__(BLOCK) sample_f64(const Sample a) { sample<double>(a); }
