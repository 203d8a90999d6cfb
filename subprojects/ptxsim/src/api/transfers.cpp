// Copies and fills. The _ptds forms are what --default-stream per-thread calls.
#include "runtime/transfer.hpp"

using namespace ptxsim;

namespace {

cudaError_t copy(const char* function, Region to, Region from, cudaMemcpyKind direction, cudaStream_t stream,
                 Form form) {
  return call(function, [&](Runtime& runtime) { copy(runtime, to, from, direction, stream, form); });
}

cudaError_t fill(const char* function, Region to, int value, cudaStream_t stream, Form form) {
  return call(function, [&](Runtime& runtime) { fill(runtime, to, value, stream, form); });
}

}  // namespace

extern "C" {

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind direction) {
  return copy(__func__, {to, bytes}, {from, bytes}, direction, cudaStreamLegacy, Form::kPlain);
}

cudaError_t cudaMemcpy_ptds(void* to, const void* from, size_t bytes, cudaMemcpyKind direction) {
  return copy(__func__, {to, bytes}, {from, bytes}, direction, cudaStreamPerThread, Form::kPlain);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind direction, cudaStream_t stream) {
  return copy(__func__, {to, bytes}, {from, bytes}, direction, stream, Form::kAsync);
}

cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t rows,
                         cudaMemcpyKind direction) {
  return copy(__func__, {to, to_pitch, width, rows}, {from, from_pitch, width, rows}, direction, cudaStreamLegacy,
              Form::kPlain);
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t rows,
                              cudaMemcpyKind direction, cudaStream_t stream) {
  return copy(__func__, {to, to_pitch, width, rows}, {from, from_pitch, width, rows}, direction, stream, Form::kAsync);
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return fill(__func__, {to, bytes}, value, cudaStreamLegacy, Form::kPlain);
}

cudaError_t cudaMemset_ptds(void* to, int value, size_t bytes) {
  return fill(__func__, {to, bytes}, value, cudaStreamPerThread, Form::kPlain);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return fill(__func__, {to, bytes}, value, stream, Form::kAsync);
}

cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width, size_t rows, cudaStream_t stream) {
  return fill(__func__, {to, pitch, width, rows}, value, stream, Form::kAsync);
}

}  // extern "C"
