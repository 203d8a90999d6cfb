#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

namespace featcache {

inline constexpr const char* kNoDirectIo =
    "the file system refuses O_DIRECT, so reads go through the page cache; keep the features on a local ext4 or XFS "
    "disk";

/// An open regular file. Every failure is an IoError that names it.
class File {
 public:
  static File open(const std::filesystem::path& path);
  /// The file must not exist.
  static File create(const std::filesystem::path& path);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] int64_t size() const;
  /// Throws, with both sizes, if the file is shorter.
  void require_size(int64_t expected) const;

  void read(void* to, int64_t bytes, int64_t offset) const;
  [[nodiscard]] std::string read_text(int64_t bytes, int64_t offset) const;
  /// The first `bytes` of the file, read-only.
  [[nodiscard]] std::shared_ptr<const std::byte> map(int64_t bytes) const;

  void append(const void* from, int64_t bytes) const;
  /// Returns once the contents would survive a power cut.
  void sync() const;

  /// Makes reads bypass the page cache, and returns the alignment that their offsets, sizes and buffers then need.
  /// Returns nothing, with the file unchanged, if the file system refuses.
  std::optional<int64_t> try_direct_io();

 private:
  File(std::filesystem::path path, int flags);

  std::filesystem::path path_;
  int descriptor_;
};

/// Makes the folder's entries, such as a file just renamed into it, survive a power cut.
void sync_folder(const std::filesystem::path& folder);

}  // namespace featcache
