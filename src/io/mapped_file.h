#pragma once

#include <memory>

#include "featcache/array.h"
#include "io/file.h"

namespace featcache {

/// The start of a file, mapped read-only. Any thread may call any method.
class MappedFile {
 public:
  /// The address of the first byte, which keeps the file mapped and open.
  static std::shared_ptr<const std::byte> map(File file, int64_t bytes);
  /// Null unless the array's owner came from `map`.
  static MappedFile* under(const Array& array);

  [[nodiscard]] const File& file() const { return *file_; }
  /// From then on a fault reads only its own page, or as by default the pages around it too.
  void read_single_pages(bool single) const;

  /// It is the deleter of the address.
  void operator()(const std::byte* start) const;

 private:
  MappedFile(std::shared_ptr<const File> file, void* start, int64_t bytes)
      : file_(std::move(file)), start_(start), bytes_(bytes) {}

  std::shared_ptr<const File> file_;
  void* start_;
  int64_t bytes_;
};

/// Throws if the array lies in a MappedFile that has been written since it was opened. Its elements may then be
/// anything, and touching those beyond the file's new end would kill the process.
void require_unchanged(const Array& array);

}  // namespace featcache
