#include "bridge.h"
#include "embedding/trained_table.h"
#include "embedding/upcoming_step.h"

namespace featcache::python {
namespace {

using Handle = const FeatureHandle&;
using MaybeHandle = const std::optional<FeatureHandle>&;
using MaybeArray = const std::optional<Array>&;
using Path = const std::filesystem::path&;

std::shared_ptr<Feature> feature_if_any(MaybeHandle handle) { return handle ? handle->feature : nullptr; }

void bind_training(nb::module_& module) {
  using detail::TrainedTable;
  using detail::UpcomingStep;
  nb::enum_<Optimizer>(module, "Optimizer")
      .value("sgd", Optimizer::kSgd)
      .value("adagrad", Optimizer::kAdagrad)
      .value("row_wise_adagrad", Optimizer::kRowWiseAdagrad)
      .value("adam", Optimizer::kAdam);
  nb::class_<StepOptions>(module, "StepOptions").def(nb::init<double, double, double, double, double>());
  nb::class_<TrainedTable>(module, "TrainedTable")
      .def_static(
          "create",
          [](Handle table, Optimizer kind, const std::optional<std::string>& state_cache, MaybeHandle own_state) {
            return TrainedTable(table.feature, kind, {state_cache}, feature_if_any(own_state));
          },
          Working())
      .def(
          "step",
          [](TrainedTable& table, const Array& ids, const Array& values, MaybeArray offsets, MaybeArray weights,
             const StepOptions& options, Stream stream) {
            const RowGradient gradient{ids, values, offsets, weights};
            detail::check_step_options(options);
            table.check(gradient);
            table.step(gradient, options, stream);
          },
          Working())
      .def_prop_ro("state",
                   [](const TrainedTable& table) {
                     return table.state() ? std::optional(FeatureHandle{table.state()}) : std::nullopt;
                   })
      .def("num_steps", &TrainedTable::num_steps, Working())
      .def("set_num_steps", &TrainedTable::set_num_steps);
  nb::class_<UpcomingStep>(module, "UpcomingStep")
      .def_static(
          "create",
          [](Handle table, MaybeHandle state, const Array& ids, Stream stream) {
            return UpcomingStep(table.feature, feature_if_any(state), ids, stream);
          },
          Working())
      .def_static("helps", [](Handle table) { return UpcomingStep::helps(*table.feature); })
      .def("wait_for_rows", &UpcomingStep::wait_for_rows, Waiting())
      .def("wait", &UpcomingStep::wait, Waiting());
  module.def(
      "embedding_bag",
      [](Handle table, const Array& ids, const Array& offsets, Reduce reduce, MaybeArray weights, Stream stream) {
        return embedding_bag(*table.feature, ids, offsets, {reduce, weights}, stream);
      },
      Working());
}

void bind_keys(nb::module_& module) {
  module.def("num_keys", [](Handle table) { return KvFeature::num_keys(*table.feature); }, Working());
  module.def(
      "list_keys",
      [](Handle table, uint64_t first, int64_t limit) { return KvFeature::list_keys(*table.feature, first, limit); },
      Working());
  module.def(
      "erase", [](Handle table, const Array& keys, Stream stream) { KvFeature::erase(*table.feature, keys, stream); },
      Working());
  module.def(
      "export_rows", [](Handle table, Path keys, Path rows) { KvFeature::export_rows(*table.feature, keys, rows); },
      Working());
}

}  // namespace

void bind_embeddings(nb::module_& module) {
  bind_training(module);
  bind_keys(module);
  module.def("save_checkpoint", [](Handle table, Path path) { save_checkpoint(*table.feature, path); }, Working());
  module.def(
      "restore_checkpoint", [](Handle table, Path path) { restore_checkpoint(*table.feature, path); }, Working());
  module.def("prune_checkpoints", prune_checkpoints, Working());
}

}  // namespace featcache::python
