#include "formats/json_file.h"

#include <algorithm>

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

bool is_count(const Json& value) { return value.is_number_unsigned() && value.get<uint64_t>() <= INT64_MAX; }

}  // namespace

void read_json_file(const File& file, const std::function<void(const Json&)>& use) {
  if (file.size() > kMaxJsonBytes) fail<IoError>("{} is damaged: it has {} bytes", file.path().string(), file.size());
  read_json(file.read_text(file.size(), 0), file.path(), use);
}

void read_json(std::string_view text, const std::filesystem::path& path, const std::function<void(const Json&)>& use) {
  try {
    const auto limit_depth = [](int depth, Json::parse_event_t, Json&) {
      if (depth > kMaxDepth) fail<ValueError>("it is nested more than {} deep", kMaxDepth);
      return true;
    };
    use(Json::parse(text, limit_depth));
  } catch (const Json::exception& error) {
    fail<IoError>("{} is damaged: {}", path.string(), without_code(error));
  } catch (const ValueError& error) {
    fail<IoError>("{} is damaged: {}", path.string(), error.what());
  }
}

void require_version(const Json& json, int64_t newest, const std::filesystem::path& path) {
  if (const int64_t version = count_in(json, "version"); version < 1 || version > newest) {
    fail<IoError>("{} has format version {}, but this featcache reads only {}{}{}", path.string(), version,
                  newest > 1 ? "1 to " : "", newest, version > newest ? "; use a newer one" : "");
  }
}

int64_t count_in(const Json& json, const char* key) {
  const auto entry = json.find(key);
  if (entry == json.end() || !is_count(*entry)) {
    fail<ValueError>("\"{}\" must be a whole number that is not negative", key);
  }
  return entry->get<int64_t>();
}

std::vector<int64_t> counts_in(const Json& json, const char* key) {
  const auto entry = json.find(key);
  if (entry == json.end() || !entry->is_array() || !std::ranges::all_of(*entry, is_count))
    fail<ValueError>("\"{}\" must be a list of whole numbers", key);
  return entry->get<std::vector<int64_t>>();
}

std::filesystem::path path_in(const Json& value, std::string_view what) {
  const auto* name = value.get_ptr<const std::string*>();
  if (name == nullptr || name->empty() || name->find('\0') != std::string::npos)
    fail<ValueError>("the file for {:?} must be a path", what.substr(0, 200));
  return *name;
}

}  // namespace featcache
