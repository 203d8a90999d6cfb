#include "dataset/manifest.h"

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "io/file.h"

namespace featcache {
namespace {

using Json = nlohmann::json;

constexpr const char* kFormat = "featcache-dataset";
constexpr int64_t kVersion = 1;
constexpr int64_t kMaxBytes = int64_t{1} << 20;

int64_t count_in(const Json& json, const char* key) {
  const auto entry = json.find(key);
  if (entry == json.end() || !entry->is_number_unsigned() || entry->get<uint64_t>() > INT64_MAX) {
    fail<ValueError>("\"{}\" must be a whole number that is not negative", key);
  }
  return entry->get<int64_t>();
}

Manifest parse(const Json& json) {
  Manifest manifest{count_in(json, "num_nodes"), count_in(json, "num_edges"), {}};
  const auto files = json.find("files");
  if (files == json.end() || !files->is_object()) fail<ValueError>("\"files\" must be an object");
  for (const auto& [role, path] : files->items()) {
    const auto* name = path.get_ptr<const std::string*>();
    if (name == nullptr || name->empty() || name->find('\0') != std::string::npos)
      fail<ValueError>("the file for {:?} must be a path", role);
    manifest.files[role] = *name;
  }
  for (const char* role : {"indptr", "indices"}) {
    if (!manifest.files.contains(role)) fail<ValueError>("\"files\" has no \"{}\"", role);
  }
  return manifest;
}

/// The library's messages start with a code in brackets.
std::string_view without_code(const Json::exception& error) {
  const std::string_view message = error.what();
  return message.substr(message.find("] ") + 2);
}

}  // namespace

Manifest Manifest::read(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kManifestName;
  std::error_code code;
  if (!std::filesystem::is_directory(folder, code)) {
    fail<IoError>("cannot open the dataset {}: {}", folder.string(),
                  code ? code.message() : "it is not a folder; make one with `featcache import`");
  }
  if (!std::filesystem::exists(path, code) && !code) {
    fail<IoError>("{} is not a dataset, as it has no {}; make one with `featcache import`", folder.string(),
                  kManifestName);
  }
  const File file = File::open(path);
  if (file.size() > kMaxBytes) fail<IoError>("{} is damaged: it has {} bytes", path.string(), file.size());
  try {
    const Json json = Json::parse(file.read_text(file.size(), 0));
    const auto format = json.find("format");
    if (format == json.end() || *format != kFormat) fail<ValueError>("\"format\" must be \"{}\"", kFormat);
    if (const int64_t version = count_in(json, "version"); version != kVersion) {
      fail<IoError>("{} has format version {}, but this featcache reads only {}{}", path.string(), version, kVersion,
                    version > kVersion ? "; use a newer one" : "");
    }
    return parse(json);
  } catch (const Json::exception& error) {
    fail<IoError>("{} is damaged: {}", path.string(), without_code(error));
  } catch (const ValueError& error) {
    fail<IoError>("{} is damaged: {}", path.string(), error.what());
  }
}

std::string Manifest::text() const {
  Json json{{"format", kFormat}, {"version", kVersion}, {"num_nodes", num_nodes}, {"num_edges", num_edges}};
  for (const auto& [role, path] : files) {
    Json& entry = json["files"][role] = path.string();
    try {
      static_cast<void>(entry.dump());
    } catch (const Json::type_error&) {
      fail<ValueError>("the path {:?} is not UTF-8, so a dataset cannot refer to it; rename it", path.string());
    }
  }
  return json.dump(2) + "\n";
}

}  // namespace featcache
