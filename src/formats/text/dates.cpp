#include "formats/text/dates.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <ctime>

namespace featcache {
namespace {

// Each of these returns the text that is left, or null.

const char* take_iso_date(const char* text, std::tm& fields) {
  // strptime would take the day of "03-04-09" for a year.
  if (std::strspn(text, "0123456789") != 4) return nullptr;
  const char* rest = strptime(text, "%Y-%m-%d", &fields);
  if (rest == nullptr || (*rest != ' ' && *rest != 'T')) return rest;
  rest = strptime(rest + 1, "%H:%M", &fields);
  return rest != nullptr && *rest == ':' ? strptime(rest, ":%S", &fields) : rest;
}

const char* take_fraction(const char* text, int64_t& nanoseconds) {
  if (*text != '.') return text;
  ++text;
  for (int64_t place = 100'000'000; *text >= '0' && *text <= '9'; place /= 10, ++text) {
    if (place == 0 && *text != '0') return nullptr;
    nanoseconds += place * (*text - '0');
  }
  return text;
}

const char* take_zone(const char* text, std::tm& fields) {
  if (text == nullptr || *text == '\0') return text;
  return std::strcmp(text, " UTC") == 0 || std::strcmp(text, " GMT") == 0 ? "" : strptime(text, " %z", &fields);
}

}  // namespace

std::optional<Moment> moment_in(std::string_view cell, const std::string& format) {
  const std::string text(cell);
  std::tm fields = {};
  fields.tm_mday = 1;
  fields.tm_year = 70;
  fields.tm_hour = -1;
  Moment moment;
  const char* rest =
      format.empty() ? take_iso_date(text.c_str(), fields) : strptime(text.c_str(), format.c_str(), &fields);
  // Only after a time of day, or the end of "2009-03-20" could pass for the zone of "2009-03".
  if (rest != nullptr && fields.tm_hour >= 0) rest = take_zone(take_fraction(rest, moment.nanoseconds), fields);
  fields.tm_hour = std::max(fields.tm_hour, 0);
  const auto day = std::chrono::year(fields.tm_year + 1900) / (fields.tm_mon + 1) / fields.tm_mday;
  if (rest == nullptr || *rest != '\0' || !day.ok()) return std::nullopt;
  const auto local = std::chrono::sys_days(day) + std::chrono::hours(fields.tm_hour) +
                     std::chrono::minutes(fields.tm_min) + std::chrono::seconds(fields.tm_sec);
  moment.seconds = local.time_since_epoch().count() - fields.tm_gmtoff;
  return moment;
}

}  // namespace featcache
