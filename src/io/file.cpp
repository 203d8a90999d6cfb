#include "io/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <thread>
#include <utility>

#include "base/fail.h"
#include "base/portable.h"
#include "runtime/pages.h"

namespace featcache {
namespace {

constexpr mode_t kNewFileMode = 0666;
constexpr int64_t kLargestUsefulAlignment = int64_t{32} << 10;
constexpr const char* kOwnDescriptors = "/proc/self/fd";

std::filesystem::path folder_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

std::filesystem::path hidden_path_in(const std::filesystem::path& folder) {
  return folder / fmt::format(".featcache-partial-{:08x}", std::random_device()());
}

[[noreturn]] void fail_with_errno(const char* doing, const std::filesystem::path& path) {
  const int code = errno;
  fail<IoError>("cannot {} {}: {}", doing, path.string(), errno_text(code));
}

int64_t nanoseconds_of(const timespec& time) { return time.tv_sec * int64_t{1'000'000'000} + time.tv_nsec; }

/// Whether a write now could leave a file with that same time of modification.
bool is_this_tick(int64_t nanoseconds) {
  constexpr int64_t kLongestTickNanoseconds = 10'000'000;
  timespec now = {};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return in_range(nanoseconds - nanoseconds_of(now), kLongestTickNanoseconds);
}

/// Zero if the file system has no direct I/O, and nothing if it does not say.
std::optional<int64_t> reported_alignment([[maybe_unused]] int descriptor) {
#ifdef STATX_DIOALIGN
  struct statx status = {};
  if (statx(descriptor, "", AT_EMPTY_PATH, STATX_DIOALIGN, &status) == 0 && (status.stx_mask & STATX_DIOALIGN) != 0) {
    return std::max(status.stx_dio_mem_align, status.stx_dio_offset_align);
  }
#endif
  return std::nullopt;
}

}  // namespace

File File::open_regular(const std::filesystem::path& path, int flags) {
  require_no_nul(path);
  // O_NONBLOCK keeps a named pipe from blocking the call.
  const int descriptor = ::open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, kNewFileMode);
  if (descriptor < 0) fail_with_errno((flags & O_CREAT) != 0 ? "create" : "open", path);
  File file(path, descriptor);
  fcntl(descriptor, F_SETFL, 0);
  struct stat status = {};
  if (fstat(descriptor, &status) != 0) fail_with_errno("open", path);
  if (!S_ISREG(status.st_mode)) {
    fail<IoError>("cannot open {}: it is {}", path.string(),
                  S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  if (flags == O_RDONLY) file.as_opened_ = {status.st_size, nanoseconds_of(status.st_mtim)};
  return file;
}

File File::open_folder(const std::filesystem::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) fail_with_errno("open", path);
  return {path, descriptor};
}

File File::open(const std::filesystem::path& path) { return open_regular(path, O_RDONLY); }

File File::create(const std::filesystem::path& path) { return open_regular(path, O_WRONLY | O_CREAT | O_EXCL); }

File File::edit(const std::filesystem::path& path, bool create) {
  return open_regular(path, O_RDWR | (create ? O_CREAT : 0));
}

File File::create_unpublished(const std::filesystem::path& path) {
  const std::filesystem::path folder = folder_of(path);
  // Such a file gets its name through /proc.
  if (access(kOwnDescriptors, X_OK) == 0) {
    const int descriptor = ::open(folder.c_str(), O_RDWR | O_TMPFILE | O_CLOEXEC, kNewFileMode);
    if (descriptor >= 0) return {path, descriptor};
  }
  const std::filesystem::path hidden = hidden_path_in(folder);
  const int descriptor = ::open(hidden.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, kNewFileMode);
  if (descriptor < 0) fail_with_errno("create", path);
  File file(path, descriptor);
  file.hidden_ = hidden;
  return file;
}

File File::scratch(const std::filesystem::path& folder, const std::string& name) {
  const int unnamed = ::open(folder.c_str(), O_RDWR | O_TMPFILE | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (unnamed >= 0) return {name, unnamed};
  // On file systems without such files, NFS among them, it has a name for a moment, which a kill can leave behind.
  std::string path = folder / "scratch-XXXXXX";
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) fail_with_errno("create a file in", folder);
  unlink(path.c_str());
  return {name, descriptor};
}

void File::publish() {
  sync();
  const std::string source = hidden_.empty() ? fmt::format("{}/{}", kOwnDescriptors, descriptor_) : hidden_.string();
  // Neither replaces a file. Some file systems lack the one, and some the other.
  if (linkat(AT_FDCWD, source.c_str(), AT_FDCWD, path_.c_str(), AT_SYMLINK_FOLLOW) != 0 &&
      (hidden_.empty() || renameat2(AT_FDCWD, source.c_str(), AT_FDCWD, path_.c_str(), RENAME_NOREPLACE) != 0)) {
    fail_with_errno("create", path_);
  }
  if (!hidden_.empty()) unlink(std::exchange(hidden_, {}).c_str());
  sync_folder(folder_of(path_));
}

void File::publish_replacing() {
  sync();
  // Only a file that has a name can be renamed over another.
  if (hidden_.empty()) {
    const std::string source = fmt::format("{}/{}", kOwnDescriptors, descriptor_);
    if (linkat(AT_FDCWD, source.c_str(), AT_FDCWD, path_.c_str(), AT_SYMLINK_FOLLOW) == 0)
      return sync_folder(folder_of(path_));
    const std::filesystem::path hidden = hidden_path_in(folder_of(path_));
    if (errno != EEXIST || linkat(AT_FDCWD, source.c_str(), AT_FDCWD, hidden.c_str(), AT_SYMLINK_FOLLOW) != 0)
      fail_with_errno("create", path_);
    hidden_ = hidden;
  }
  if (std::rename(hidden_.c_str(), path_.c_str()) != 0) fail_with_errno("create", path_);
  hidden_.clear();
  sync_folder(folder_of(path_));
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      hidden_(std::exchange(other.hidden_, {})),
      as_opened_(other.as_opened_) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!hidden_.empty()) unlink(hidden_.c_str());
}

int64_t File::size() const {
  struct stat status = {};
  if (fstat(descriptor_, &status) != 0) fail_with_errno("find the size of", path_);
  return status.st_size;
}

uint64_t File::device() const {
  struct stat status = {};
  if (fstat(descriptor_, &status) != 0) fail_with_errno("find the disk of", path_);
  return status.st_dev;
}

std::string File::stamp() const {
  struct stat status = {};
  if (fstat(descriptor_, &status) != 0) fail_with_errno("find the age of", path_);
  // A program can set the time of modification back, but not that of the last change of status.
  return fmt::format("{} {} {}.{} {}.{}", status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                     status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

void File::require_unchanged() const {
  if (!as_opened_) return;
  struct stat status = {};
  if (fstat(descriptor_, &status) != 0) fail_with_errno("read", path_);
  if (status.st_size == as_opened_->bytes) {
    const std::atomic_ref known_time(as_opened_->written_at_nanoseconds);
    const int64_t written_at = nanoseconds_of(status.st_mtim);
    if (written_at == known_time) return;
    const bool is_settled = !is_this_tick(written_at);
    if (as_opened_->hash && hash_of(as_opened_->bytes) == as_opened_->hash) {
      if (is_settled) known_time = written_at;
      return;
    }
  }
  const std::string how = status.st_size < as_opened_->bytes
                              ? fmt::format("it is cut short, from {} bytes to {}", as_opened_->bytes, status.st_size)
                              : "it was written to, or touched";
  fail<IoError>(
      "{} has changed since it was opened: {}; open it again, and to replace a file that is in use, save another and "
      "rename that over it",
      path_.string(), how);
}

void File::watch_closely() {
  constexpr int64_t kMostHashedBytes = int64_t{1} << 20;
  if (!as_opened_) return;
  while (is_this_tick(as_opened_->written_at_nanoseconds)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  if (as_opened_->bytes > kMostHashedBytes) return;
  const std::optional<size_t> hash = hash_of(as_opened_->bytes);
  require_unchanged();
  as_opened_->hash = hash;
}

std::optional<size_t> File::hash_of(int64_t bytes) const {
  // The file may be set to direct I/O.
  const int64_t room = round_up(bytes + 1, kLargestUsefulAlignment);
  const std::shared_ptr<std::byte> pages = map_pages(room + kLargestUsefulAlignment, InChild::kAbsent);
  char* buffer =
      reinterpret_cast<char*>(pages.get()) + -reinterpret_cast<uintptr_t>(pages.get()) % kLargestUsefulAlignment;
  if (pread(descriptor_, buffer, room, 0) != bytes) return std::nullopt;
  return std::hash<std::string_view>()({buffer, static_cast<size_t>(bytes)});
}

bool File::is_deleted() const {
  struct stat status = {};
  if (fstat(descriptor_, &status) != 0) fail_with_errno("find", path_);
  return status.st_nlink == 0;
}

void File::require_size(int64_t expected) const {
  if (const int64_t actual = size(); actual < expected) {
    fail<IoError>("{} is cut short: it should have {} bytes, but has {}", path_.string(), expected, actual);
  }
}

void File::read(void* to, int64_t bytes, int64_t offset) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = pread(descriptor_, static_cast<std::byte*>(to) + done, bytes - done, offset + done);
    if (count < 0 && errno != EINTR) fail_with_errno("read", path_);
    if (count == 0) {
      require_size(offset + bytes);
      fail<IoError>("cannot read {}: it ends at byte {}, before its stated size", path_.string(), offset + done);
    }
    done += std::max<ssize_t>(count, 0);
  }
}

std::string File::read_text(int64_t bytes, int64_t offset) const {
  require_size(offset + bytes);
  std::string text(bytes, '\0');
  read(text.data(), bytes, offset);
  return text;
}

void File::append(const void* from, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = ::write(descriptor_, static_cast<const std::byte*>(from) + done, bytes - done);
    if (count < 0 && errno != EINTR) fail_with_errno("write", path_);
    done += std::max<ssize_t>(count, 0);
  }
}

void File::write(const void* from, int64_t bytes, int64_t offset) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = pwrite(descriptor_, static_cast<const std::byte*>(from) + done, bytes - done, offset + done);
    if (count < 0 && errno != EINTR) fail_with_errno("write", path_);
    done += std::max<ssize_t>(count, 0);
  }
}

void File::resize(int64_t bytes) const {
  const bool lacks_room =
      bytes > 0 && fallocate(descriptor_, 0, 0, bytes) != 0 && errno != EOPNOTSUPP && errno != EINTR;
  if (lacks_room || ftruncate(descriptor_, bytes) != 0) fail_with_errno("write", path_);
}

bool File::try_lock(bool exclusive) const {
  if (flock(descriptor_, (exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK) fail_with_errno("lock", path_);
  return false;
}

void File::unlock() const noexcept { flock(descriptor_, LOCK_UN); }

void File::discard(int64_t offset, int64_t bytes) const {
  fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, bytes);
}

void File::start_writeback(int64_t offset, int64_t bytes) const {
  sync_file_range(descriptor_, offset, bytes, SYNC_FILE_RANGE_WRITE);
}

void File::sync() const {
  if (fsync(descriptor_) != 0) fail_with_errno("write", path_);
}

void File::expect_random_reads() const { posix_fadvise(descriptor_, 0, 0, POSIX_FADV_RANDOM); }

void File::drop_cached_pages() const { posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED); }

std::optional<int64_t> File::try_direct_io() {
  // A smaller guess could be served, silently, through the page cache.
  constexpr int64_t kSafeAlignment = 4096;
  const int64_t alignment = reported_alignment(descriptor_).value_or(kSafeAlignment);
  if (alignment == 0 || alignment > kLargestUsefulAlignment || fcntl(descriptor_, F_SETFL, O_DIRECT) != 0)
    return std::nullopt;
  // Some file systems accept the flag and refuse the reads.
  const std::shared_ptr<std::byte> pages = map_pages(2 * alignment, InChild::kAbsent);
  std::byte* buffer = pages.get() + -reinterpret_cast<uintptr_t>(pages.get()) % alignment;
  if (pread(descriptor_, buffer, alignment, 0) >= 0) return alignment;
  fcntl(descriptor_, F_SETFL, 0);
  return std::nullopt;
}

std::filesystem::path held_path(const File& file) {
  std::filesystem::path path = fmt::format("{}/{}", kOwnDescriptors, file.descriptor());
  return access(path.c_str(), F_OK) == 0 ? path : file.path();
}

void require_no_nul(const std::filesystem::path& path) {
  if (path.native().find('\0') != std::string::npos) fail<ValueError>("the path {:?} has a NUL in it", path.string());
}

void require_space(const std::filesystem::path& folder, int64_t bytes, const std::filesystem::path& purpose) {
  std::error_code unknown;
  const std::filesystem::space_info space = std::filesystem::space(folder, unknown);
  if (!unknown && space.capacity > 0 && space.available < static_cast<uintmax_t>(bytes)) {
    fail<IoError>("{} needs at least {} bytes, but its disk has {} free", purpose.string(), bytes, space.available);
  }
}

void sync_folder(const std::filesystem::path& folder) {
  const File opened = File::open_folder(folder);
  // EINVAL: this file system cannot sync folders.
  if (fsync(opened.descriptor()) != 0 && errno != EINVAL) fail_with_errno("write", folder);
}

}  // namespace featcache
