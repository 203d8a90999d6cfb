#include "cli/compact.h"

#include <fmt/core.h>

#include "base/progress.h"
#include "base/text.h"
#include "dataset/manifest.h"
#include "storage/compact.h"

namespace featcache::tools {

void run_compact(const std::filesystem::path& file, const std::filesystem::path& updates,
                 const std::filesystem::path& out) {
  CompactResult result;
  {
    Progress progress;
    const Stopwatch clock;
    result = compact(feature_file_of(file), updates, out, [&](int64_t done, int64_t rows) {
      progress.show("compacting", done, rows, static_cast<double>(done) / clock.seconds());
    });
  }
  fmt::print("Wrote {}: {} rows, {} of them updated. Open it with a new update folder.\n", printable(out.string()),
             count_text(result.rows), count_text(result.updated_rows));
}

}  // namespace featcache::tools
