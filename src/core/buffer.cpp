#include "core/buffer.h"

#include <algorithm>
#include <bit>
#include <list>
#include <map>
#include <new>

#include "core/fail.h"
#include "core/pages.h"
#include "core/portable.h"

namespace featcache {
namespace {

using Block = detail::Buffer::Block;
using Use = detail::Buffer::Use;

constexpr int64_t kAlignment = 256;
constexpr int64_t kMaxBytes = int64_t{1} << 60;
/// Below this, malloc reuses pageable memory well enough.
constexpr int64_t kSmallestPooledPageable = int64_t{64} << 10;
constexpr int64_t kMaxIdleHostBytes = int64_t{1} << 30;
constexpr int64_t kMaxIdleDeviceBytes = int64_t{4} << 30;
/// Blocks that wait for a stream which is never seen again would slow every search.
constexpr size_t kMaxIdleBlocks = 512;
/// A pool grows beyond the most that was ever in use at once by no more than this. Blocks of sizes, or of streams, that
/// have gone out of use make way first. Freeing device memory waits for the device, so more of that is left idle.
constexpr int64_t kSpareHostBytes = int64_t{24} << 20;
constexpr int64_t kSpareDeviceBytes = int64_t{1} << 30;

/// Eight sizes per doubling, so that batches of slightly different sizes share blocks.
int64_t size_class(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  return round_up(std::max(bytes, kAlignment), std::max(step, kAlignment));
}

class Pool {
 public:
  explicit Pool(Placement where) : where_(where) {}

  Block take(int64_t bytes, std::optional<uint64_t> stream_id) {
    Discarded stale;
    {
      const std::lock_guard lock(mutex_);
      auto best = idle_.end();
      for (auto it = idle_.begin(); it != idle_.end(); ++it) {
        const int64_t size = it->block.bytes;
        const bool better =
            size >= bytes && size <= 2 * size_class(bytes) && (best == idle_.end() || size < best->block.bytes);
        if (better && is_free_for(it->block, stream_id)) best = it;
      }
      if (best != idle_.end()) {
        Block block = std::move(best->block);
        idle_.erase(best);
        idle_bytes_ -= block.bytes;
        peak_bytes_ = std::max(peak_bytes_, used_bytes_ += block.bytes);
        block.uses.clear();
        return block;
      }
      const int64_t room = std::max<int64_t>(peak_bytes_ - used_bytes_ - size_class(bytes), 0);
      while (idle_bytes_ > room + (where_.on_device() ? kSpareDeviceBytes : kSpareHostBytes)) discard_oldest(stale);
    }
    stale.clear();
    Block block{allocate_exact(size_class(bytes), where_), size_class(bytes), {}};
    const std::lock_guard lock(mutex_);
    peak_bytes_ = std::max(peak_bytes_, used_bytes_ += block.bytes);
    return block;
  }

  void give_back(Block block) {
    Discarded excess;
    const std::lock_guard lock(mutex_);
    idle_bytes_ += block.bytes;
    used_bytes_ -= block.bytes;
    const int64_t limit = where_.on_device() ? kMaxIdleDeviceBytes : kMaxIdleHostBytes;
    idle_.emplace(block.bytes > limit ? idle_.end() : idle_.begin(), std::move(block));
    while (idle_bytes_ > limit || idle_.size() > kMaxIdleBlocks) discard_oldest(excess);
  }

  /// Ends the stream's use of idle blocks. That is not done when a block is dropped, as the stream may be gone by then.
  void seal(Stream stream, uint64_t stream_id) {
    const std::lock_guard lock(mutex_);
    std::optional<cuda::Event> now;
    for (Idle& idle : idle_) {
      for (Use& use : idle.block.uses) {
        if (use.stream_id != stream_id || use.end) continue;
        if (!now) now.emplace(stream);
        use.end = now;
      }
    }
  }

  /// Returns whether there was anything to free.
  bool free_idle() {
    Discarded all;
    const std::lock_guard lock(mutex_);
    while (!idle_.empty()) discard_oldest(all);
    peak_bytes_ = used_bytes_;
    return !all.empty();
  }

 private:
  struct Idle {
    explicit Idle(Block idle_block) : block(std::move(idle_block)) {}
    Idle(const Idle&) = delete;
    Idle& operator=(const Idle&) = delete;
    // cudaFree waits for every stream, but unpinning waits for none.
    ~Idle() {
      if (!block.memory) return;
      for (const Use& use : block.uses) {
        if (use.end) use.end->wait_quietly();
      }
    }

    Block block;
  };
  /// Declared before the lock, so that the slow freeing happens after it is released.
  using Discarded = std::list<Idle>;

  static bool is_free_for(const Block& block, std::optional<uint64_t> stream_id) {
    return std::ranges::all_of(
        block.uses, [&](const Use& use) { return use.stream_id == stream_id || (use.end && use.end->reached()); });
  }

  void discard_oldest(Discarded& discarded) {
    idle_bytes_ -= idle_.back().block.bytes;
    discarded.splice(discarded.end(), idle_, std::prev(idle_.end()));
  }

  Placement where_;
  std::mutex mutex_;
  std::list<Idle> idle_;  // The newest first.
  int64_t idle_bytes_ = 0;
  int64_t used_bytes_ = 0;
  int64_t peak_bytes_ = 0;
};

class Pools {
 public:
  Pool& of(Placement where) {
    const std::lock_guard lock(mutex_);
    return pools_.try_emplace({where.kind, where.device}, where).first->second;
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<Placement::Kind, int>, Pool> pools_;
};

Pool& pool_of(Placement where) { return process_instance<Pools>().of(where); }

bool is_pooled(int64_t bytes, Placement where) { return where != Placement::cpu() || bytes >= kSmallestPooledPageable; }

std::shared_ptr<std::byte> allocate_once(int64_t bytes, Placement where) {
  switch (where.kind) {
    case Placement::Kind::kDevice: return cuda::allocate_device(where.device, bytes);
    case Placement::Kind::kPinned: return cuda::allocate_pinned(bytes);
    case Placement::Kind::kPageable: break;
    default: fail<PlacementError>("cannot allocate an array in {}; choose cpu, pinned or cuda:N", where.name());
  }
  if (bytes >= kSmallestPooledPageable) return map_pages(bytes, InChild::kCopied);
  constexpr std::align_val_t kAligned{kAlignment};
  return {static_cast<std::byte*>(operator new(bytes, kAligned)),
          [](std::byte* block) { operator delete(block, kAligned); }};
}

void check_size(int64_t bytes) {
  if (bytes > kMaxBytes) fail<MemoryError>("cannot allocate {} bytes", bytes);
}

}  // namespace

std::shared_ptr<std::byte> allocate_exact(int64_t bytes, Placement where) {
  check_size(bytes);
  bytes = std::max<int64_t>(bytes, 1);
  try {
    return allocate_once(bytes, where);
  } catch (const MemoryError&) {
    if (!pool_of(where).free_idle()) throw;
  }
  return allocate_once(bytes, where);
}

void release_idle_memory(Placement where) { pool_of(where).free_idle(); }

namespace detail {

Buffer::Buffer(int64_t bytes, Placement where, Stream stream) : where_(where) {
  check_size(bytes);
  if (!is_pooled(bytes, where)) {
    block_ = {allocate_exact(bytes, where), bytes, {}};
  } else if (!where.on_device()) {
    block_ = pool_of(where).take(bytes, std::nullopt);
  } else {
    const cuda::DeviceScope scope(where.device, stream);
    const uint64_t id = cuda::stream_id(stream);
    Pool& pool = pool_of(where);
    pool.seal(stream, id);
    block_ = pool.take(bytes, id);
    block_.uses.push_back({id, std::nullopt});
  }
}

Buffer::~Buffer() {
  if (is_pooled(block_.bytes, where_) && !mark_.inherited()) pool_of(where_).give_back(std::move(block_));
}

void Buffer::used_on(Stream stream) {
  if (where_ == Placement::cpu()) return;
  const uint64_t id = cuda::stream_id(stream);
  const std::lock_guard lock(mutex_);
  auto use = std::ranges::find(block_.uses, id, &Use::stream_id);
  const bool first = use == block_.uses.end();
  if (where_.on_device()) {
    if (!first) return;
    pool_of(where_).seal(stream, id);
    block_.uses.push_back({id, std::nullopt});
  } else if (first) {
    block_.uses.push_back({id, cuda::Event(stream)});
  } else {
    use->end.emplace(stream);
  }
}

}  // namespace detail
}  // namespace featcache
