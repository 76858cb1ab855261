// What every kernel shares: the number types, and quads of four neighbouring columns.
//
// Nothing else is included, so NVRTC needs no toolkit. Compile with --fmad=false.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

constexpr u32 SEGMENT = 256;  // terms summed before a row's total takes them
constexpr u32 BLOCK = 256;    // most threads in a block

enum Dtype : u32 { F16, F32, F64, BF16 };

#define DEVICE __device__ __forceinline__
#define ROW (blockIdx.x * blockDim.y + threadIdx.y)
#define EACH(i) _Pragma("unroll") for (int i = 0; i < 4; i++)

struct Half { u16 bits; };
struct Bfloat { u16 bits; };

template <class T> struct alignas(sizeof(T) < 4 ? 8 : 16) Quad { T at[4]; };

DEVICE float widen(Half h) { float f; asm("cvt.f32.f16 %0, %1;" : "=f"(f) : "h"(h.bits)); return f; }
DEVICE float widen(Bfloat b) { return __uint_as_float(u32(b.bits) << 16); }
DEVICE float widen(float v) { return v; }
DEVICE double widen(double v) { return v; }

// Read-only loads of a whole quad.
DEVICE Quad<float> fetch(const Quad<Half>* p) {
  const ushort4 v = __ldg((const ushort4*)p);
  return {{widen(Half{v.x}), widen(Half{v.y}), widen(Half{v.z}), widen(Half{v.w})}};
}
DEVICE Quad<float> fetch(const Quad<Bfloat>* p) {
  const ushort4 v = __ldg((const ushort4*)p);
  return {{widen(Bfloat{v.x}), widen(Bfloat{v.y}), widen(Bfloat{v.z}), widen(Bfloat{v.w})}};
}
DEVICE Quad<float> fetch(const Quad<float>* p) {
  const float4 v = __ldg((const float4*)p);
  return {{v.x, v.y, v.z, v.w}};
}
DEVICE Quad<double> fetch(const Quad<double>* p) {
  const double2 a = __ldg((const double2*)p), b = __ldg((const double2*)p + 1);
  return {{a.x, a.y, b.x, b.y}};
}

// Quad `q` of a row of `len` values. Unless the row is `aligned`, they are loaded one by one, and those
// past its end are 0.
template <bool aligned, class X> DEVICE auto fetch(const X* row, u32 q, u32 len) {
  if constexpr (aligned) {
    return fetch((const Quad<X>*)row + q);
  } else {
    Quad<decltype(widen(*row))> v;
    EACH(i) v.at[i] = widen(4 * q + i < len ? row[4 * q + i] : X{});
    return v;
  }
}

// The place of `value` among `count` rising ones.
DEVICE u32 find(const u32* values, u32 count, u32 value) {
  u32 low = 0;
#pragma unroll 1
  for (; count > 1; count -= count / 2) if (values[low + count / 2] <= value) low += count / 2;
  return low;
}

// Rounds once, and writes every NaN as the same bits.
DEVICE void narrow(float v, Half& to) {
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(v));
  if (v != v) to.bits = 0x7e00;
}
DEVICE void narrow(double v, Half& to) {
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(to.bits) : "d"(v));
  if (v != v) to.bits = 0x7e00;
}
// Compute capability 7.0 has no instruction for this. The carry rounds to nearest, and ties to even.
DEVICE void narrow(float v, Bfloat& to) {
  const u32 bits = __float_as_uint(v);
  to.bits = v != v ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
template <class T> DEVICE void narrow(T v, float& to) { to = v != v ? __int_as_float(0x7fc00000) : float(v); }
template <class T> DEVICE void narrow(T v, double& to) { to = v != v ? __longlong_as_double(0x7ff8ull << 48) : double(v); }

// Writes the columns of quad `q` that exist in a row of `width` unpadded values.
template <class To, class T> DEVICE void write(To* row, u32 q, u32 width, Quad<T> v) {
  Quad<To> rounded;
  EACH(i) narrow(v.at[i], rounded.at[i]);
  if (width % 4 == 0) ((Quad<To>*)row)[q] = rounded;
  else EACH(i) if (4 * q + i < width) row[4 * q + i] = rounded.at[i];
}
