#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "base/fail.h"
#include "featcache/tiers.h"

namespace featcache {
namespace {

/// Bytes per unit, or 0 if it is none.
double unit_bytes(std::string unit) {
  constexpr std::string_view kPrefixes = "kmgtp";
  for (char& letter : unit) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (unit.empty() || unit == "b") return 1;
  const size_t index = kPrefixes.find(unit[0]);
  const std::string rest = unit.substr(1);
  if (index == std::string_view::npos || (!rest.empty() && rest != "b" && rest != "ib")) return 0;
  return std::pow(rest == "b" ? 1000.0 : 1024.0, static_cast<double>(index + 1));
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

}  // namespace

Capacity::Capacity(std::string_view text) {
  const std::string_view size = trimmed(text);
  const char* end = size.data() + size.size();
  const auto [number_end, error] = std::from_chars(size.data(), end, amount_);
  const std::string_view unit = trimmed({number_end, end});
  percent_ = unit == "%";
  const double scale = percent_ ? 1 : unit_bytes(std::string(unit));
  if (error != std::errc() || !std::isfinite(amount_) || amount_ < 0 || scale == 0) {
    fail<ValueError>("{:?} is not a capacity; give bytes, a size such as 8GiB, or a share such as 10%", text);
  }
  amount_ *= scale;
}

int64_t Capacity::bytes(int64_t table_bytes) const {
  if (percent_ && table_bytes < 0) {
    fail<ValueError>("a KvFeature has no row count to take {}% of; give a size such as 8GiB", amount_);
  }
  constexpr double kMost = 0x1p62;
  return static_cast<int64_t>(std::min(kMost, percent_ ? amount_ * static_cast<double>(table_bytes) / 100 : amount_));
}

}  // namespace featcache
