// Streams, events, and the copies and fills that are queued on streams.
#include <algorithm>
#include <atomic>
#include <map>
#include <vector>

#include "base/process.h"
#include "runtime/cuda_thread.h"

namespace featcache::cuda {
namespace {

/// Handles that are not in use, by device. Making and destroying one costs more than most uses of it.
template <class Handle>
class IdleHandles {
 public:
  /// Null if there is none.
  Handle take(int device) {
    const std::lock_guard lock(mutex_);
    std::vector<Handle>& idle = handles_[device];
    if (idle.empty()) return nullptr;
    const Handle handle = idle.back();
    idle.pop_back();
    return handle;
  }

  void add(int device, Handle handle) {
    const std::lock_guard lock(mutex_);
    handles_[device].push_back(handle);
  }

 private:
  std::mutex mutex_;
  std::map<int, std::vector<Handle>> handles_;
};

/// Our streams are reused and never destroyed. So what is known of one stays true, and the pooled blocks that wait for
/// it get to be used again.
struct OwnedStreams {
  IdleHandles<cudaStream_t> idle;
  std::mutex mutex;
  std::map<cudaStream_t, StreamInfo> known;
};

cudaStream_t create_stream(int device, OwnedStreams& streams) {
  int highest_priority = 0;
  check(cudaDeviceGetStreamPriorityRange(nullptr, &highest_priority), "create a stream");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, highest_priority), "create a stream");
  const uint64_t id = stream_info(stream).id;
  const std::lock_guard lock(streams.mutex);
  streams.known[stream] = {.id = id, .device = device, .owned = true};
  return stream;
}

}  // namespace

std::optional<StreamInfo> owned_stream_info(Stream stream) {
  OwnedStreams& streams = process_instance<OwnedStreams>();
  const std::lock_guard lock(streams.mutex);
  const auto found = streams.known.find(stream.handle());
  return found != streams.known.end() ? std::optional(found->second) : std::nullopt;
}

OwnedStream::OwnedStream(int device) {
  const DeviceScope scope(device);
  OwnedStreams& streams = process_instance<OwnedStreams>();
  cudaStream_t stream = streams.idle.take(device);
  if (stream == nullptr) stream = create_stream(device, streams);
  handle_.reset(stream, [&streams, device](cudaStream_t handle) {
    release([&] { return cudaStreamSynchronize(handle); });
    if (!inherited()) streams.idle.add(device, handle);
  });
}

std::optional<Event> end_of_owned_stream(uint64_t stream_id) {
  OwnedStreams& streams = process_instance<OwnedStreams>();
  std::unique_lock lock(streams.mutex);
  const auto found = std::ranges::find(streams.known, stream_id, [](const auto& entry) { return entry.second.id; });
  if (found == streams.known.end()) return std::nullopt;
  const auto [handle, info] = *found;
  lock.unlock();
  const DeviceScope scope(info.device);
  Event end{Stream(handle)};
  static_cast<void>(end.reached());
  return end;
}

void synchronize(Stream stream) {
  refuse_capture(stream, "waiting for a stream", "a graph holds only the device's work");
  const RelaxedCapture relaxed;
  check(cudaStreamSynchronize(stream.handle()), "wait for the device");
}

void synchronize_device() { check(cudaDeviceSynchronize(), "wait for the device"); }

void copy(void* to, const void* from, int64_t bytes, Stream stream) {
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream.handle()), "copy an array");
}

void copy_pitched(void* to, int64_t to_pitch, const void* from, int64_t from_pitch, int64_t row_bytes, int64_t rows,
                  Stream stream) {
  check(cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, row_bytes, rows, cudaMemcpyDefault, stream.handle()),
        "copy an array");
}

void fill(void* to, uint8_t value, int64_t bytes, Stream stream) {
  if (bytes > 0) check(cudaMemsetAsync(to, value, bytes, stream.handle()), "clear device memory");
}

struct Event::State {
  explicit State(const StreamInfo& on)
      : stream(on), handle(process_instance<IdleHandles<cudaEvent_t>>().take(on.device)) {
    static std::atomic<uint64_t> events_made = 0;
    number = ++events_made;
    if (handle == nullptr)
      check(cudaEventCreateWithFlags(&handle, cudaEventDisableTiming | cudaEventBlockingSync), "create an event");
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  // A stream that still waits for this point is not affected when the handle is recorded again.
  ~State() {
    if (!inherited()) process_instance<IdleHandles<cudaEvent_t>>().add(stream.device, handle);
  }

  StreamInfo stream;
  cudaEvent_t handle;
  uint64_t number = 0;
  std::atomic<bool> reached = false;
};

Event::Event(Stream stream) {
  const StreamInfo info = stream_info(stream);
  if (info.capturing) return;
  state_ = std::make_shared<State>(info);
  check(cudaEventRecord(state_->handle, stream.handle()), "use the stream");
}

bool Event::known_reached() const { return !state_ || state_->reached; }

bool Event::reached() const {
  if (known_reached()) return true;
  const RelaxedCapture relaxed;
  const cudaError_t code = cudaEventQuery(state_->handle);
  if (code == cudaSuccess) state_->reached = true;
  if (code != cudaErrorNotReady) return true;
  // Some runtimes keep it as the last error, which the caller's next check of a launch would find.
  if (cudaPeekAtLastError() == cudaErrorNotReady) cudaGetLastError();
  return false;
}

void Event::wait() const {
  if (known_reached()) return;
  const RelaxedCapture relaxed;
  check(cudaEventSynchronize(state_->handle), "wait for the device");
  state_->reached = true;
}

void Event::wait_quietly() const noexcept {
  if (!known_reached()) release([this] { return cudaEventSynchronize(state_->handle); });
}

void Event::precede(Stream stream) const {
  if (known_reached()) return;
  const StreamInfo waiter = stream_info(stream);
  if (waiter.capturing) {
    wait();
  } else if (waiter.id != state_->stream.id) {
    check(cudaStreamWaitEvent(stream.handle(), state_->handle, 0), "use the stream");
  }
}

bool Event::is_on_users_stream() const { return state_ && !state_->stream.owned; }

uint64_t Event::stream_id() const { return state_ ? state_->stream.id : 0; }

uint64_t Event::number() const { return state_ ? state_->number : 0; }

}  // namespace featcache::cuda
