#include "bench/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

#include "common/text.h"

namespace featcache::tools {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

}  // namespace

Progress::Progress(int64_t epochs, int64_t batches_per_epoch)
    : epochs_(epochs), batches_(batches_per_epoch), enabled_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (shown_) std::fputs(kEraseLine, stderr);
}

void Progress::show(int64_t epoch, int64_t batches_done, double rows_per_second) {
  constexpr int64_t kWidth = 24;
  if (!enabled_ || (shown_ && since_shown_.seconds() < 0.1)) return;
  shown_ = true;
  since_shown_.lap();
  fmt::print(stderr, "{}epoch {}/{} [{:.<{}}] {}/{}  {} rows/s", kEraseLine, epoch + 1, epochs_,
             std::string(kWidth * batches_done / batches_, '#'), kWidth, batches_done, batches_,
             count_text(static_cast<int64_t>(rows_per_second)));
}

}  // namespace featcache::tools
