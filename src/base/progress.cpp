#include "base/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/text.h"

namespace featcache {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

}  // namespace

Progress::Progress() : enabled_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (shown_) std::fputs(kEraseLine, stderr);
}

void Progress::show(std::string_view title, int64_t done, int64_t total, std::optional<double> rows_per_second) {
  constexpr int64_t kWidth = 24;
  if (!enabled_ || total == 0 || (shown_ && since_shown_.seconds() < 0.1)) return;
  shown_ = true;
  since_shown_.lap();
  const double share = std::min(static_cast<double>(done) / static_cast<double>(total), 1.0);
  fmt::print(stderr, "{}{} [{:.<{}}] {}", kEraseLine, title, std::string(static_cast<size_t>(kWidth * share), '#'),
             kWidth,
             rows_per_second ? fmt::format("{}/{}  {} rows/s", count_text(done), count_text(total),
                                           count_text(static_cast<int64_t>(*rows_per_second)))
                             : fmt::format("{:.0f}%", 100 * share));
}

}  // namespace featcache
