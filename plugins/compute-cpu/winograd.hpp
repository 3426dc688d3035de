// The transforms of Winograd's F(2x2, 3x3), after Lavin and Gray, "Fast Algorithms for
// Convolutional Neural Networks". A 2x2 square of results is A' ((G w G') * (B' x B)) A, for the
// 4x4 patch x that it reads and a filter w: 16 products in place of 36. The filter's gradient is G'
// ((A dy A') * (B' x B)) G.
#pragma once

#include "common/simd.hpp"

namespace fd::cpu::winograd {

// Each of these multiplies a column by its matrix.

struct FromPatch {  // B'
  static constexpr int kIn = 4, kOut = 4;
  template <class T>
  FD_INLINE static void apply(const T* in, T* out) {
    out[0] = in[0] - in[2];
    out[1] = in[1] + in[2];
    out[2] = in[2] - in[1];
    out[3] = in[1] - in[3];
  }
};

struct FromFilter {  // G
  static constexpr int kIn = 3, kOut = 4;
  template <class T>
  FD_INLINE static void apply(const T* in, T* out) {
    out[0] = in[0];
    out[1] = (in[0] + in[2] + in[1]) * 0.5F;
    out[2] = (in[0] + in[2] - in[1]) * 0.5F;
    out[3] = in[2];
  }
};

struct FromSquare {  // A
  static constexpr int kIn = 2, kOut = 4;
  template <class T>
  FD_INLINE static void apply(const T* in, T* out) {
    out[0] = in[0];
    out[1] = in[0] + in[1];
    out[2] = in[0] - in[1];
    out[3] = -in[1];
  }
};

struct ToSquare {  // A'
  static constexpr int kIn = 4, kOut = 2;
  template <class T>
  FD_INLINE static void apply(const T* in, T* out) {
    out[0] = in[0] + in[1] + in[2];
    out[1] = in[1] - in[2] - in[3];
  }
};

struct ToFilter {  // G'
  static constexpr int kIn = 4, kOut = 3;
  template <class T>
  FD_INLINE static void apply(const T* in, T* out) {
    out[0] = (in[1] + in[2]) * 0.5F + in[0];
    out[1] = (in[1] - in[2]) * 0.5F;
    out[2] = (in[1] + in[2]) * 0.5F + in[3];
  }
};

// Transforms a square of vectors along both axes. from(i) is where element i lies, counting along
// the rows, and store(i, vector) takes the results.
template <class Transform, int Lanes, class From, class Store>
FD_INLINE inline void transform(const From& from, const Store& store) {
  using Vector = typename Stored<Lanes>::Vector;
  constexpr int kIn = Transform::kIn, kOut = Transform::kOut;
  Vector half[kIn][kOut];
  unrolled<kIn>([&](int row) FD_INLINE {
    Vector in[kIn];
    unrolled<kIn>([&](int i) FD_INLINE {
      in[i] = reinterpret_cast<const Stored<Lanes>*>(from(row * kIn + i))->value;
    });
    Transform::apply(in, half[row]);
  });
  unrolled<kOut>([&](int column) FD_INLINE {
    Vector in[kIn];
    Vector out[kOut];
    unrolled<kIn>([&](int i) FD_INLINE { in[i] = half[i][column]; });
    Transform::apply(in, out);
    unrolled<kOut>([&](int i) FD_INLINE { store(i * kOut + column, out[i]); });
  });
}

}  // namespace fd::cpu::winograd
