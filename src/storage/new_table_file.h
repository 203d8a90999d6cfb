#pragma once

#include "io/file.h"
#include "runtime/row_format.h"

namespace featcache {

/// A .npy file that is being written, and that vanishes unless it is published. One thread at a time may use it.
class NewTableFile {
 public:
  /// Takes the file's room on the disk. Throws if the path could not be given to it later.
  NewTableFile(const std::filesystem::path& path, int64_t num_rows, RowFormat format);

  [[nodiscard]] int64_t num_rows() const { return num_rows_; }
  [[nodiscard]] const RowFormat& format() const { return format_; }
  [[nodiscard]] const std::filesystem::path& path() const { return file_.path(); }
  [[nodiscard]] bool is_written_to() const { return is_written_to_; }
  /// On the same disk. It vanishes when it is closed.
  [[nodiscard]] File scratch_file() const;

  /// Both take packed rows as they are stored. Those that were never written are zeros.
  void write(int64_t first_row, int64_t count, const void* rows);
  void read(int64_t first_row, int64_t count, void* rows) const;

  /// Syncs the file, and puts it in place of whatever is at its path.
  void publish();

 private:
  File file_;
  int64_t num_rows_;
  RowFormat format_;
  int64_t data_offset_ = 0;
  bool is_written_to_ = false;
  /// Written since the disk was last told to catch up.
  int64_t unsent_bytes_ = 0;
};

}  // namespace featcache
