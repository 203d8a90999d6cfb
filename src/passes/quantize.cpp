#include <algorithm>
#include <numeric>

#include "base/interrupt.h"
#include "base/progress.h"
#include "featcache/out_of_core.h"
#include "passes/table_pass.h"
#include "runtime/memory_account.h"
#include "storage/quantized_writer.h"

namespace featcache {

QuantizeReport quantize(const std::shared_ptr<Feature>& feature, const std::filesystem::path& file, Codec codec,
                        const QuantizeOptions& options) {
  // Larger pieces would be no faster, as they leave the CPU's caches.
  constexpr int64_t kMostPieceBytes = int64_t{8} << 20;
  // One is being read, and one is leased, gathered and encoded. As many again may lie idle in the pool.
  constexpr int64_t kPiecesInMemory = 8;
  Tier& input = input_of_pass(feature, file, "quantize");
  const int64_t num_rows = input.num_rows();
  const int64_t memory = options.memory.bytes(input.table().schema().bytes());
  const int64_t piece_bytes =
      std::min(std::max(memory - allowance::kStaging, memory / 2) / kPiecesInMemory, kMostPieceBytes);
  const int64_t row_bytes = byte_size(input.row_shape(), input.dtype()) + allowance::kBookkeepingPerRow;
  const int64_t piece_rows = std::max<int64_t>(piece_bytes / row_bytes, 1);
  const auto start_reading = [&](int64_t first) {
    std::vector<int64_t> ids(std::clamp<int64_t>(num_rows - first, 0, piece_rows));
    std::iota(ids.begin(), ids.end(), first);
    return input.acquire_without_admitting(std::move(ids));
  };

  QuantizedWriter out(file, num_rows, input.row_shape(), codec);
  Progress progress;
  const Stopwatch clock;
  Future<RowLease> next = start_reading(0);
  for (int64_t done = 0; done < num_rows;) {
    check_interrupt();
    const Future<RowLease> piece = std::exchange(next, start_reading(done + piece_rows));
    const Array rows = piece.wait().gather().to(Placement::cpu());
    out.append(rows);
    done += rows.shape()[0];
    progress.show("quantising", done, num_rows, static_cast<double>(done) / clock.seconds());
  }
  return out.finish();
}

}  // namespace featcache
