// Where data lies and where work runs.
#pragma once

#include <string>
#include <string_view>

struct CUstream_st;  // NOLINT(readability-identifier-naming): cudaStream_t points at it.

namespace featcache {

struct Placement {
  enum class Kind { kPageable, kPinned, kDevice, kManaged, kDisk };

  Kind kind = Kind::kPageable;
  /// The CUDA device of kDevice and kManaged memory, otherwise -1.
  int device = -1;

  constexpr Placement() = default;
  constexpr explicit Placement(Kind where, int index = -1) : kind(where), device(index) {}
  /// From "cpu", "pinned", "cuda" or "cuda:N".
  Placement(std::string_view name);
  Placement(const char* name) : Placement(std::string_view(name)) {}
  Placement(const std::string& name) : Placement(std::string_view(name)) {}

  static constexpr Placement cpu() { return {}; }
  static constexpr Placement pinned() { return Placement(Kind::kPinned); }
  static constexpr Placement cuda(int index) { return Placement(Kind::kDevice, index); }

  [[nodiscard]] constexpr bool on_device() const { return kind == Kind::kDevice || kind == Kind::kManaged; }
  [[nodiscard]] std::string name() const;
  bool operator==(const Placement&) const = default;
};

/// A borrowed cudaStream_t. The default is the legacy default stream of the device that the operation runs on.
/// featcache uses a stream only during the call that it is passed to. Work on the CPU ignores it.
class Stream {
 public:
  constexpr Stream() = default;
  constexpr Stream(CUstream_st* handle) : handle_(handle) {}
  [[nodiscard]] constexpr CUstream_st* handle() const { return handle_; }

 private:
  CUstream_st* handle_ = nullptr;
};

/// The number of CUDA devices; 0 without a working driver or in a build without CUDA.
int num_gpus();

/// The device's product name. If this build cannot run on it, throws a DeviceError with the cause and the cure.
std::string gpu_name(int device);

/// Blocks until the work queued on the stream is done. Does nothing for a placement on the host.
void synchronize(Placement where, Stream stream = {});

/// Dropped arrays leave their memory in a pool, for later ones. This gives it back to the system, and may wait for the
/// device, so do not call it while any thread captures a CUDA graph.
void release_idle_memory(Placement where);

/// Threads per CPU kernel, for the whole process. The default is the number of CPUs that the process may use.
void set_num_threads(int count);
int num_threads();

}  // namespace featcache
