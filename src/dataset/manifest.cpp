#include "dataset/manifest.h"

#include "base/fail.h"
#include "formats/json_file.h"

namespace featcache {
namespace {

constexpr const char* kFormat = "featcache-dataset";
constexpr int64_t kVersion = 1;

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
  return read_file(File::open(path));
}

Manifest Manifest::read_file(const File& file) {
  Manifest manifest;
  read_json_file(file, [&](const Json& json) {
    const auto format = json.find("format");
    if (format == json.end() || *format != kFormat) fail<ValueError>("\"format\" must be \"{}\"", kFormat);
    require_version(json, kVersion, file.path());
    manifest = parse(json);
  });
  return manifest;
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

std::filesystem::path feature_file_of(const std::filesystem::path& source) {
  if (std::error_code ignored; !std::filesystem::is_directory(source, ignored)) return source;
  const Manifest manifest = Manifest::read(source);
  if (!manifest.files.contains("features")) fail<ValueError>("the dataset {} has no features", source.string());
  return source / manifest.files.at("features");
}

}  // namespace featcache
