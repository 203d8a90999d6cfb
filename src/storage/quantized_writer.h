#pragma once

#include "featcache/out_of_core.h"
#include "runtime/coding.h"
#include "storage/new_table_file.h"

namespace featcache {

/// Encodes a table's rows, from the first to the last, into a new file.
class QuantizedWriter {
 public:
  QuantizedWriter(const std::filesystem::path& path, int64_t num_rows, const Shape& row_shape, Codec codec);

  /// The next rows: floats on the host.
  void append(const ArrayView& rows);
  /// After the last row. The file appears only now.
  QuantizeReport finish();

 private:
  NewTableFile file_;
  int64_t rows_done_ = 0;
  CodingError error_;
};

/// A sentence for people.
std::string report_text(const QuantizeReport& report);

}  // namespace featcache
