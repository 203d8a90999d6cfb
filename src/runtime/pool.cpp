#include "runtime/pool.h"

#include <algorithm>
#include <bit>
#include <map>

#include "base/portable.h"
#include "runtime/stream_ends.h"

namespace featcache {
namespace {

using Use = detail::Buffer::Use;

constexpr int64_t kSmallestBlock = 256;
constexpr int64_t kMaxIdleHostBytes = int64_t{1} << 30;
constexpr int64_t kMaxIdleDeviceBytes = int64_t{4} << 30;
/// Blocks that wait for a stream which is never seen again would slow every search.
constexpr size_t kMaxIdleBlocks = 512;
/// A pageable block that so many requests in a row had no use for is freed. It is left from a peak, such as the start
/// of a scan, and would otherwise count against a loader's memory for good. Freeing other kinds waits for the device.
constexpr int64_t kMaxIdleTakes = 512;
/// A device's pool grows beyond the most that was ever in use at once by no more than this. Blocks of sizes, or of
/// streams, that have gone out of use make way first. It is more than on the host, as freeing waits for the device.
constexpr int64_t kSpareDeviceBytes = int64_t{1} << 30;

/// Eight sizes per doubling, so that batches of slightly different sizes share blocks.
int64_t size_class(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  return round_up(std::max(bytes, kSmallestBlock), std::max(step, kSmallestBlock));
}

struct Pools {
  std::mutex mutex;
  std::map<std::pair<Placement::Kind, int>, Pool> by_placement;
};

void wait_for_ends(const Pool::Block& block) {
  for (const Use& use : block.uses) {
    if (use.end) use.end->wait_quietly();
  }
}

}  // namespace

// Unpinning waits for no stream. A use of device memory that has no event is left to cudaFree, which waits for the
// device before it unmaps memory from cudaMalloc, though CUDA's reference says only that it may.
Pool::Idle::~Idle() {
  if (block.memory) wait_for_ends(block);
}

Pool& Pool::of(Placement where) {
  Pools& pools = process_instance<Pools>();
  const std::lock_guard lock(pools.mutex);
  return pools.by_placement.try_emplace({where.kind, where.device}, where).first->second;
}

std::list<Pool::Idle>::iterator Pool::find_free(int64_t bytes, std::optional<uint64_t> stream_id) {
  const auto none = idle_.end();
  auto best = none;
  const auto consider = [&](auto candidate, const auto& has_ended) {
    const int64_t size = candidate->block.bytes;
    if (size < bytes || size > 2 * size_class(bytes) || (best != none && size >= best->block.bytes)) return;
    const auto is_over = [&](const Use& use) { return use.stream_id == stream_id || (use.end && has_ended(*use.end)); };
    if (std::ranges::all_of(candidate->block.uses, is_over)) best = candidate;
  };
  for (auto idle = idle_.begin(); idle != idle_.end(); ++idle) consider(idle, std::mem_fn(&cuda::Event::known_reached));
  if (best != idle_.end()) return best;
  // CUDA is asked about the oldest first, which are the likeliest to be free.
  EventPoll poll;
  for (auto idle = idle_.end(); idle != idle_.begin() && best == idle_.end();)
    consider(--idle, [&](const cuda::Event& end) { return poll.reached(end); });
  return best;
}

Pool::Block Pool::take(int64_t bytes, std::optional<uint64_t> stream_id) {
  Discarded stale;
  {
    const Lock lock(mutex_);
    ++takes_;
    while (where_ == Placement::cpu() && !idle_.empty() && idle_.back().takes + kMaxIdleTakes < takes_)
      discard_oldest(stale);
    if (const auto found = find_free(bytes, stream_id); found != idle_.end()) {
      Block block = std::move(found->block);
      idle_.erase(found);
      idle_bytes_ -= block.bytes;
      peak_bytes_ = std::max(peak_bytes_, used_bytes_ += block.bytes);
      block.uses.clear();
      return block;
    }
    ++shortages_;
    const int64_t room = std::max<int64_t>(peak_bytes_ - used_bytes_ - size_class(bytes), 0);
    while (idle_bytes_ > room + (where_.on_device() ? kSpareDeviceBytes : allowance::kIdleBlocks))
      discard_oldest(stale);
  }
  stale.clear();
  Block block{allocate_exact(size_class(bytes), where_), size_class(bytes), {}};
  const Lock lock(mutex_);
  peak_bytes_ = std::max(peak_bytes_, used_bytes_ += block.bytes);
  return block;
}

void Pool::give_back(Block block) {
  Discarded excess;
  const Lock lock(mutex_);
  used_bytes_ -= block.bytes;
  const int64_t limit = where_.on_device() ? kMaxIdleDeviceBytes : kMaxIdleHostBytes;
  const auto place = block.bytes > limit ? idle_.end() : idle_.begin();
  idle_bytes_ += idle_.emplace(place, std::move(block), where_, shortages_, takes_)->block.bytes;
  while (idle_bytes_ > limit || idle_.size() > kMaxIdleBlocks) discard_oldest(excess);
}

void Pool::return_to_allocator(Block block) {
  if (block.uses.size() <= 1) return;
  block.uses.erase(block.uses.begin());
  for (Use& use : block.uses) {
    if (!use.end) use.end = cuda::end_of_owned_stream(use.stream_id);
  }
  std::erase_if(block.uses, [](const Use& use) { return use.end && use.end->known_reached(); });
  if (block.uses.empty()) return;
  const Lock lock(mutex_);
  borrowed_.push_back(std::move(block));
}

void Pool::seal(Stream stream, uint64_t stream_id) {
  std::list<Block> finished;
  const Lock lock(mutex_);
  std::optional<cuda::Event> now;
  const auto end_use = [&](Block& block) {
    for (Use& use : block.uses) {
      if (use.stream_id != stream_id || use.end) continue;
      if (!now) now.emplace(stream);
      use.end = now;
    }
  };
  // A block that only this stream has used needs no event to be used by it again, so it gets none while the pool has
  // enough for everyone.
  for (Idle& idle : idle_) {
    if (idle.block.uses.size() > 1 || idle.shortages < shortages_) end_use(idle.block);
  }
  for (Block& block : borrowed_) end_use(block);
  // A trainer's stream may be a whole step behind, so it is not polled at every allocation.
  EventPoll poll;
  const auto is_over = [&](const Use& use) {
    return use.end && (now || !use.end->is_on_users_stream()) && poll.reached(*use.end);
  };
  for (auto next = borrowed_.begin(); next != borrowed_.end();) {
    const auto block = next++;
    if (std::ranges::all_of(block->uses, is_over)) finished.splice(finished.end(), borrowed_, block);
  }
}

bool Pool::free_idle() {
  Discarded all;
  std::list<Block> sealed;
  {
    const Lock lock(mutex_);
    while (!idle_.empty()) discard_oldest(all);
    for (auto next = borrowed_.begin(); next != borrowed_.end();) {
      const auto block = next++;
      if (std::ranges::all_of(block->uses, [](const Use& use) { return use.end.has_value(); }))
        sealed.splice(sealed.end(), borrowed_, block);
    }
    peak_bytes_ = used_bytes_;
  }
  for (const Block& block : sealed) wait_for_ends(block);
  return !all.empty() || !sealed.empty();
}

void Pool::return_all_to_allocator() {
  std::list<Block> borrowed;
  {
    const Lock lock(mutex_);
    borrowed.swap(borrowed_);
  }
  if (borrowed.empty()) return;
  try {
    const cuda::DeviceScope scope(where_.device);
    cuda::synchronize_device();
  } catch (...) {
    // Their streams may still be using them.
    const Lock lock(mutex_);
    borrowed_.splice(borrowed_.begin(), borrowed);
    throw;
  }
}

void Pool::discard_oldest(Discarded& discarded) {
  idle_bytes_ -= idle_.back().block.bytes;
  discarded.splice(discarded.end(), idle_, std::prev(idle_.end()));
}

}  // namespace featcache
