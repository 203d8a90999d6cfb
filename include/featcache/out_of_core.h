// Writing tables that are larger than memory.
//
// Each writes a .npy file that appears whole, and synced, or not at all. It then takes the place of any file at that
// path; a feature that has the old one open goes on serving the old rows.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "featcache/spmm.h"
#include "featcache/tiers.h"

namespace featcache {

struct RowWriterOptions {
  /// For rows that come out of order. A share is of the table's bytes. A bit for each row comes on top.
  Capacity memory = "256MiB";
};

/// Takes rows in any order. Those that come in long runs go straight to their place. Others wait in a scratch file
/// beside the table, and are put in place in one pass at the end. Any thread may call any method.
///
/// Dropping a writer that is not closed leaves no file.
class RowWriter {
 public:
  /// Takes the table's room on the disk.
  RowWriter(const std::filesystem::path& file, int64_t num_rows, const Shape& row_shape, DType dtype,
            const RowWriterOptions& options = {});
  RowWriter(RowWriter&&) noexcept = default;
  RowWriter& operator=(RowWriter&&) noexcept = default;

  /// Row ids[i] becomes rows[i], and the last write of a row wins. Both lie on the host or, ready in the order of
  /// `stream`, on a device, and are free again when the call returns. A bad argument writes nothing. After an IoError
  /// the table is lost, and every further call throws that error.
  void write(const ArrayView& ids, const ArrayView& rows, Stream stream = {});
  /// Makes the file appear. If a row was never written, that is a ValueError, and the writer stays open.
  void close();

 private:
  class Rows;
  std::shared_ptr<Rows> rows_;
};

struct QuantizeOptions {
  /// The most to take, beyond the feature's own caches. It takes a few rows in any case.
  Capacity memory = "256MiB";
};

/// How the decoded elements differ from the originals.
struct QuantizeReport {
  double max_error = 0;
  /// The root of the mean square, and the same as a share of the originals' own.
  double rms_error = 0;
  double relative_error = 0;
  /// Of a row as it is stored.
  int64_t row_bytes = 0;
};

/// Writes a table of floats as a quantised one, which `DiskFeature` opens. A row with a value that the codec cannot
/// hold, such as NaN or infinity, is a ValueError that names it. Progress is shown if standard error is a terminal.
QuantizeReport quantize(const std::shared_ptr<Feature>& feature, const std::filesystem::path& file, Codec codec,
                        const QuantizeOptions& options = {});

struct PropagateOptions {
  /// These three are as for `spmm`.
  Reduce reduce = Reduce::kSum;
  std::optional<Array> weights = std::nullopt;
  std::optional<DType> dtype = std::nullopt;
  /// The most to take, beyond the graph, the weights and the feature's own caches. A share is of the result's bytes.
  Capacity memory = "1GiB";
};

/// `spmm` of a whole graph, from any feature with a row per source to a file, which it opens as a `DiskFeature`. It
/// reads the feature once for each share of the result that fits the memory, and computes on the CPU. The order of
/// additions, and so the last bits of a sum, depends on the memory.
std::shared_ptr<Feature> propagate(const Graph& graph, const std::shared_ptr<Feature>& feature,
                                   const std::filesystem::path& file, const PropagateOptions& options = {},
                                   Stream stream = {});

}  // namespace featcache
