// runtime/cuda.h in a build without CUDA.
#include "base/fail.h"
#include "runtime/cuda.h"

namespace featcache::cuda {
namespace {

[[noreturn]] void absent(int device = 0) {
  fail<DeviceError>(
      "cannot use cuda:{}: featcache was built without CUDA; put nvcc on the PATH and build with -Dcuda=enabled",
      device);
}

}  // namespace

bool inherited() { return false; }
int device_count() { return 0; }
Versions versions() { return {}; }
Placement placement_of(const void*) { return Placement::cpu(); }

void require_device(int device) { absent(device); }
DeviceInfo device_info(int device) { absent(device); }
std::string pci_address(int device) { absent(device); }
int multiprocessors() { absent(); }
DeviceScope::DeviceScope(int device) { absent(device); }
DeviceScope::DeviceScope(int device, Stream) { absent(device); }
DeviceScope::~DeviceScope() { static_cast<void>(enclosing_device_ + device_to_restore_ + capture_mode_to_restore_); }
void set_device(int) { absent(); }
const std::byte* device_address(const void*) { absent(); }
std::shared_ptr<std::byte> allocate_device(int, int64_t) { absent(); }
std::shared_ptr<std::byte> allocate_pinned(int64_t) { absent(); }
std::shared_ptr<std::byte> pin_in_place(const std::shared_ptr<std::byte>&, int64_t) { absent(); }
std::shared_ptr<std::byte> allocate_in_graph(int64_t, Stream) { absent(); }
StreamInfo stream_info(Stream) { absent(); }
void refuse_capture(Stream, std::string_view, std::string_view) { absent(); }
void synchronize_device() { absent(); }
void synchronize(Stream) { absent(); }
void copy(void*, const void*, int64_t, Stream) { absent(); }
void copy_pitched(void*, int64_t, const void*, int64_t, int64_t, int64_t, Stream) { absent(); }
void fill(void*, uint8_t, int64_t, Stream) { absent(); }
OwnedStream::OwnedStream(int) { absent(); }
std::optional<Event> end_of_owned_stream(uint64_t) { absent(); }

// Only empty events can exist.
Event::Event(Stream) { absent(); }
bool Event::reached() const { return true; }
bool Event::known_reached() const { return true; }
bool Event::is_on_users_stream() const { return false; }
uint64_t Event::stream_id() const { return 0; }
uint64_t Event::number() const { return 0; }
void Event::wait() const {}
void Event::wait_quietly() const noexcept {}
void Event::precede(Stream) const {}

}  // namespace featcache::cuda
