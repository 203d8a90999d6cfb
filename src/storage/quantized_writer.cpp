#include "storage/quantized_writer.h"

#include <cassert>
#include <cmath>

#include "base/fail.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

RowFormat quantized_format(const Shape& row_shape, Codec codec) {
  codec_name(codec);  // It throws for what is no codec.
  RowFormat format{row_shape, kFloat32, codec};
  if (format.row_bytes() == 0) fail<ValueError>("rows of {} would have no bytes", format.text());
  return format;
}

}  // namespace

QuantizedWriter::QuantizedWriter(const std::filesystem::path& path, int64_t num_rows, const Shape& row_shape,
                                 Codec codec)
    : file_(path, num_rows, quantized_format(row_shape, codec)) {}

void QuantizedWriter::append(const ArrayView& rows) {
  const int64_t count = rows.shape()[0];
  const Array encoded = file_.format().stored_rows(count);
  error_.add(encode_rows(rows, file_.format().codec, rows_of(encoded), rows_done_));
  file_.write(rows_done_, count, encoded.data());
  rows_done_ += count;
}

QuantizeReport QuantizedWriter::finish() {
  assert(rows_done_ == file_.num_rows());
  file_.publish();
  const double elements = static_cast<double>(rows_done_) * static_cast<double>(file_.format().width());
  const bool is_exact = error_.squared == 0;
  return {.max_error = error_.largest,
          .rms_error = is_exact ? 0 : std::sqrt(error_.squared / elements),
          .relative_error = is_exact ? 0 : std::sqrt(error_.squared / error_.squared_originals),
          .row_bytes = file_.format().row_bytes()};
}

std::string report_text(const QuantizeReport& report) {
  return fmt::format(
      "A row takes {} bytes. The error is {:.3g} at most, and {:.3g} as a root mean square, which is {:.3g}% of the "
      "values'.",
      report.row_bytes, report.max_error, report.rms_error, 100 * report.relative_error);
}

}  // namespace featcache
