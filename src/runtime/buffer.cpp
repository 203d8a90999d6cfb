#include "runtime/buffer.h"

#include <algorithm>
#include <atomic>
#include <new>

#include "base/fail.h"
#include "base/thread_pool.h"
#include "runtime/pages.h"
#include "runtime/pool.h"

namespace featcache {
namespace {

constexpr int64_t kAlignment = 256;
constexpr int64_t kMaxBytes = int64_t{1} << 60;
/// Below this, malloc reuses pageable memory well enough.
constexpr int64_t kSmallestPooledPageable = int64_t{64} << 10;

std::atomic<DeviceAllocator> device_allocator = nullptr;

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

/// If memory is short, it frees what is idle and tries again.
template <class Allocate>
std::shared_ptr<std::byte> allocate_with_retry(Placement where, const Allocate& allocate) {
  try {
    return allocate();
  } catch (const MemoryError&) {
    if (!Pool::of(where).free_idle()) throw;
  }
  return allocate();
}

}  // namespace

std::shared_ptr<std::byte> allocate_exact(int64_t bytes, Placement where) {
  check_size(bytes);
  return allocate_with_retry(where, [&] { return allocate_once(std::max<int64_t>(bytes, 1), where); });
}

void set_device_allocator(DeviceAllocator allocator) { device_allocator = allocator; }

bool can_allocate_in_capture() { return device_allocator != nullptr; }

void release_idle_memory(Placement where) {
  Pool::of(where).free_idle();
  Pool::of(where).return_all_to_allocator();
}

namespace detail {

Buffer::Buffer(int64_t bytes, Placement where, Stream stream, Lifetime lifetime, MemoryUse use)
    : where_(where), charge_(use, where) {
  check_size(bytes);
  if (where.on_device()) {
    take_device_block(bytes, stream, lifetime);
  } else if (where == Placement::cpu() && bytes < kSmallestPooledPageable) {
    block_ = {allocate_exact(bytes, where), bytes, {}};
  } else {
    block_ = Pool::of(where).take(bytes, std::nullopt);
    source_ = Source::kPool;
  }
  charge_.set(block_.bytes);
}

void Buffer::take_device_block(int64_t bytes, Stream stream, Lifetime lifetime) {
  const Placement where = where_;
  Pool& pool = Pool::of(where);
  const cuda::DeviceScope scope(where.device, stream);
  const cuda::StreamInfo info = cuda::stream_info(stream);
  bytes = std::max<int64_t>(bytes, 1);
  if (info.capturing && lifetime == Lifetime::kScratch) {
    block_ = {cuda::allocate_in_graph(bytes, stream), bytes, {}};
    return;
  }
  if (!info.capturing) pool.seal(stream, info.id);
  // An allocator tells streams apart by their handles, but the handle of the per-thread stream stands for many.
  constexpr uintptr_t kPerThreadStream = 2;
  const DeviceAllocator allocator = device_allocator;
  if (allocator != nullptr && where.kind == Placement::Kind::kDevice &&
      reinterpret_cast<uintptr_t>(stream.handle()) != kPerThreadStream) {
    block_ = {allocate_with_retry(where, [&] { return allocator(where.device, bytes, stream); }), bytes, {}};
    source_ = Source::kAllocator;
  } else {
    cuda::refuse_capture(stream, "making an array",
                         "replays would write to it after it is dropped; make it beforehand");
    block_ = pool.take(bytes, info.id);
    source_ = Source::kPool;
  }
  block_.uses.push_back({info.id, std::nullopt});
}

Buffer::~Buffer() {
  if (mark_.inherited()) return;
  if (source_ == Source::kUnpooled) return;
  // If the pool has no memory to list the block, the block is freed.
  run_unattended([this] {
    Pool& pool = Pool::of(where_);
    source_ == Source::kPool ? pool.give_back(std::move(block_)) : pool.return_to_allocator(std::move(block_));
  });
}

void Buffer::used_on(Stream stream) {
  if (source_ == Source::kUnpooled || where_ == Placement::cpu()) return;
  if (!where_.on_device()) return used_until(cuda::Event(stream));
  const cuda::StreamInfo info = cuda::stream_info(stream);
  if (info.capturing) return;  // Whoever replays a graph keeps its operands alive.
  const std::lock_guard lock(mutex_);
  if (std::ranges::find(block_.uses, info.id, &Use::stream_id) != block_.uses.end()) return;
  Pool::of(where_).seal(stream, info.id);
  block_.uses.push_back({info.id, std::nullopt});
}

void Buffer::used_until(const cuda::Event& end) {
  if (end.known_reached()) return;
  const std::lock_guard lock(mutex_);
  const auto use = std::ranges::find(block_.uses, end.stream_id(), &Use::stream_id);
  if (use == block_.uses.end()) {
    block_.uses.push_back({end.stream_id(), end});
  } else if (!use->end || use->end->number() < end.number()) {
    use->end = end;
  }
}

}  // namespace detail
}  // namespace featcache
