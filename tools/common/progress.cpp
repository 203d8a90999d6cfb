#include "common/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

#include "common/text.h"

namespace featcache::tools {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

}  // namespace

Progress::Progress() : enabled_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (shown_) std::fputs(kEraseLine, stderr);
}

void Progress::show(std::string_view title, int64_t done, int64_t total, double rows_per_second) {
  constexpr int64_t kWidth = 24;
  if (!enabled_ || total == 0 || (shown_ && since_shown_.seconds() < 0.1)) return;
  shown_ = true;
  since_shown_.lap();
  fmt::print(stderr, "{}{} [{:.<{}}] {}/{}  {} rows/s", kEraseLine, title, std::string(kWidth * done / total, '#'),
             kWidth, count_text(done), count_text(total), count_text(static_cast<int64_t>(rows_per_second)));
}

}  // namespace featcache::tools
