// The loader, and the pipeline for batches that Python samples.
#include "bridge.h"
#include "loader/fed_pipeline.h"
#include "loader/packed_requests.h"

namespace featcache::python {
namespace {

using Paths = std::vector<std::filesystem::path>;

void bind_loader(nb::module_& module) {
  using Limit = std::optional<int64_t>;
  using Names = std::optional<std::vector<std::string>>;
  using Features = std::optional<std::variant<FeatureHandle, FeatureStore>>;
  // Copies, as a reference into a batch would keep all of its rows leased.
  nb::class_<FeatureRows>(module, "FeatureRows")
      .def_ro("lease", &FeatureRows::lease, nb::rv_policy::copy)
      .def_ro("array", &FeatureRows::array, nb::rv_policy::copy);
  nb::class_<Batch, Sample>(module, "Batch")
      .def_prop_ro("features", [](const Batch& batch) { return FeatureRows{batch.lease, batch.features}; })
      .def_ro("labels", &Batch::labels, nb::rv_policy::copy)
      .def_ro("node_features", &Batch::node_features, nb::rv_policy::copy)
      .def_ro("edge_features", &Batch::edge_features, nb::rv_policy::copy);
  nb::class_<LoaderOptions>(module, "LoaderOptions")
      .def(nb::init<std::vector<int64_t>, int64_t, std::optional<Array>, bool, bool, bool, Limit, int64_t, uint64_t,
                    Sampling, Limit, int64_t, int64_t, Names, Names, Paths, int64_t>());
  nb::class_<LoaderStats>(module, "LoaderStats")
      .def_ro("sample_seconds", &LoaderStats::sample_seconds)
      .def_ro("request_seconds", &LoaderStats::request_seconds)
      .def_ro("wait_seconds", &LoaderStats::wait_seconds)
      .def_ro("refreshed_rows", &LoaderStats::refreshed_rows);
  nb::class_<Loader>(module, "Loader")
      .def_static(
          "create",
          [](const Graph& graph, const Features& features, const Array& seeds, const LoaderOptions& options,
             Stream stream) {
            if (!features) return Loader(graph, seeds, options, stream);
            if (const auto* store = std::get_if<FeatureStore>(&*features))
              return Loader(graph, *store, seeds, options, stream);
            return Loader(graph, std::get<FeatureHandle>(*features).feature, seeds, options, stream);
          },
          Waiting())
      .def("start_epoch", &Loader::start_epoch, Working())
      .def("resume", nb::overload_cast<int64_t, int64_t, uint64_t>(&Loader::resume), Working())
      .def("next", &Loader::next, Waiting())
      .def_prop_ro("num_batches", &Loader::num_batches)
      .def("stats", &Loader::stats);
}

/// Each is a feature, and the position of its ids among a batch's lists.
using Reads = std::vector<std::tuple<FeatureHandle, size_t>>;

std::vector<FeatureRequest> requests_of(const Reads& reads) {
  std::vector<FeatureRequest> requests;
  requests.reserve(reads.size());
  for (const auto& [handle, id_list] : reads) requests.push_back({handle.feature, id_list, /*gather=*/true});
  return requests;
}

/// They outlive the pipelines, of which Python makes one for each epoch.
struct Packs {
  std::vector<FeatureRequest> requests;

  [[nodiscard]] std::shared_ptr<PackedBatches> of(const std::shared_ptr<Feature>& feature) const {
    const auto found = std::ranges::find(requests, feature, &FeatureRequest::feature);
    return found != requests.end() ? found->packed : nullptr;
  }
};

void bind_packs(nb::module_& module) {
  nb::class_<Packs>(module, "Packs")
      .def_static("open", [](const Reads& reads, const Paths& folders, int64_t rank, int64_t batches,
                             const nb::callable& id_lists) {
        const auto sample = [&](int64_t batch) {
          const Relocked locked;
          return nb::cast<std::vector<Array>>(id_lists(batch));
        };
        const Interruptible unlocked;
        return Packs{with_packs(requests_of(reads), {folders, rank, batches, 1, sample})};
      });
}

struct PipelineHandle {
  std::shared_ptr<FedPipeline> pipeline;
};

void bind_pipeline(nb::module_& module) {
  using Self = const PipelineHandle&;
  nb::class_<PipelineHandle>(module, "Pipeline")
      .def_static(
          "create",
          [](const Reads& reads, int64_t in_flight, std::optional<int64_t> lookahead,
             const std::optional<Packs>& packs) {
            std::vector<FeatureRequest> requests = requests_of(reads);
            for (FeatureRequest& request : requests) request.packed = packs ? packs->of(request.feature) : nullptr;
            return PipelineHandle{make_process_bound<FedPipeline>(requests, PipelineLimits{in_flight, lookahead})};
          },
          Working())
      .def("wants_batch", [](Self self) { return self.pipeline->wants_batch(); })
      .def("queued", [](Self self) { return self.pipeline->queued(); })
      .def(
          "add", [](Self self, const std::vector<Array>& id_lists) { self.pipeline->add(id_lists); }, Working())
      .def(
          "take", [](Self self, const std::vector<Stream>& streams) { return self.pipeline->take(streams); },
          Waiting());
}

}  // namespace

void bind_loaders(nb::module_& module) {
  bind_loader(module);
  bind_packs(module);
  bind_pipeline(module);
}

}  // namespace featcache::python
