// The float types of a device, and moving several of them with one instruction.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "core/floats.h"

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

/// What a thread moves with one instruction, or with two if that is more than 16 bytes.
template <class Element, int kCount>
struct alignas(sizeof(Element) * kCount < 16 ? sizeof(Element) * kCount : 16) Word {
  Element elements[kCount];
};

/// Whether each row starts where a word of `count` elements of this size may.
inline bool fits_words(const RowMap& rows, int64_t element_bytes, int count) {
  return common_alignment(rows, {}, 0) >= std::min<int64_t>(element_bytes * count, 16);
}

}  // namespace featcache
