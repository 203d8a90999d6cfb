#include "runtime/transfer.hpp"

#include <cstring>

#include "runtime/counts.hpp"

namespace ptxsim {
namespace {

// One end of a transfer.
class Endpoint {
 public:
  Endpoint(Runtime& runtime, Region region) : runtime_(&runtime), region_(region) {
    require(region.pitch >= region.width, cudaErrorInvalidPitchValue);
    AddressSpace& memory = runtime.memory;
    const uint64_t span = (region.rows - 1) * region.pitch + region.width;
    if (region.address == 0) misuse(cudaErrorInvalidValue, "a copy or fill has a null pointer");
    if (const Allocation* allocation = memory.find(region.address, span)) {
      queued_ = *allocation;
    } else if (memory.find(region.address) || memory.is_reserved(region.address)) {
      misuse(cudaErrorInvalidValue,
             format("%s; a copy or fill of %lu bytes starts there", memory.explain_miss(region.address).c_str(), span));
    }
  }

  bool pageable() const { return queued_.bytes == 0; }
  bool on_host() const { return pageable() || queued_.on_host(); }
  bool pinned() const { return !pageable() && queued_.on_host(); }
  const Allocation& allocation() const { return queued_; }
  const Region& region() const { return region_; }

  std::byte* data(uint64_t row) const {
    if (!staged_.empty()) return const_cast<std::byte*>(&staged_[row * region_.width]);
    return pageable() ? reinterpret_cast<std::byte*>(region_.row(row)) : queued_.at(region_.row(row));
  }
  uint8_t* written(uint64_t row) const { return queued_.written ? queued_.written_at(region_.row(row)) : nullptr; }

  /// Takes a private copy, as the driver does with a pageable source before the call returns.
  void stage() {
    std::vector<std::byte> bytes;
    for (uint64_t row = 0; row < region_.rows; ++row) bytes.insert(bytes.end(), data(row), data(row) + region_.width);
    staged_ = std::move(bytes);
  }

  /// Makes `use` check that the host has left the bytes alone in the meantime.
  void watch() {
    fingerprint_ = fingerprint();
    host_functions_ = runtime_->scheduler.host_functions_finished();
  }

  /// Call as the transfer runs, before touching the data.
  void use(AccessKind kind, Footprint& footprint) const {
    if (pageable()) return;
    Allocation* now = runtime_->memory.find(region_.address);
    if (!now || now->serial != queued_.serial) {
      fault(format("use after free: memory at %#lx was freed or unregistered while a copy or fill was queued",
                   region_.address));
    }
    // Other queued work or a host function may have changed the bytes by right.
    const bool only_host_could_write =
        now->device_writes == queued_.device_writes && runtime_->scheduler.host_functions_finished() == host_functions_;
    if (fingerprint_ && only_host_could_write && *fingerprint_ != fingerprint()) {
      fault("the host reused pinned memory before a copy had finished: it changed the bytes that start at " +
            runtime_->memory.describe(region_.address));
    }
    now->device_writes += kind.writes;
    for (uint64_t row = 0; row < region_.rows; ++row) {
      footprint.add(kind, {region_.row(row), region_.row(row) + region_.width});
    }
  }

 private:
  size_t fingerprint() const {
    size_t hash = 0;
    for (uint64_t row = 0; row < region_.rows; ++row) {
      hash = hash * 31 + std::hash<std::string_view>{}({reinterpret_cast<const char*>(data(row)), region_.width});
    }
    return hash;
  }

  Runtime* runtime_;
  Region region_;
  Allocation queued_;  ///< As it was when the transfer was queued. Empty for pageable memory.
  std::vector<std::byte> staged_;
  std::optional<size_t> fingerprint_;
  uint64_t host_functions_ = 0;
};

void check_direction(const Endpoint& to, const Endpoint& from, cudaMemcpyKind direction) {
  if (direction == cudaMemcpyDefault) return;
  require(direction >= cudaMemcpyHostToHost && direction < cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection);
  const auto fits = [](const Endpoint& end, bool said_device) {
    return end.pageable() ? !said_device : said_device || !end.allocation().on_one_device();
  };
  if (!fits(to, direction == cudaMemcpyHostToDevice || direction == cudaMemcpyDeviceToDevice) ||
      !fits(from, direction == cudaMemcpyDeviceToHost || direction == cudaMemcpyDeviceToDevice)) {
    misuse(cudaErrorInvalidValue, "the direction of a copy does not match its pointers");
  }
}

// Bytes that were never written stay so in their new place. Copying them is no fault: buffers are often partly used.
void copy_rows(const Endpoint& to, const Endpoint& from) {
  const uint64_t width = to.region().width;
  for (uint64_t row = 0; row < to.region().rows; ++row) {
    std::memmove(to.data(row), from.data(row), width);
    if (!to.written(row)) continue;
    if (from.written(row)) {
      std::memmove(to.written(row), from.written(row), width);
    } else {
      std::memset(to.written(row), 1, width);
    }
  }
}

}  // namespace

void copy(Runtime& runtime, Region to, Region from, cudaMemcpyKind direction, cudaStream_t stream, Form form) {
  runtime.stream(stream);
  if (to.empty()) return;
  Endpoint target(runtime, to);
  Endpoint source(runtime, from);
  check_direction(target, source, direction);
  count_call(&PtxsimCallCounts::copies);
  if (target.on_host() != source.on_host()) count_call(&PtxsimCallCounts::bus_bytes, to.width * to.rows);

  // A plain copy from pageable memory waits for earlier work, but may return before its own data has arrived.
  const bool plain = form == Form::kPlain;
  const bool blocks =
      target.pageable() || (target.on_host() && (plain || source.on_host())) || (plain && source.pinned());
  if (blocks) runtime.uncaptured_stream(stream, "a copy that blocks");
  if (!blocks && source.pageable()) {
    if (plain) runtime.synchronise(runtime.scheduler.frontier(runtime.stream(stream)));
    source.stage();
  }
  if (!blocks && source.pinned()) source.watch();
  if (!blocks && target.pinned()) target.watch();

  auto run = [target = std::move(target), source = std::move(source)](Footprint& footprint) {
    source.use({.writes = false}, footprint);
    target.use({.writes = true}, footprint);
    copy_rows(target, source);
  };
  Stream& queue = runtime.stream(stream);
  runtime.scheduler.enqueue(queue, {Operation::kWork, "a copy", std::move(run)});
  if (blocks) runtime.synchronise(queue.clock);
}

void fill(Runtime& runtime, Region to, int value, cudaStream_t stream, Form form) {
  Stream& queue = runtime.stream(stream);
  if (to.empty()) return;
  const Endpoint target(runtime, to);
  if (target.pageable()) misuse(cudaErrorInvalidValue, "a fill of memory that is neither device nor pinned memory");
  if (target.allocation().on_one_device() && target.allocation().device != queue.device) {
    misuse(cudaErrorInvalidValue, format("wrong device: a stream of device %d fills memory of device %d", queue.device,
                                         target.allocation().device));
  }
  count_call(&PtxsimCallCounts::memsets);
  const auto run = [target, value](Footprint& footprint) {
    target.use({.writes = true}, footprint);
    for (uint64_t row = 0; row < target.region().rows; ++row) {
      std::memset(target.data(row), value, target.region().width);
      if (uint8_t* flags = target.written(row)) std::memset(flags, 1, target.region().width);
    }
  };
  runtime.scheduler.enqueue(queue, {Operation::kWork, "a fill", run});
  if (form == Form::kPlain && target.pinned()) runtime.synchronise(queue.clock);
}

}  // namespace ptxsim
