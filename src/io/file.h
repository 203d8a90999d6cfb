#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace featcache {

inline constexpr const char* kNoDirectIo =
    "the file system refuses O_DIRECT, so reads go through the page cache; keep the features on a local ext4 or XFS "
    "disk";

/// An open regular file. Every failure is an IoError that names it.
class File {
 public:
  static File open(const std::filesystem::path& path);
  /// For a folder, which only `descriptor` and `is_deleted` are of use for.
  static File open_folder(const std::filesystem::path& path);
  /// The file must not exist.
  static File create(const std::filesystem::path& path);
  /// For reading and writing. With `create`, a missing file is made.
  static File edit(const std::filesystem::path& path, bool create);
  /// A file without a name, on the disk of `path`, which vanishes unless it is published. Where the file system has no
  /// such files, it is a hidden one beside `path`.
  static File create_unpublished(const std::filesystem::path& path);

  /// For reading and writing, on the disk of `folder`. It vanishes when it is closed, and messages call it `name`.
  static File scratch(const std::filesystem::path& folder, const std::string& name);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] int64_t size() const;
  /// The same for all files of one file system.
  [[nodiscard]] uint64_t device() const;
  /// A text that changes when the file is written, or another takes its place.
  [[nodiscard]] std::string stamp() const;
  /// For a file from `open`: throws if it has been written since. Deleting it, or renaming it or another over it, is no
  /// change. Asked after a read, it vouches for that read, as the system notes the time of a write before its data.
  void require_unchanged() const;
  /// For a file that will stay open for long. The system's clock for files is coarse, so this waits, for milliseconds
  /// at most, until any write would be noticed. A small file is also hashed, and is unchanged whenever it has the same
  /// bytes.
  void watch_closely();
  /// Whether it is in no folder any more.
  [[nodiscard]] bool is_deleted() const;
  /// Throws, with both sizes, if the file is shorter.
  void require_size(int64_t expected) const;

  void read(void* to, int64_t bytes, int64_t offset) const;
  [[nodiscard]] std::string read_text(int64_t bytes, int64_t offset) const;

  void append(const void* from, int64_t bytes) const;
  void write(const void* from, int64_t bytes, int64_t offset) const;
  /// Sets the size, and takes the room for it on the disk now where the file system can.
  void resize(int64_t bytes) const;
  /// Syncs an unpublished file and gives it its path, which must not exist.
  void publish();
  /// The same, but a file at that path is replaced, in one step.
  void publish_replacing();
  /// Frees the range, where the file system can. It must not be read again.
  void discard(int64_t offset, int64_t bytes) const;
  /// Starts to write that range to the disk, so that `sync` has less to wait for. With 0 bytes it is all the rest.
  void start_writeback(int64_t offset, int64_t bytes) const;
  /// Returns once the contents would survive a power cut.
  void sync() const;
  /// Keeps the system from reading ahead.
  void expect_random_reads() const;
  /// Takes what is synced out of the page cache, for a file that will be read with direct I/O.
  void drop_cached_pages() const;

  /// Takes a lock that other processes, and other File objects, see. Returns false if one of theirs is in the way.
  [[nodiscard]] bool try_lock(bool exclusive) const;
  /// Closing the file would not do while a forked child has it open.
  void unlock() const noexcept;

  /// Makes reads bypass the page cache, and returns the alignment that their offsets, sizes and buffers then need.
  /// Returns nothing, with the file unchanged, if the file system refuses.
  std::optional<int64_t> try_direct_io();

 private:
  /// What tells one state of a file's contents from the next.
  struct Contents {
    int64_t bytes;
    /// It moves on when the hash shows that a write has changed nothing, which any thread may find.
    mutable int64_t written_at_nanoseconds;
    std::optional<size_t> hash = std::nullopt;
  };

  /// Of that many bytes from the start. Nothing if they cannot all be read.
  [[nodiscard]] std::optional<size_t> hash_of(int64_t bytes) const;

  File(std::filesystem::path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}
  static File open_regular(const std::filesystem::path& path, int flags);

  std::filesystem::path path_;
  int descriptor_;
  /// The name of an unpublished file that needs one.
  std::filesystem::path hidden_;
  /// Set for a file that is only read.
  std::optional<Contents> as_opened_;
};

/// A path that leads to the open file or folder wherever it is moved, and to no other. It holds while that stays open.
/// On a system without /proc it is only the path that was opened.
std::filesystem::path held_path(const File& file);

/// The system would take a path to end at a NUL.
void require_no_nul(const std::filesystem::path& path);

/// Throws if the folder's disk is known to have no room for the `bytes` of `purpose`.
void require_space(const std::filesystem::path& folder, int64_t bytes, const std::filesystem::path& purpose);

/// Makes the folder's entries, such as a file just renamed into it, survive a power cut.
void sync_folder(const std::filesystem::path& folder);

}  // namespace featcache
