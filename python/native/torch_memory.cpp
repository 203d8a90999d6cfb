// Device memory from torch's caching allocator, and tensors over it.
//
// torch's stable C interface, which compiled models use, is looked up in the libraries that torch has loaded. So the
// package is built without torch, and the library's threads allocate without the GIL.
#include <dlfcn.h>

#include <atomic>

#include "base/fail.h"
#include "bridge.h"
#include "runtime/arrays.h"
#include "runtime/buffer.h"

namespace featcache::python {
namespace {

/// Each returns 0 on success. A tensor and a guard are opaque pointers.
struct TorchInterface {
  int32_t (*create_cuda_stream_guard)(void* stream, int32_t device, void** guard);
  int32_t (*delete_cuda_stream_guard)(void* guard);
  int32_t (*empty_strided)(int64_t dimensions, const int64_t* shape, const int64_t* strides, int32_t dtype,
                           int32_t device_type, int32_t device, void** tensor);
  int32_t (*get_data_ptr)(void* tensor, void** data);
  /// A new tensor over the storage of `base`, which autograd does not take for a view.
  int32_t (*alloc_from_pool)(void* base, int64_t byte_offset, int32_t dtype, int64_t dimensions, const int64_t* shape,
                             const int64_t* strides, void** tensor);
  int32_t (*delete_tensor_object)(void* tensor);
  int32_t (*device_type_cuda)();
  int32_t (*dtype_uint8)();
  void* library;
};
TorchInterface torch = {};
/// Once Python exits, torch's allocator may be destroyed at any moment, so nothing is given back to it.
std::atomic<bool> exiting = false;

template <class Function>
bool look_up(Function& function, const std::string& name) {
  function = reinterpret_cast<Function>(dlsym(torch.library, ("aoti_torch_" + name).c_str()));
  return function != nullptr;
}

void delete_tensor(void* tensor) {
  if (!exiting && !cuda::inherited()) torch.delete_tensor_object(tensor);
}

bool holds_gil() {
#ifdef Py_LIMITED_API
  // The stable ABI lacks PyGILState_Check. From 3.12 on a thread has a current state only while it holds the GIL, and
  // this function may be called without one.
  return PyThreadState_GetDict() != nullptr;
#else
  return PyGILState_Check() != 0;
#endif
}

/// The deleter of a block, which is the storage of a tensor of bytes.
struct TorchBlock {
  void operator()(std::byte* /*data*/) const {
    // Python may have attached an object to the storage, and torch takes the GIL to drop that.
    if (!seen_by_python || (!exiting && holds_gil())) return delete_tensor(tensor);
    static_cast<void>(droppable_anywhere(std::shared_ptr<void>(tensor, delete_tensor)));
  }

  void* tensor;
  Stream stream;
  bool seen_by_python = false;
};

std::shared_ptr<std::byte> allocate_with_torch(int device, int64_t bytes, Stream stream) {
  constexpr int64_t kStride = 1;
  constexpr uintptr_t kLegacyStream = 1;  // torch knows it only by the null handle.
  if (reinterpret_cast<uintptr_t>(stream.handle()) == kLegacyStream) stream = {};
  void* guard = nullptr;
  if (torch.create_cuda_stream_guard(stream.handle(), device, &guard) != 0)
    fail<DeviceError>("torch cannot use the stream on cuda:{}", device);
  void* tensor = nullptr;
  const int32_t status =
      torch.empty_strided(1, &bytes, &kStride, torch.dtype_uint8(), torch.device_type_cuda(), device, &tensor);
  torch.delete_cuda_stream_guard(guard);
  if (status != 0) {
    fail<MemoryError>(
        "cannot allocate {} bytes on cuda:{}: torch is out of memory; use a smaller cache or smaller batches", bytes,
        device);
  }
  void* data = nullptr;
  torch.get_data_ptr(tensor, &data);
  return {static_cast<std::byte*>(data), TorchBlock{tensor, stream}};
}

/// torch must have started CUDA. Returns false if this build of torch lacks the interface.
bool use_torch_allocator() {
  torch.library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  const bool found = torch.library != nullptr && look_up(torch.create_cuda_stream_guard, "create_cuda_stream_guard") &&
                     look_up(torch.delete_cuda_stream_guard, "delete_cuda_stream_guard") &&
                     look_up(torch.empty_strided, "empty_strided") && look_up(torch.get_data_ptr, "get_data_ptr") &&
                     look_up(torch.alloc_from_pool, "_alloc_from_pool") &&
                     look_up(torch.delete_tensor_object, "delete_tensor_object") &&
                     look_up(torch.device_type_cuda, "device_type_cuda") && look_up(torch.dtype_uint8, "dtype_uint8");
  if (!found) return false;
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] {
    exiting = true;
    set_device_allocator(nullptr);
  }));
  set_device_allocator(allocate_with_torch);
  return true;
}

/// torch's number for the dtype, if it has one. It needs the GIL.
std::optional<int32_t> torch_code_of(DType dtype) {
  static std::vector<std::pair<DType, int32_t>> known;
  for (const auto& [candidate, code] : known) {
    if (candidate == dtype) return code;
  }
  int32_t (*code_of)() = nullptr;
  if (!look_up(code_of, "dtype_" + dtype.name())) return std::nullopt;
  return known.emplace_back(dtype, code_of()).second;
}

/// If the array lies in torch's memory: a capsule with a new tensor over it, which the caller must have torch take
/// over, and the stream that the memory was allocated for.
std::optional<std::tuple<nb::capsule, uintptr_t>> torch_handle(const Array& array) {
  const std::shared_ptr<std::byte> memory = borrowed_memory_of(array);
  auto* block = std::get_deleter<TorchBlock>(memory);
  const std::optional<int32_t> dtype = block != nullptr ? torch_code_of(array.dtype()) : std::nullopt;
  if (!dtype) return std::nullopt;
  require_reachable(array.placement());
  Shape strides = array.strides();
  for (int64_t& stride : strides) stride /= array.dtype().bytes;
  void* tensor = nullptr;
  if (torch.alloc_from_pool(block->tensor, static_cast<const std::byte*>(array.data()) - memory.get(), *dtype,
                            std::ssize(strides), array.shape().data(), strides.data(), &tensor) != 0) {
    fail<Error>("torch cannot make a tensor of shape {}", shape_text(array.shape()));
  }
  block->seen_by_python = true;
  return std::tuple(nb::capsule(tensor), reinterpret_cast<uintptr_t>(block->stream.handle()));
}

}  // namespace

void bind_torch_memory(nb::module_& module) {
  module.def("use_torch_allocator", use_torch_allocator);
  module.def("torch_handle", torch_handle);
}

}  // namespace featcache::python
