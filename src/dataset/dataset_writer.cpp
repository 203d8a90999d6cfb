#include "dataset/dataset_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <random>
#include <set>

#include "base/fail.h"
#include "formats/npy.h"

namespace featcache {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> files_named_by(const Manifest& manifest) {
  std::set<fs::path> names;
  for (const auto& [role, path] : manifest.files) names.insert(path);
  for (const TypeManifest& type : manifest.types) {
    for (const auto& [role, path] : type.files) names.insert(path);
    for (const auto& [name, location] : type.features) names.insert(location.files.begin(), location.files.end());
  }
  return names;
}

/// Replacing a dataset deletes its folder, so that must hold nothing of the user's.
void check_replaceable(const fs::path& folder, const std::vector<fs::path>& inputs) {
  const std::set<fs::path> own = files_named_by(Manifest::read(folder));
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path name = entry.path().filename();
    if (name != kManifestName && (!own.contains(name) || entry.is_directory())) {
      fail<IoError>("will not replace {}: {} is not part of the dataset, and would be lost", folder.string(),
                    name.string());
    }
  }
  for (const fs::path& input : inputs) {
    if (fs::weakly_canonical(fs::absolute(input)).parent_path() == folder) {
      fail<IoError>("will not replace {}: it holds the input {}", folder.string(), input.string());
    }
  }
}

}  // namespace

DatasetWriter::DatasetWriter(const fs::path& folder, bool replace, const std::vector<fs::path>& inputs) try {
  if (folder.empty()) fail<ValueError>("the dataset's path is empty");
  folder_ = fs::weakly_canonical(fs::absolute(folder));
  if (!folder_.has_filename()) folder_ = folder_.parent_path();
  if (fs::exists(folder_) && !fs::is_directory(folder_))
    fail<IoError>("{} exists, and is not a folder", folder.string());
  replacing_ = fs::exists(folder_) && !fs::is_empty(folder_);
  if (replacing_ && !fs::exists(folder_ / kManifestName)) {
    fail<IoError>("{} is not empty, and is not a dataset; choose another folder", folder.string());
  }
  if (replacing_ && !replace) fail<IoError>("{} is a dataset already; replace it with --force", folder.string());
  if (replacing_) check_replaceable(folder_, inputs);
  staging_ = folder_.parent_path() / fmt::format(".featcache-partial-{:08x}", std::random_device()());
  if (!fs::create_directories(staging_)) fail<IoError>("cannot create {}: it exists", staging_.string());
} catch (const fs::filesystem_error& error) {
  fail<IoError>("cannot create {}: {}", folder.string(), error.code().message());
}

DatasetWriter::~DatasetWriter() {
  std::error_code ignored;
  fs::remove_all(staging_, ignored);
}

void DatasetWriter::require_space(int64_t bytes) const { featcache::require_space(staging_, bytes, folder_); }

void DatasetWriter::set_counts(int64_t nodes, int64_t edges) {
  manifest_.num_nodes = nodes;
  manifest_.num_edges = edges;
}

void DatasetWriter::add_graph(const Graph& graph) {
  set_counts(graph.num_nodes(), graph.num_edges());
  add_array("indptr", graph.indptr());
  add_array("indices", graph.indices());
  if (const std::optional<Array>& edge_ids = graph.edge_ids()) add_array("edge_ids", *edge_ids);
}

void DatasetWriter::add_array(const std::string& role, const ArrayView& array) { save_npy(add_file(role), array); }

fs::path DatasetWriter::add_file(const std::string& role, const char* extension) {
  return staging_ / (manifest_.files[role] = prefix_ + role + extension);
}

void DatasetWriter::refer_to_features(TableLocation location, bool is_one_npy) {
  if (is_one_npy) {
    manifest_.files["features"] = fs::canonical(location.files[0]);
    return;
  }
  // The last link is kept: a model hub's cache has links to files without names, and an index finds its shards by its
  // own folder.
  for (fs::path& file : location.files) file = fs::canonical(fs::absolute(file).parent_path()) / file.filename();
  manifest_.features = std::move(location);
}

std::optional<fs::path> DatasetWriter::find_file(const std::string& role) const {
  return manifest_.files.contains(role) ? std::optional(staging_ / manifest_.files.at(role)) : std::nullopt;
}

Manifest DatasetWriter::write_part(std::string_view label, const std::function<void()>& write) {
  constexpr size_t kMostLetters = 60;
  prefix_ = fmt::format("{}-", parts_++);
  for (const char letter : label.substr(0, kMostLetters)) {
    const auto code = static_cast<uint8_t>(letter);
    prefix_ += code < 0x80 && std::isalnum(code) != 0 ? letter : '_';
  }
  prefix_ += '.';
  Manifest whole = std::exchange(manifest_, {});
  write();
  prefix_.clear();
  return std::exchange(manifest_, std::move(whole));
}

void DatasetWriter::commit() {
  const std::string text = manifest_.text();
  const File file = File::create(staging_ / kManifestName);
  file.append(text.data(), std::ssize(text));
  file.sync();
  sync_folder(staging_);

  const auto rename_or_fail = [this](const fs::path& from, const fs::path& to) {
    if (std::rename(from.c_str(), to.c_str()) != 0)
      fail<IoError>("cannot create {}: {}", folder_.string(), errno_text(errno));
  };
  // Either way the old dataset ends up as the staging folder, which the destructor removes.
  if (!replacing_) {
    rename_or_fail(staging_, folder_);
  } else if (renameat2(AT_FDCWD, staging_.c_str(), AT_FDCWD, folder_.c_str(), RENAME_EXCHANGE) != 0) {
    const fs::path old = staging_.string() + "-old";
    rename_or_fail(folder_, old);
    rename_or_fail(staging_, folder_);
    staging_ = old;
  }
  sync_folder(folder_.parent_path());
}

}  // namespace featcache
