#include "formats/json_file.h"

#include "base/fail.h"

namespace featcache {
namespace {

constexpr int64_t kMaxJsonBytes = int64_t{1} << 20;
constexpr int kMaxDepth = 64;

/// The library's messages start with a code in brackets.
std::string_view without_code(const Json::exception& error) {
  const std::string_view message = error.what();
  return message.substr(message.find("] ") + 2);
}

}  // namespace

void read_json_file(const File& file, const std::function<void(const Json&)>& use) {
  const std::filesystem::path& path = file.path();
  if (file.size() > kMaxJsonBytes) fail<IoError>("{} is damaged: it has {} bytes", path.string(), file.size());
  try {
    const auto limit_depth = [](int depth, Json::parse_event_t, Json&) {
      if (depth > kMaxDepth) fail<ValueError>("it is nested more than {} deep", kMaxDepth);
      return true;
    };
    use(Json::parse(file.read_text(file.size(), 0), limit_depth));
  } catch (const Json::exception& error) {
    fail<IoError>("{} is damaged: {}", path.string(), without_code(error));
  } catch (const ValueError& error) {
    fail<IoError>("{} is damaged: {}", path.string(), error.what());
  }
}

void require_version(const Json& json, int64_t readable, const std::filesystem::path& path) {
  if (const int64_t version = count_in(json, "version"); version != readable) {
    fail<IoError>("{} has format version {}, but this featcache reads only {}{}", path.string(), version, readable,
                  version > readable ? "; use a newer one" : "");
  }
}

int64_t count_in(const Json& json, const char* key) {
  const auto entry = json.find(key);
  if (entry == json.end() || !entry->is_number_unsigned() || entry->get<uint64_t>() > INT64_MAX) {
    fail<ValueError>("\"{}\" must be a whole number that is not negative", key);
  }
  return entry->get<int64_t>();
}

}  // namespace featcache
