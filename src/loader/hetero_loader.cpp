#include "featcache/hetero_loader.h"

#include "loader/epoch_runner.h"
#include "loader/typed_batches.h"

namespace featcache {

class HeteroLoader::Epochs : public EpochRunner<TypedBatches> {
 public:
  using EpochRunner::EpochRunner;
};

HeteroLoader::HeteroLoader(HeteroGraph graph, const FeatureStore& features, const std::vector<TypedSeeds>& seeds,
                           const LoaderOptions& options, const TypedSampling& typed, Stream stream)
    : epochs_(make_process_bound<Epochs>(checked(options), std::move(graph), features, seeds, options, typed, stream)) {
}

void HeteroLoader::start_epoch() { epochs_->start_epoch(); }

void HeteroLoader::resume(int64_t epoch, int64_t batch) { epochs_->resume(epoch, batch, std::nullopt); }

void HeteroLoader::resume(int64_t epoch, int64_t batch, uint64_t seed) { epochs_->resume(epoch, batch, seed); }

std::optional<HeteroBatch> HeteroLoader::next(Stream stream) { return epochs_->next(stream); }

int64_t HeteroLoader::num_batches() const { return epochs_->num_batches(); }

LoaderStats HeteroLoader::stats() const { return epochs_->stats(); }

}  // namespace featcache
