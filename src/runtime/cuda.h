// The CUDA runtime, without its headers. Failures become DeviceError or MemoryError.
// A build without CUDA has no devices, and everything that needs one throws.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "build_config.h"
#include "featcache/device.h"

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
/// As the system names it, such as "0000:3b:00.0".
std::string pci_address(int device);
/// Of the current device.
int multiprocessors();

/// Makes a device current, and restores the caller's afterwards. Streams, events and launches below need one.
///
/// While a scope lives, the thread remembers its device and what it has learnt of the caller's stream. Scopes within it
/// and `stream_info` therefore make no CUDA call.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  /// A stream of another device is a PlacementError.
  DeviceScope(int device, Stream stream);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int enclosing_device_ = -1;
  int device_to_restore_ = -1;
  int capture_mode_to_restore_ = -1;
};

/// Makes the device current for good, as a program does that works on one device.
void set_device(int device);

Placement placement_of(const void* pointer);
/// The address by which the current device reads pinned memory; null if the memory is not mapped for it.
const std::byte* device_address(const void* pinned);

std::shared_ptr<std::byte> allocate_device(int device, int64_t bytes);
/// Pinned for every device, at the same address on the host and on each of them.
std::shared_ptr<std::byte> allocate_pinned(int64_t bytes);
/// The same for pages that exist already, which the result keeps. It is null if a device could not use their address.
std::shared_ptr<std::byte> pin_in_place(const std::shared_ptr<std::byte>& pages, int64_t bytes);
/// Memory that belongs to the graph that `stream` is capturing. It must be dropped before the capture ends.
std::shared_ptr<std::byte> allocate_in_graph(int64_t bytes, Stream stream);

struct StreamInfo {
  /// Unlike a handle, it is never reused after the stream is destroyed. It means nothing during a capture.
  uint64_t id = 0;
  /// The current device stands in for a default stream, during a capture, and before CUDA 12.8, which cannot tell.
  int device = -1;
  /// Work on the stream is being recorded in a CUDA graph. It runs whenever that is replayed, unseen by the library.
  bool capturing = false;
  /// It is an OwnedStream, so no long queue of a user's work lies ahead on it.
  bool owned = false;
};
StreamInfo stream_info(Stream stream);
/// Throws if the stream is capturing: "{what} cannot be captured in a CUDA graph, as {reason}".
void refuse_capture(Stream stream, std::string_view what, std::string_view reason);

void synchronize(Stream stream);
/// Waits for every stream of the current device.
void synchronize_device();

void copy(void* to, const void* from, int64_t bytes, Stream stream);
void copy_pitched(void* to, int64_t to_pitch, const void* from, int64_t from_pitch, int64_t row_bytes, int64_t rows,
                  Stream stream);
void fill(void* to, uint8_t value, int64_t bytes, Stream stream);

/// A point in a stream. Copies share it, and an empty one is always reached.
class Event {
 public:
  Event() = default;
  /// The end of what is queued on the stream now. It is empty if the stream is capturing, as nothing is queued then.
  explicit Event(Stream stream);

  /// Also true if the device has failed, as nothing runs on it any more.
  [[nodiscard]] bool reached() const;
  /// Whether an earlier call found it reached. This makes no CUDA call.
  [[nodiscard]] bool known_reached() const;
  void wait() const;
  /// For destructors.
  void wait_quietly() const noexcept;
  /// Makes later work on the stream wait for this point. A graph cannot refer to a point outside it, so during a
  /// capture the host waits.
  void precede(Stream stream) const;

  /// Whether it is not empty, and its stream is no OwnedStream.
  [[nodiscard]] bool is_on_users_stream() const;
  /// 0 if it is empty.
  [[nodiscard]] uint64_t stream_id() const;
  /// Of two events on one stream, the one with the higher number follows all work that was queued before either.
  [[nodiscard]] uint64_t number() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// A stream that does not synchronise with the default stream. It has the highest priority, as its work is short and
/// prepares what a trainer will wait for. The destructor waits for that work.
class OwnedStream {
 public:
  explicit OwnedStream(int device);
  operator Stream() const { return handle_.get(); }

 private:
  std::shared_ptr<CUstream_st> handle_;
};

/// If the id is an OwnedStream's, which unlike a user's stream never goes away: the end of what is queued on it now,
/// polled once. It needs no current device and disturbs no capture, so a destructor may ask.
std::optional<Event> end_of_owned_stream(uint64_t stream_id);

}  // namespace featcache::cuda
