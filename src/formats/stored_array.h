#pragma once

#include <memory>
#include <optional>
#include <string>

#include "formats/table_files.h"
#include "runtime/row_map.h"

namespace featcache {

/// An array that is read a piece at a time, so that it may be larger than memory.
class StoredArray {
 public:
  StoredArray(File file, NpyHeader header);
  /// For elements on the host. `name` is for messages.
  StoredArray(std::string name, const Array& elements);
  /// Quantised rows are decoded. It can be read only along its first axis.
  explicit StoredArray(std::shared_ptr<const TableFiles> table);
  static StoredArray from_npy(File file);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const NpyHeader& header() const { return header_; }
  [[nodiscard]] const Shape& shape() const { return header_.shape; }
  [[nodiscard]] DType dtype() const { return header_.dtype; }
  /// Null unless it was made from one.
  [[nodiscard]] const TableFiles* table() const { return table_.get(); }

  /// The part from `begin` to `end` along an axis, packed and in this machine's byte order.
  [[nodiscard]] Array read(int64_t begin, int64_t end, size_t axis = 0) const;
  /// How far along the axis a piece of a few megabytes goes.
  [[nodiscard]] int64_t piece_length(size_t axis = 0) const;

 private:
  std::string name_;
  NpyHeader header_;
  std::shared_ptr<const File> file_;
  std::optional<Array> elements_;
  std::shared_ptr<const TableFiles> table_;
};

/// Writes a new .npy file whose number of rows need not be known. Its elements start as `create_npy`'s do.
class GrowingNpy {
 public:
  GrowingNpy(const std::filesystem::path& path, DType dtype, Shape row_shape);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] int64_t row_bytes() const { return row_bytes_; }
  /// One more than the last that was written.
  [[nodiscard]] int64_t rows() const { return rows_; }

  void write(int64_t first_row, const void* rows, int64_t count);
  /// For rows that will not be written again.
  void append(const void* rows, int64_t count);
  /// Writes the header, and syncs.
  void finish() const;

 private:
  File file_;
  DType dtype_;
  Shape row_shape_;
  int64_t row_bytes_;
  int64_t rows_ = 0;
  int64_t written_back_ = 0;
};

/// The same for int32 or int64 ids that come one by one.
class IdWriter {
 public:
  IdWriter(const std::filesystem::path& path, DType dtype);

  void add(int64_t id) {
    sink_.set(buffered_++, id);
    if (buffered_ == kBuffered) flush();
  }
  [[nodiscard]] int64_t count() const { return rows_.rows() + buffered_; }
  void finish();

 private:
  static constexpr int64_t kBuffered = int64_t{1} << 17;

  void flush();

  GrowingNpy rows_;
  Array buffer_;
  IdSink sink_;
  int64_t buffered_ = 0;
};

}  // namespace featcache
