#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/stopwatch.h"

namespace featcache {

/// A bar on standard error, if that is a terminal. It is erased at the end.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Such as "epoch 1/3 [###...] 5/10  1,000 rows/s", or without a rate "title [###...] 50%". Calls that come too soon
  /// after another are left out.
  void show(std::string_view title, int64_t done, int64_t total, std::optional<double> rows_per_second = {});

 private:
  bool enabled_;
  bool shown_ = false;
  Stopwatch since_shown_;
};

}  // namespace featcache
