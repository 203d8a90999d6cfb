// The thin native half of the package. Keywords, defaults and documentation are in the Python half.
#include "bridge.h"
#include "build_config.h"

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param): nanobind's signature.
  using namespace featcache;
  using namespace featcache::python;
  // Daemon threads may hold objects at exit.
  nb::set_leak_warnings(false);
  module.attr("version") = FEATCACHE_VERSION;
  install_bridge();
  bind_arrays(module);
  bind_features(module);
  bind_graphs(module);
  bind_loaders(module);
  bind_typed(module);
  bind_datasets(module);
  bind_operations(module);
  bind_embeddings(module);
  bind_out_of_core(module);
  bind_torch_memory(module);

  module.def("num_gpus", num_gpus, Working());
  module.def("gpu_name", gpu_name, Working());
  module.def("synchronize", [](const std::string& where, Stream stream) { synchronize(where, stream); }, Working());
  module.def("release_idle_memory", [](const std::string& where) { release_idle_memory(where); }, Working());
  module.def("set_num_threads", set_num_threads);
  module.def("num_threads", num_threads);
}
