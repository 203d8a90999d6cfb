#include "featcache/loader.h"

#include "loader/batch_sampler.h"
#include "loader/epoch_runner.h"

namespace featcache {

class Loader::Epochs : public EpochRunner<BatchSampler> {
 public:
  using EpochRunner::EpochRunner;
};

Loader::Loader(Graph graph, const std::shared_ptr<Feature>& features, const ArrayView& seeds,
               const LoaderOptions& options, Stream stream)
    : epochs_(make_process_bound<Epochs>(checked(options), BatchFeatures::of(features, graph, options),
                                         std::move(graph), seeds, options, stream)) {}

Loader::Loader(Graph graph, const FeatureStore& features, const ArrayView& seeds, const LoaderOptions& options,
               Stream stream)
    : epochs_(make_process_bound<Epochs>(checked(options), BatchFeatures::of(features, graph, options),
                                         std::move(graph), seeds, options, stream)) {}

Loader::Loader(Graph graph, const ArrayView& seeds, const LoaderOptions& options, Stream stream)
    : epochs_(make_process_bound<Epochs>(checked(options), BatchFeatures::none(options), std::move(graph), seeds,
                                         options, stream)) {}

void Loader::start_epoch() { epochs_->start_epoch(); }

void Loader::resume(int64_t epoch, int64_t batch) { epochs_->resume(epoch, batch, std::nullopt); }

void Loader::resume(int64_t epoch, int64_t batch, uint64_t seed) { epochs_->resume(epoch, batch, seed); }

std::optional<Batch> Loader::next(Stream stream) { return epochs_->next(stream); }

int64_t Loader::num_batches() const { return epochs_->num_batches(); }

LoaderStats Loader::stats() const { return epochs_->stats(); }

}  // namespace featcache
