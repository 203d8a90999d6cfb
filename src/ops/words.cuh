// The float types of a device, and moving several of them with one instruction.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "runtime/codes.cuh"

namespace featcache {

template <class Element>
using SumOf = std::conditional_t<std::is_same_v<Element, double>, double, float>;

/// Calls `visit` with a null pointer to CUDA's type for the elements.
template <class Visit>
void with_device_element(FloatType type, const Visit& visit) {
  switch (type) {
    case FloatType::kFloat16: return visit(static_cast<__half*>(nullptr));
    case FloatType::kBFloat16: return visit(static_cast<__nv_bfloat16*>(nullptr));
    case FloatType::kFloat32: return visit(static_cast<float*>(nullptr));
    case FloatType::kFloat64: return visit(static_cast<double*>(nullptr));
  }
}

/// For an address that the compiler cannot tell to be in global memory, whose loads are quicker than generic ones.
template <class Value>
__device__ Value load_global(const Value* address) {
  __builtin_assume(__isGlobal(address));
  return *address;
}

/// What a thread moves with one instruction, or with two if that is more than 16 bytes.
template <class Element, int kCount>
struct alignas(sizeof(Element) * kCount < 16 ? sizeof(Element) * kCount : 16) Word {
  /// These two are as CodeWord's.
  __device__ static Word load(const std::byte* row, int64_t word) {
    return load_global(reinterpret_cast<const Word*>(row) + word);
  }
  __device__ SumOf<Element> operator[](int position) const { return static_cast<SumOf<Element>>(elements[position]); }

  Element elements[kCount];
};

/// A word of a row that an operation reads, which may be quantised.
template <class Element, int kCount>
using RowWord = std::conditional_t<IsCode<Element>, CodeWord<Element, kCount>, Word<Element, kCount>>;
/// The type of a result that is not asked to be wide.
template <class Element>
using ResultOf = std::conditional_t<IsCode<Element>, float, Element>;

/// Loads a word from global memory past the multiprocessor's own cache, for what another block has just written.
template <class Value>
__device__ Value load_from_l2(const Value* address) {
  using Piece = std::conditional_t<sizeof(Value) >= 16, uint4, std::conditional_t<sizeof(Value) == 8, uint2, unsigned>>;
  constexpr int kPieces = sizeof(Value) / sizeof(Piece);
  Piece pieces[kPieces];
#pragma unroll
  for (int i = 0; i < kPieces; ++i) pieces[i] = __ldcg(reinterpret_cast<const Piece*>(address) + i);
  Value value;
  memcpy(&value, pieces, sizeof value);
  return value;
}

/// Whether each row starts where a word of `count` elements of this size may.
inline bool fits_words(const RowMap& rows, int64_t element_bytes, int count) {
  return common_alignment(rows, {}, 0) >= std::min<int64_t>(element_bytes * count, 16);
}

}  // namespace featcache
