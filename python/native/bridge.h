// What lets the library's threads and Python's live together. No thread of the library ever takes the GIL, so a
// destructor may wait for one while it holds it.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "featcache/featcache.h"

/// A stream is its handle, as an int.
template <>
struct nanobind::detail::type_caster<featcache::Stream> {
  NB_TYPE_CASTER(featcache::Stream, const_name("int"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    uintptr_t address = 0;
    if (!try_cast(source, address)) return false;
    value = reinterpret_cast<CUstream_st*>(address);
    return true;
  }
};

namespace featcache::python {

namespace nb = nanobind;

/// Releases the GIL while it lives.
class Unlocked {
 public:
  Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();
};

/// The same, and waits raise what Python's signal handlers do. See base/interrupt.h for where it may be used.
class Interruptible {
 public:
  Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

 private:
  Unlocked unlocked_;
};

/// Takes the GIL back while it lives, within one of those, to call Python.
class Relocked {
 public:
  Relocked();
  Relocked(const Relocked&) = delete;
  Relocked& operator=(const Relocked&) = delete;
  ~Relocked();

 private:
  void (*interrupt_check_)();
};

using Working = nb::call_guard<Unlocked>;
using Waiting = nb::call_guard<Interruptible>;

/// An owner that any thread may drop. `held`, which needs the GIL to be dropped, follows soon after.
std::shared_ptr<const void> droppable_anywhere(std::shared_ptr<const void> held);

/// nanobind's own shared pointers would take the GIL when the library's threads drop them.
struct FeatureHandle {
  std::shared_ptr<Feature> feature;
};

/// An error's message, which may quote a path that is not UTF-8.
nb::str message_text(std::string_view text);

DType dtype_named(const std::string& name);
std::optional<DType> dtype_named(const std::optional<std::string>& name);

void install_bridge();
void bind_arrays(nb::module_& module);
void bind_embeddings(nb::module_& module);
void bind_features(nb::module_& module);
void bind_graphs(nb::module_& module);
void bind_datasets(nb::module_& module);
void bind_loaders(nb::module_& module);
void bind_operations(nb::module_& module);
void bind_out_of_core(nb::module_& module);
void bind_torch_memory(nb::module_& module);
void bind_typed(nb::module_& module);

}  // namespace featcache::python
