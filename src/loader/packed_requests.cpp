#include "loader/packed_requests.h"

#include <algorithm>

#include "base/fail.h"
#include "base/interrupt.h"
#include "pack/pack.h"

namespace featcache {
namespace {

/// Packing takes about 700 bytes of memory for each.
constexpr int64_t kMaxPackedBatches = 1'000'000;

bool lies_in_a_file(const FeatureRequest& request) {
  HostSource* source = Tier::of(*request.feature).table().host_source();
  return source != nullptr && source->original_file() != nullptr;
}

/// All that one feature reads, batch by batch. `positions` say which of each batch's lists those are.
IdLists lists_read_by(const Table& table, const std::vector<size_t>& positions, const PackedEpochs& epochs) {
  const int64_t per_batch = std::ssize(positions);
  auto ids_of = [&, per_batch, sampled = int64_t{-1}, lists = std::vector<Array>()](int64_t list) mutable {
    if (interrupt_check != nullptr) interrupt_check();
    if (list / per_batch != sampled) lists = epochs.id_lists(list / per_batch);
    sampled = list / per_batch;
    const Array& ids = lists.at(positions[list % per_batch]);
    check_id_array(ids, table.id_range());
    return checked_ids(ids, table.id_range(), kInt64, Placement::cpu(), epochs.stream);
  };
  return {epochs.batches_per_epoch * epochs.epochs * per_batch, std::move(ids_of)};
}

}  // namespace

std::vector<FeatureRequest> with_packs(std::vector<FeatureRequest> requests, const PackedEpochs& epochs) {
  if (std::ranges::none_of(requests, lies_in_a_file))
    fail<ValueError>("there is nothing to pack, as the loader reads no DiskFeature and no cache over one");
  if (std::ranges::any_of(epochs.folders, &std::filesystem::path::empty))
    fail<ValueError>("the name of a folder for packed epochs is empty");
  if (epochs.batches_per_epoch > kMaxPackedBatches / epochs.epochs) {
    fail<ValueError>("cannot pack {} epochs of {} batches, as the limit is {} batches in all", epochs.epochs,
                     epochs.batches_per_epoch, kMaxPackedBatches);
  }
  int64_t packs = 0;
  for (const FeatureRequest& first : requests) {
    if (first.packed || !lies_in_a_file(first)) continue;
    std::vector<size_t> positions;
    for (const FeatureRequest& request : requests) {
      if (request.feature == first.feature) positions.push_back(request.id_list);
    }
    const std::shared_ptr<Tier> tier(first.feature, &Tier::of(*first.feature));
    const PackName name{epochs.folders, fmt::format("rank{}-feature{}", epochs.rank, packs++)};
    const std::shared_ptr<PackedBatches> pack = open_pack(tier, name, lists_read_by(tier->table(), positions, epochs));
    for (FeatureRequest& request : requests) {
      if (request.feature == first.feature) request.packed = pack;
    }
  }
  return requests;
}

}  // namespace featcache
