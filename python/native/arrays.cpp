// Arrays to and from DLPack, and the order of the work on them.
#include <nanobind/ndarray.h>

#include "base/fail.h"
#include "bridge.h"
#include "io/mapped_file.h"
#include "runtime/arrays.h"
#include "runtime/cuda.h"
#include "runtime/row_format.h"

namespace featcache::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr std::pair<DType::Kind, Code> kKinds[] = {
    {DType::Kind::kBool, Code::Bool},   {DType::Kind::kInt, Code::Int},       {DType::Kind::kUInt, Code::UInt},
    {DType::Kind::kFloat, Code::Float}, {DType::Kind::kBFloat, Code::Bfloat}, {DType::Kind::kComplex, Code::Complex}};

DType dtype_from(nb::dlpack::dtype dtype) {
  for (const auto& [kind, code] : kKinds) {
    if (static_cast<uint8_t>(code) == dtype.code && dtype.lanes == 1 && dtype.bits % 8 == 0)
      return {kind, dtype.bits / 8};
  }
  fail<ValueError>("the DLPack type {} of {} bits is not supported", dtype.code, dtype.bits);
}

nb::dlpack::dtype dlpack_type(DType dtype) {
  for (const auto& [kind, code] : kKinds) {
    if (kind == dtype.kind && dtype.bytes <= 16)
      return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * dtype.bytes), 1};
  }
  fail<ValueError>("DLPack has no type for {}", dtype.name());
}

/// Asking CUDA about a pointer starts it, so memory that is said to be the CPU's is taken as pageable unless `ask`.
template <class Foreign>
Array borrow_foreign(const Foreign& foreign, bool writable, bool ask) {
  const int device_type = foreign.device_type();
  const bool on_device = device_type == nb::device::cuda::value || device_type == nb::device::cuda_managed::value;
  if (!on_device && device_type != nb::device::cpu::value && device_type != nb::device::cuda_host::value)
    fail<PlacementError>("the array is on a device of DLPack type {}; move it to the CPU or a CUDA device",
                         device_type);
  const DType dtype = dtype_from(foreign.dtype());
  Shape shape;
  Shape strides;
  for (size_t axis = 0; axis < foreign.ndim(); ++axis) {
    shape.push_back(static_cast<int64_t>(foreign.shape(axis)));
    strides.push_back(foreign.stride(axis) * dtype.bytes);
  }
  if (on_device && byte_size(shape, dtype) == 0)
    return Array::empty(shape, dtype, Placement::cuda(foreign.device_id()));

  const auto owner = droppable_anywhere(std::make_shared<Foreign>(foreign));
  void* data = const_cast<void*>(static_cast<const void*>(foreign.data()));
  const Array array = ask || device_type != nb::device::cpu::value
                          ? Array::borrow(ArrayView(data, dtype, shape, strides), owner)
                          : array_at(Placement::cpu(), data, dtype, shape, strides, owner);
  if (on_device && !array.placement().on_device()) {
    cuda::require_device(foreign.device_id());
    fail<PlacementError>("the array is said to be on cuda:{}, but CUDA does not know its memory", foreign.device_id());
  }
  return writable ? as_writable(array) : array;
}

Array from_foreign(nb::handle source, bool ask) {
  if (nb::ndarray<> array; nb::try_cast(source, array, false)) return borrow_foreign(array, true, ask);
  if (nb::ndarray<nb::ro> array; nb::try_cast(source, array, false)) return borrow_foreign(array, false, ask);
  fail<ValueError>("the array cannot be shared by DLPack; it must hold numbers in this machine's byte order");
}

template <class... Traits>
nb::object exported(const Array& array) {
  const std::vector<size_t> shape(array.shape().begin(), array.shape().end());
  Shape strides = array.strides();
  for (int64_t& stride : strides) stride /= array.dtype().bytes;
  const Placement where = array.placement();
  require_reachable(where);
  const nb::dlpack::dtype dtype = dlpack_type(array.dtype());
  const nb::capsule owner(new Array(array), [](void* held) noexcept { delete static_cast<Array*>(held); });
  return nb::ndarray<nb::array_api, Traits...>(
             elements<void>(array), shape.size(), shape.data(), owner, strides.data(), dtype,
             where.on_device() ? nb::device::cuda::value : nb::device::cpu::value, std::max(where.device, 0))
      .cast();
}

/// The point in a stream after which a result is complete.
struct Ready {
  Ready() = default;
  Ready(const std::string& where, Stream stream) : device(Placement(where).device) {
    const cuda::DeviceScope scope(device, stream);
    event = cuda::Event(stream);
  }

  void precede(Stream stream, const std::optional<Array>& array) const {
    if (device < 0) return;
    const cuda::DeviceScope scope(device, stream);
    event.precede(stream);
    if (array) note_use(*array, stream);
  }

  int device = -1;
  cuda::Event event;
};

Array packed(const Array& array, bool rows_only, Stream stream) {
  const bool usable = array.shape().empty() || ((rows_only ? has_packed_rows(array) : is_packed(array)) &&
                                                reinterpret_cast<uintptr_t>(array.data()) % array.dtype().bytes == 0);
  if (usable) return array;
  const Placement where = array.placement();
  return where.on_device() ? queue_copy(array, where.device, stream) : Array::copy_of(array);
}

/// Sets DLPACK_FLAG_BITMASK_IS_COPIED, if the capsule is of a version that has flags.
void mark_copied(const nb::capsule& capsule) {
  struct VersionedHeader {
    uint32_t version[2];
    void* context;
    void (*deleter)(void*);
    uint64_t flags;
  };
  constexpr uint64_t kIsCopied = 2;
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0)
    static_cast<VersionedHeader*>(capsule.data())->flags |= kIsCopied;
}

}  // namespace

DType dtype_named(const std::string& name) {
  if (const std::optional<DType> dtype = find_dtype(name); dtype && *dtype != kFloat8) return *dtype;
  fail<ValueError>("{:?} is not a dtype of numbers, such as float32", name);
}

std::optional<DType> dtype_named(const std::optional<std::string>& name) {
  return name ? std::optional(dtype_named(*name)) : std::nullopt;
}

void bind_arrays(nb::module_& module) {
  nb::class_<Array>(module, "Array")
      .def_static("borrow", from_foreign)
      .def_static("empty",
                  [](const Shape& shape, const std::string& dtype) { return Array::empty(shape, dtype_named(dtype)); })
      .def_prop_ro("shape", [](const Array& array) { return array.shape(); })
      .def_prop_ro("strides", [](const Array& array) { return array.strides(); })
      .def_prop_ro("dtype", [](const Array& array) { return array.dtype().name(); })
      .def_prop_ro(
          "device",
          [](const Array& array) {
            return (array.placement().on_device() ? result_placement(array.placement()) : array.placement()).name();
          })
      .def_prop_ro("writable", &Array::writable)
      .def("export", [](const Array& array) { return array.writable() ? exported<>(array) : exported<nb::ro>(array); })
      .def("with_dtype",
           [](const Array& array, const std::string& name) {
             const DType dtype = dtype_named(name);
             if (dtype.bytes != array.dtype().bytes) fail<ValueError>("{} has another size", name);
             return relaid(array, 0, dtype, array.shape(), array.strides());
           })
      .def("require_unchanged", [](const Array& array) { require_unchanged(array); })
      .def("read_only",
           [](const Array& array) {
             return Array::borrow(static_cast<const ArrayView&>(array), std::make_shared<Array>(array));
           })
      .def(
          "copy",
          [](const Array& array, const std::string& where, Stream stream) {
            return Array::copy_of(array, where, stream);
          },
          Working())
      .def("packed", packed, Working());

  nb::class_<Ready>(module, "Ready")
      .def(nb::init<>())
      .def(nb::init<const std::string&, Stream>())
      .def("precede", &Ready::precede);
  module.def("mark_copied", mark_copied);
  module.def("placement_name", [](const std::string& where) { return Placement(where).name(); });
}

}  // namespace featcache::python
