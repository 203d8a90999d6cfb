#include "loader/batch_delivery.h"

#include "base/fail.h"
#include "graph/graph_access.h"

namespace featcache {

std::optional<Placement> destination_of(const std::vector<FeatureRequest>& requests) {
  std::optional<Placement> found;
  for (const FeatureRequest& request : requests) {
    const Placement where = result_placement(request.feature->placement());
    if (found && found->on_device() && where.on_device() && where != *found)
      fail<PlacementError>("a loader works on one device, but its data is on {} and on {}", found->name(),
                           where.name());
    if (!found || where.on_device()) found = where;
  }
  return found;
}

BatchDelivery::BatchDelivery(Placement destination, std::initializer_list<Placement> inputs, size_t kinds_of_block,
                             Stream stream)
    : destination_(destination), device_(destination.on_device() ? destination.device : -1) {
  for (const Placement where : inputs) {
    if (!where.on_device()) continue;
    if (device_ >= 0 && where.device != device_)
      fail<PlacementError>("a loader works on one device, but its data is on cuda:{} and on {}", device_, where.name());
    device_ = where.device;
  }
  if (device_ >= 0) {
    const cuda::DeviceScope scope(device_, stream);
    cuda::refuse_capture(stream, "making a Loader", "it works on a thread of the host");
    cuda::Event(stream).precede(stream_.emplace(device_));
  }
  for (size_t kind = 0; kind < kinds_of_block; ++kind)
    transposes_wanted_.push_back(std::make_shared<std::atomic<bool>>());
}

Array BatchDelivery::deliver(const Array& array) const {
  const bool uploads = destination_.on_device() && !array.placement().on_device();
  return uploads ? queue_copy(array, device_, own_stream()) : array.to(destination_, own_stream());
}

Graph BatchDelivery::deliver(const Graph& block, size_t kind) const {
  if (!destination_.on_device()) return block.to(destination_, own_stream());
  Graph placed =
      GraphAccess::make(deliver(block.indptr()), deliver(block.indices()), block.num_sources(), require_checked(block));
  if (*transposes_wanted_[kind]) {
    transposed_of(Operation("a Loader", destination_, "the block is", own_stream()), placed);
  } else {
    GraphAccess::facts(placed).transpose_wanted = transposes_wanted_[kind];
  }
  return placed;
}

cuda::Event BatchDelivery::mark_completion() const {
  return destination_.on_device() ? cuda::Event(own_stream()) : cuda::Event();
}

void BatchDelivery::wait() const { cuda::Event(own_stream()).wait(); }

void BatchDelivery::check_stream(Stream stream) const {
  if (!destination_.on_device()) return;
  const cuda::DeviceScope scope(device_, stream);
  cuda::refuse_capture(stream, "taking a batch from a Loader", "each batch has memory and sizes of its own");
}

cuda::Event BatchDelivery::hand_over(Stream stream, const std::function<void()>& take) const {
  std::optional<cuda::DeviceScope> scope;
  if (destination_.on_device()) scope.emplace(device_, stream);
  take();
  return scope ? cuda::Event(stream) : cuda::Event();
}

void note_use(const Graph& block, Stream stream) {
  note_use(block.indptr(), stream);
  note_use(block.indices(), stream);
}

int64_t bytes_of(const Graph& block) {
  return 8 * block.num_nodes() + (block.num_nodes() + 2 * block.num_edges()) * block.indices().dtype().bytes;
}

}  // namespace featcache
