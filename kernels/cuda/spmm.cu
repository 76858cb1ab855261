// The sparse-by-dense product on CUDA. `kernels/src/cuda/` mirrors the argument structs, and
// `docs/architecture.md` gives the order of arithmetic that these kernels share with the CPU's.
//
// A thread owns a quad: four neighbouring columns of one row. No sum crosses threads, so there are
// no shuffles, barriers or atomic sums, and the bits cannot depend on the launch. threadIdx.x runs
// along a row, which coalesces each gather; threadIdx.y and blockIdx.x run down the rows.

#include "numbers.cuh"

constexpr u32 RESUME = 1u << 31;  // in a run's target: an earlier tile began this segment
constexpr u32 WINDOW = 4096;      // rows are ordered within windows of this many

// Gathers that a thread issues before it waits for the first. The GPU benchmark tries others.
#ifndef IN_FLIGHT
#define IN_FLIGHT 4
#endif

// ---- Reductions ----

// A minimum is the maximum of the negated terms, so one comparison serves both.
enum Fold { SUM, MAX };

template <class T> DEVICE bool beats(T challenger, T best) { return !(challenger <= best) && best == best; }

// A segment so far: its value and, under MAX, the winner's position in the segment.
template <class T, Fold fold> struct Segment {
  Quad<T> value, position;

  DEVICE Segment() {
    EACH(i) value.at[i] = fold == SUM ? T(0) : T(__int_as_float(0xff800000)), position.at[i] = 0;
  }
  DEVICE void take(T weight, Quad<T> x, u32 at) {
    EACH(i) {
      const T term = weight * x.at[i];
      if (fold == SUM) value.at[i] += term;
      else if (beats(term, value.at[i])) value.at[i] = term, position.at[i] = T(at);
    }
  }
};

// What a tile's entries are, and what they point at.
struct Terms {
  const u32* columns;
  const void* weights;  // null: all are 1
  const void* x;
  u32 stride;           // values from one row of `x` to the next
  u32 aligned;          // whether those rows are whole quads, at addresses that suit a quad
  u32 quads;
  u32 negate;
};

// Segments in memory: a row of values each, followed by a row of positions if those are tracked.
struct Sums {
  void* rows;
  u64 tracked;

  template <class T, Fold fold> DEVICE void load(u32 index, u32 q, u32 quads, Segment<T, fold>& s) const {
    const Quad<T>* at = (const Quad<T>*)rows + (u64(index) * quads << tracked) + q;
    s.value = at[0];
    if (fold == MAX && tracked) s.position = at[quads];
  }
  template <class T, Fold fold> DEVICE void store(u32 index, u32 q, u32 quads, const Segment<T, fold>& s) const {
    Quad<T>* at = (Quad<T>*)rows + (u64(index) * quads << tracked) + q;
    at[0] = s.value;
    if (fold == MAX && tracked) at[quads] = s.position;
  }
};

// Takes entries `p` to `end` into `s`, in order. The first is at `position` in its segment.
//
// Entries go in batches. The last batch is masked, not unrolled into a loop of its own, so that the rows
// of a warp stay in step. The columns of each batch are loaded while the one before is gathered.
template <class X, bool aligned, class T, Fold fold>
DEVICE void gather_rows(const Terms& terms, u32 q, u32 p, u32 end, u32 position, Segment<T, fold>& s) {
  const auto column = [&](u32 p) { return __ldg(terms.columns + min(p, end - 1)); };
  const auto weight = [&](u32 p) {
    const T w = terms.weights ? __ldg((const T*)terms.weights + min(p, end - 1)) : T(1);
    return fold == MAX && terms.negate ? -w : w;
  };
  u32 columns[IN_FLIGHT];
#pragma unroll
  for (u32 k = 0; k < IN_FLIGHT; k++) columns[k] = column(p + k);
#pragma unroll 1
  for (; p < end; p += IN_FLIGHT, position += IN_FLIGHT) {
    Quad<T> rows[IN_FLIGHT];
    T weights[IN_FLIGHT];
#pragma unroll
    for (u32 k = 0; k < IN_FLIGHT; k++) {
      rows[k] = fetch<aligned>((const X*)terms.x + u64(columns[k]) * terms.stride, q, terms.stride);
      weights[k] = weight(p + k);
      columns[k] = column(p + IN_FLIGHT + k);
    }
#pragma unroll
    for (u32 k = 0; k < IN_FLIGHT; k++) if (p + k < end) s.take(weights[k], rows[k], position + k);
  }
}

template <class X, class T, Fold fold>
DEVICE void gather(const Terms& terms, u32 q, u32 p, u32 end, u32 position, Segment<T, fold>& s) {
  if (p == end) return;
  if (terms.aligned) gather_rows<X, true>(terms, q, p, end, position, s);
  else gather_rows<X, false>(terms, q, p, end, position, s);
}

// Writes a quad of an operand's row, whose padding is 0. A finite value that becomes an infinite
// f16 sets `overflow`.
template <class X, class T> DEVICE void write_operand(X* row, u32 q, u32 width, Quad<T> v, u32*) {
  write(row, q, width, v);
}
DEVICE void write_operand(Half* row, u32 q, u32 width, Quad<float> v, u32* overflow) {
  EACH(i) {
    const float size = fabsf(v.at[i]);
    if (size >= 65520.0f && size < __int_as_float(0x7f800000)) asm volatile("red.or.b32 [%0], 1;" ::"l"(overflow));
  }
  write(row, q, width, v);
}

#define EACH_QUAD(q, quads) _Pragma("unroll 1") for (u32 q = threadIdx.x; q < (quads); q += blockDim.x)

// ---- accumulate: each run of entries goes into its own segment ----

struct Accumulate {
  Terms terms;
  Sums sums;
  const u32 *starts, *ends, *targets;
  const u8* skips;  // null: every run is at position 0
  u64 runs;
};

template <class X, class T, Fold fold> DEVICE void accumulate(const Accumulate& a) {
  const u32 run = ROW, quads = a.terms.quads;
  if (run >= a.runs) return;
  const u32 target = a.targets[run], skip = fold == MAX && a.skips ? a.skips[run] : 0;
  EACH_QUAD(q, quads) {
    Segment<T, fold> s;
    if (target & RESUME) a.sums.load(target & ~RESUME, q, quads, s);
    gather<X>(a.terms, q, a.starts[run], a.ends[run], skip, s);
    a.sums.store(target & ~RESUME, q, quads, s);
  }
}

// ---- finish: each row joins its segments in order, and is written ----

// The total of a row that spans tiles: a quad of values, and a quad of entry positions.
template <class T> struct Carry { Quad<T> value; Quad<u64> arg; };

struct Finish {
  Terms terms;            // with no columns, every segment is in `sums`; else only long rows' are
  Sums sums;
  const u32* offsets;     // of each row's entries
  const u16* order;       // which row of its window each row of threads takes; null: its own
  const u32* sums_at;     // each row's first segment in `sums`, if every segment is there
  const u32* starts;      // otherwise, where each of those that are there starts
  u64 runs;
  const void* carry_in;
  void* carry_out;        // not null: the last row goes on in the next tile
  const void* own;        // not null: the operand's rows, for added loops
  const u32* own_at;      // which of those is each row's; null: the one in the same place
  const u8* has_loop;     // rows that need no added loop; null: none
  const void* scales;
  const void* origin;     // the rows of hop 0, for a teleport or fixed rows
  const u8* fixed;        // rows that are reset to their origin; null: none
  const void* next_scales;
  void* out;              // unpadded rows of `out_dtype`
  u64* arg;
  void* next;             // the next hop's operand, in rows of `next_stride`
  u32* overflow;
  u64 rows;
  u64 resumed;            // entries of the first row that earlier tiles held
  u64 first_entry;        // position of the tile's first entry in the matrix
  u64 nnz;
  double teleport, stays; // the shares of the origin and of the sum
  double low, high;
  u64 clamps;
  u32 width, next_stride, out_dtype, mean;
};

template <class X, class T, Fold fold> DEVICE void finish(const Finish& f) {
  if (ROW >= f.rows) return;
  const u32 row = f.order ? ROW / WINDOW * WINDOW + f.order[ROW] : ROW, quads = f.terms.quads;
  const u32 start = f.offsets[row], count = f.offsets[row + 1] - start;
  const u64 before = row == 0 ? f.resumed : 0, degree = before + count;
  const u32 first_sum = f.sums_at ? f.sums_at[row] : count > SEGMENT ? find(f.starts, f.runs, start) : 0;

  EACH_QUAD(q, quads) {
    Carry<T> total;
    total.value = Segment<T, fold>().value;
    EACH(i) total.arg.at[i] = f.first_entry + start;
    if (before) {
      total.value = ((const Carry<T>*)f.carry_in)[q].value;
      if (fold == MAX) total.arg = ((const Carry<T>*)f.carry_in)[q].arg;
    }

#pragma unroll 1
    for (u32 done = 0; done < count; done += SEGMENT) {
      Segment<T, fold> s;
      if (f.terms.columns && count <= SEGMENT) gather<X>(f.terms, q, start, start + count, 0, s);
      else f.sums.load(first_sum + done / SEGMENT, q, quads, s);
      EACH(i) {
        if (fold == SUM) total.value.at[i] += s.value.at[i];
        else if (beats(s.value.at[i], total.value.at[i])) {
          total.value.at[i] = s.value.at[i];
          total.arg.at[i] = f.first_entry + start + done + u32(s.position.at[i]);
        }
      }
    }
    if (f.carry_out && row + 1 == f.rows) {
      ((Carry<T>*)f.carry_out)[q].value = total.value;
      if (fold == MAX) ((Carry<T>*)f.carry_out)[q].arg = total.arg;
      continue;
    }

    Quad<T> v = total.value;
    const u64 at = u64(row) * f.width;
    if (fold == MAX) {
      EACH(i) v.at[i] = degree == 0 ? T(0) : f.terms.negate ? -v.at[i] : v.at[i];
      if (f.arg) EACH(i) if (4 * q + i < f.width) f.arg[at + 4 * q + i] = degree == 0 ? f.nnz : total.arg.at[i];
    } else {
      if (f.own && !(f.has_loop && f.has_loop[row])) {
        const Quad<T> own = fetch((const Quad<X>*)f.own + u64(f.own_at ? f.own_at[row] : row) * quads + q);
        EACH(i) v.at[i] += own.at[i];
      }
      if (f.scales) EACH(i) v.at[i] *= ((const T*)f.scales)[row];
      if (f.mean && degree) EACH(i) v.at[i] /= T(degree);
      const Quad<T> origin = f.origin ? fetch((const Quad<T>*)f.origin + u64(row) * quads + q) : v;
      if (f.teleport != 0) EACH(i) v.at[i] = T(f.stays) * v.at[i] + T(f.teleport) * origin.at[i];
      if (f.clamps) EACH(i) v.at[i] = v.at[i] < T(f.low) ? T(f.low) : v.at[i] > T(f.high) ? T(f.high) : v.at[i];
      if (f.fixed && f.fixed[row]) v = origin;
    }

    if (f.out && f.out_dtype == F16) write((Half*)f.out + at, q, f.width, v);
    else if (f.out && f.out_dtype == F32) write((float*)f.out + at, q, f.width, v);
    else if (f.out && f.out_dtype == F64) write((double*)f.out + at, q, f.width, v);
    else if (f.out) write((X*)f.out + at, q, f.width, v);  // only a bf16 operand has a bf16 result

    if (fold == SUM && f.next) {
      if (f.next_scales) EACH(i) v.at[i] *= ((const T*)f.next_scales)[row];
      EACH(i) if (4 * q + i >= f.width) v.at[i] = 0;
      write_operand((X*)f.next + u64(row) * f.next_stride, q, f.next_stride, v, f.overflow);
    }
  }
}

// ---- place: rows that came over the link take their place in a panel ----

struct Place {
  const void* from;  // rows of `from_stride` values of `from_dtype`
  const void* scales;
  void* to;
  u32* overflow;
  u32 rows, width, from_stride, from_dtype;
};

template <class T, class X> DEVICE Quad<T> fetch_as(const Place& p, u32 row, u32 q) {
  const X* values = (const X*)p.from + u64(row) * p.from_stride;
  const auto v = p.from_stride % 4 == 0 ? fetch<true>(values, q, p.width) : fetch<false>(values, q, p.width);
  return {{T(v.at[0]), T(v.at[1]), T(v.at[2]), T(v.at[3])}};
}

template <class X, class T> DEVICE void place(const Place& p) {
  const u32 row = ROW, quads = (p.width + 3) / 4;
  if (row >= p.rows) return;
  EACH_QUAD(q, quads) {
    const u64 at = u64(row) * quads + q;
    Quad<T> v = p.from_dtype == F16    ? fetch_as<T, Half>(p, row, q)
                : p.from_dtype == BF16 ? fetch_as<T, Bfloat>(p, row, q)
                : p.from_dtype == F32  ? fetch_as<T, float>(p, row, q)
                                       : fetch_as<T, double>(p, row, q);
    if (p.scales) EACH(i) v.at[i] *= ((const T*)p.scales)[row];
    EACH(i) if (4 * q + i >= p.width) v.at[i] = 0;
    write_operand((X*)p.to + 4 * at, 0, 4, v, p.overflow);
  }
}

// ---- Entry points: one set for each type of operand ----

// Asking for only two blocks a processor stops ptxas from spilling to reach a higher occupancy.
#define KERNEL(name, Args) extern "C" __global__ void __launch_bounds__(BLOCK, 2) name(const Args args)
#define KERNELS(dtype, X, T)                                                        \
  KERNEL(place_##dtype, Place) { place<X, T>(args); }                               \
  KERNEL(accumulate_sum_##dtype, Accumulate) { accumulate<X, T, SUM>(args); }       \
  KERNEL(accumulate_max_##dtype, Accumulate) { accumulate<X, T, MAX>(args); }       \
  KERNEL(finish_sum_##dtype, Finish) { finish<X, T, SUM>(args); }                   \
  KERNEL(finish_max_##dtype, Finish) { finish<X, T, MAX>(args); }

KERNELS(f16, Half, float)
KERNELS(bf16, Bfloat, float)
KERNELS(f32, float, float)
KERNELS(f64, double, double)
