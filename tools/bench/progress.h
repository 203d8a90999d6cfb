#pragma once

#include <cstdint>

#include "core/stopwatch.h"

namespace featcache::tools {

/// A bar on standard error, if that is a terminal. It is erased at the end.
class Progress {
 public:
  Progress(int64_t epochs, int64_t batches_per_epoch);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// `epoch` counts from 0.
  void show(int64_t epoch, int64_t batches_done, double rows_per_second);

 private:
  int64_t epochs_;
  int64_t batches_;
  bool enabled_;
  bool shown_ = false;
  Stopwatch since_shown_;
};

}  // namespace featcache::tools
