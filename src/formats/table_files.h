// Finding a table's rows in the files that hold them, whatever their kind.
#pragma once

#include <optional>
#include <vector>

#include "formats/npy.h"
#include "runtime/row_format.h"

namespace featcache {

/// What a user says of a table. The members after the first are those of DiskOptions.
struct TableLocation {
  /// One file that describes itself.
  TableLocation(const std::filesystem::path& file) : files{file} {}
  TableLocation() = default;

  /// A program's argument: "FILE", or "FILE:KEY" if there is no file of that whole name.
  static std::pair<std::filesystem::path, std::string> split_key(const std::filesystem::path& text);

  [[nodiscard]] bool is_raw() const { return dtype || row_shape || offset != 0; }
  /// Whether the path alone opens it.
  [[nodiscard]] bool is_one_path() const { return files.size() == 1 && key.empty() && !is_raw(); }

  std::vector<std::filesystem::path> files;
  std::string key;
  std::optional<DType> dtype;
  std::optional<Shape> row_shape;
  int64_t offset = 0;
};

/// Consecutive rows of a table, which lie packed in one file.
struct TablePart {
  File file;
  /// For messages: the file's path, with the tensor's name if it has one.
  std::string name;
  RowFormat format;
  int64_t num_rows = 0;
  int64_t data_offset = 0;
  /// Set if the file is a .npy.
  std::optional<NpyHeader> npy = std::nullopt;
  /// The table's number for the first of its rows.
  int64_t first_row = 0;

  [[nodiscard]] int64_t data_bytes() const { return num_rows * format.row_bytes(); }
};

/// Open files whose sizes add up, and whose rows have one format.
class TableFiles {
 public:
  /// Every error names the file that it is about.
  explicit TableFiles(const TableLocation& location);

  [[nodiscard]] const RowFormat& format() const { return parts_.front().format; }
  [[nodiscard]] int64_t num_rows() const { return parts_.back().first_row + parts_.back().num_rows; }
  /// There is at least one.
  [[nodiscard]] const std::vector<TablePart>& parts() const { return parts_; }
  [[nodiscard]] std::vector<TablePart> take_parts() && { return std::move(parts_); }
  [[nodiscard]] bool is_one_npy() const { return parts_.size() == 1 && parts_.front().npy; }
  /// For messages.
  [[nodiscard]] std::string name() const;

  /// Reads rows as they are stored, through the page cache. Throws if their file has changed since it was opened.
  void read(int64_t first_row, int64_t count, void* to) const;

 private:
  std::vector<TablePart> parts_;
};

bool starts_as_npy(const File& file);
/// Whether the file is one of safetensors, or an index of such.
bool holds_tensors(const File& file);

}  // namespace featcache
