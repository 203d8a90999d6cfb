// Dates and times of day, as tables have them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace featcache {

struct Moment {
  /// Since 1970, in UTC.
  int64_t seconds = 0;
  int64_t nanoseconds = 0;
};

/// The cell must be as strptime's `format` says or, if that is empty, as in ISO 8601: "2009-03-29", and perhaps
/// " 06:00" or "T06:00:30". A fraction of a second and a zone may follow a time of day. Without a zone it is UTC.
std::optional<Moment> moment_in(std::string_view cell, const std::string& format);

}  // namespace featcache
