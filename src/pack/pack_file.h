// A pack on the disk: its parts and then its index, dealt out in stripes over one file in each folder. So every read of
// a large part keeps all the disks busy. Each file starts with a page that says which pack it belongs to.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "pack/pack_index.h"
#include "storage/file_source.h"

namespace featcache {

struct PackName {
  std::vector<std::filesystem::path> folders;
  /// Tells the packs of one folder apart.
  std::string stem;

  [[nodiscard]] std::filesystem::path path_of(size_t file) const;
  /// The folders, for messages.
  [[nodiscard]] std::string text() const;
  [[nodiscard]] bool any_file_exists() const;
  /// Whoever has the files open can go on reading them.
  void remove_files() const;
};

/// Its files have no names until `publish`, so a process that ends before then leaves nothing behind.
class PackFileWriter {
 public:
  /// Takes room for about that many bytes, or throws. No file of that name may exist.
  PackFileWriter(const PackName& name, int64_t bytes);

  /// Several threads may call it.
  void write(const void* from, int64_t bytes, int64_t offset) const;
  /// The parts must all be written, and end at `end_of_parts`.
  void publish(const PackIndex& index, int64_t end_of_parts);

 private:
  std::vector<File> files_;
};

/// Any thread may call any method.
class PackFileReader {
 public:
  /// Reads the index into `index`. Throws an IoError that names the cause unless the files make up one whole pack. They
  /// are read in the same way as the table's.
  PackFileReader(const PackName& name, const RowFile& table, PackIndex& index);

  /// The range is whole pages. It either throws, or calls `done` exactly once.
  void read(std::byte* to, int64_t bytes, int64_t offset, Completion done) const;

 private:
  /// Their rows are pages.
  std::vector<std::unique_ptr<HostSource>> files_;
};

}  // namespace featcache
