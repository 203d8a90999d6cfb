// The CUDA runtime, without its headers. Failures become DeviceError or MemoryError.
// A build without CUDA has no devices, and everything that needs one throws.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "build_config.h"
#include "featcache/device.h"

struct CUevent_st;  // NOLINT(readability-identifier-naming): cudaEvent_t points at it.

namespace featcache::cuda {

/// Guards, through `if constexpr`, calls of what only .cu files define.
inline constexpr bool kBuilt = FEATCACHE_HAVE_CUDA != 0;

/// Whether this is a forked child of a process that had started CUDA. It must make no CUDA call.
bool inherited();
int device_count();
/// Throws, with the cause and the cure, unless this build's kernels run on the device.
void require_device(int device);

/// Versions read like "13.0". The driver's is the newest CUDA that it supports. Each is empty if there is none.
struct Versions {
  std::string runtime;
  std::string driver;
};
Versions versions();

struct DeviceInfo {
  std::string name;
  std::string capability;
  int64_t memory_bytes = 0;
};
/// Also for a device that this build cannot run on.
DeviceInfo device_info(int device);
int multiprocessors();

/// Makes a device current, and restores the caller's afterwards. Streams, events and launches below need one.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  /// A stream of another device is a PlacementError.
  DeviceScope(int device, Stream stream);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int previous_ = -1;
};

/// For threads of our own: restoring their default, device 0, would make a context there.
void bind_thread(int device);
/// For a thread of our own that works for any device: its DeviceScopes restore nothing from now on.
void adopt_thread();

Placement placement_of(const void* pointer);
/// The address by which the current device reads pinned memory; null if the memory is not mapped for it.
const std::byte* device_address(const void* pinned);

std::shared_ptr<std::byte> allocate_device(int device, int64_t bytes);
/// Pinned for every device, at the same address on the host and on each of them.
std::shared_ptr<std::byte> allocate_pinned(int64_t bytes);

/// The stream's device. It is the current one for a default stream, and before CUDA 12.8, which cannot tell.
int device_of(Stream stream);
/// Unlike a handle, it is never reused after the stream is destroyed.
uint64_t stream_id(Stream stream);
void synchronize(Stream stream);

void copy(void* to, const void* from, int64_t bytes, Stream stream);
void copy_pitched(void* to, int64_t to_pitch, const void* from, int64_t from_pitch, int64_t row_bytes, int64_t rows,
                  Stream stream);
void fill(void* to, uint8_t value, int64_t bytes, Stream stream);

/// A point in a stream. Copies share it, and an empty one is always reached.
class Event {
 public:
  Event() = default;
  /// The end of what is queued on the stream now.
  explicit Event(Stream stream);

  /// Also true if the device has failed, as nothing runs on it any more.
  [[nodiscard]] bool reached() const;
  void wait() const;
  /// For destructors.
  void wait_quietly() const noexcept;
  /// Makes later work on the stream wait for this point.
  void precede(Stream stream) const;

 private:
  std::shared_ptr<CUevent_st> handle_;
};

/// A stream that does not synchronise with the default stream. The destructor waits for its work.
class OwnedStream {
 public:
  explicit OwnedStream(int device);
  operator Stream() const { return handle_.get(); }

 private:
  std::shared_ptr<CUstream_st> handle_;
};

}  // namespace featcache::cuda
