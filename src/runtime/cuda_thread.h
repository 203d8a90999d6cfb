// What the files that implement runtime/cuda.h share about the calling thread. Only for builds with CUDA.
#pragma once

#include <optional>

#include "runtime/cuda.h"
#include "runtime/cuda_error.h"

namespace featcache::cuda {

/// Throws unless the device exists, and this process may use it.
void require_present(int device);
int current_device();
/// Precedes each CUDA call that may be made outside a DeviceScope. A new thread's device is 0, where its first CUDA
/// call would make a context of about 0.5 GB. A library thread turns to a device that is in use instead, and its calls
/// do not invalidate a graph that another thread is capturing.
void bind_library_thread() noexcept;
/// Makes the current device the one that library threads turn to.
void remember_current_device();
/// Empty unless the stream is an OwnedStream's.
std::optional<StreamInfo> owned_stream_info(Stream stream);

/// While any thread captures a graph in CUDA's global mode, as torch does, a poll, a wait or an allocation on any other
/// thread is an error that ends that capture. They are harmless for work outside the capture, and this allows them to
/// the calling thread for as long as it lives.
class RelaxedCapture {
 public:
  RelaxedCapture() noexcept;
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture();

 private:
  std::optional<cudaStreamCaptureMode> mode_to_restore_;
};

/// Runs a clean-up call. It fails only if the device has failed or the process is exiting, and then nothing is lost.
/// Objects may be dropped at any moment, so the call is kept from invalidating a capture that is under way.
template <class Call>
void release(const Call& call) noexcept {
  if (inherited()) return;
  const RelaxedCapture relaxed;
  if (call() != cudaSuccess) cudaGetLastError();
}

}  // namespace featcache::cuda
