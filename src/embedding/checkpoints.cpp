// A checkpoint is a copy of a table's folder, with a file that says whose it is and when it was made.
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "base/fail.h"
#include "featcache/embedding.h"
#include "formats/json_file.h"
#include "storage/folder_group.h"
#include "storage/folder_source.h"
#include "table/tier.h"

namespace featcache {
namespace {

namespace fs = std::filesystem;

constexpr const char* kManifestName = "checkpoint.json";
constexpr const char* kFormat = "featcache-checkpoint";
constexpr int64_t kVersion = 1;
/// Ends the name of a checkpoint that is being saved or deleted. Whoever does that holds the folder's lock, which
/// those who restore it share.
constexpr std::string_view kUnfinished = ".featcache-unfinished";

struct Manifest {
  /// A checksum of the path of the table's folder.
  std::string table;
  int64_t nanoseconds = 0;
  /// The folders of optimiser state in it. A restore would take a missing one for a state of zeros.
  std::vector<std::string> states;

  static Manifest read(const fs::path& checkpoint) {
    const fs::path path = checkpoint / kManifestName;
    Manifest manifest;
    read_json_file(File::open(path), [&](const Json& json) {
      if (json.at("format") != kFormat) fail<ValueError>(R"("format" must be "{}")", kFormat);
      require_version(json, kVersion, path);
      manifest = {json.at("table").get<std::string>(), count_in(json, "nanoseconds"),
                  json.at("states").get<std::vector<std::string>>()};
    });
    return manifest;
  }

  void write(const fs::path& checkpoint) const {
    const Json json{
        {"format", kFormat}, {"version", kVersion}, {"table", table}, {"nanoseconds", nanoseconds}, {"states", states}};
    const std::string text = json.dump(2) + "\n";
    File file = File::create_unpublished(checkpoint / kManifestName);
    file.append(text.data(), std::ssize(text));
    file.publish();
  }
};

FolderSource& writable_folder(Table& table, std::string_view doing) {
  table.require_own_process();
  table.updates().require_open();
  if (!table.schema().updatable())
    fail<ValueError>("cannot {} a checkpoint: {}", doing, table.schema().read_only_reason);
  if (table.folder_source() == nullptr)
    fail<ValueError>("cannot {} a checkpoint of a table in memory, which has no folder; copy its array", doing);
  table.folder_source()->require_leader(fmt::format("{} a checkpoint", doing));
  return *table.folder_source();
}

std::vector<std::string> states_in(const fs::path& checkpoint) {
  std::vector<std::string> found;
  std::ranges::copy_if(rocks::kFollowerNames, std::back_inserter(found),
                       [&](const char* name) { return fs::exists(checkpoint / name); });
  return found;
}

/// Absolute, and without a slash at its end.
fs::path folder_path(const fs::path& given) {
  if (given.empty()) fail<ValueError>("the path of the checkpoint's folder is empty");
  require_no_nul(given);
  const fs::path path = fs::absolute(given);
  return path.has_filename() ? path : path.parent_path();
}

fs::path unfinished(const fs::path& checkpoint) { return fs::path(checkpoint) += kUnfinished; }

/// Deletes it, unless somebody is at work on it.
void delete_if_abandoned(const fs::path& unfinished) {
  if (!fs::is_directory(fs::symlink_status(unfinished))) return;
  if (const File folder = File::open_folder(unfinished); folder.try_lock(/*exclusive=*/true))
    fs::remove_all(unfinished);
}

}  // namespace

void save_checkpoint(Feature& table, const fs::path& checkpoint) try {
  Table& shared = Tier::of(table).table();
  FolderSource& source = writable_folder(shared, "save");
  const fs::path path = folder_path(checkpoint);
  if (fs::exists(fs::symlink_status(path)))
    fail<IoError>("{} exists; a checkpoint needs a new path", checkpoint.string());
  table.flush();

  const fs::path copy = unfinished(path);
  delete_if_abandoned(copy);
  fs::create_directories(path.parent_path());
  if (!fs::create_directory(copy)) fail<IoError>("{} is being saved by someone else", checkpoint.string());
  const File held = File::open_folder(copy);
  if (!held.try_lock(/*exclusive=*/true)) fail<IoError>("{} is being pruned by someone else", checkpoint.string());
  const std::exception_ptr error = error_of([&] {
    std::string folder;
    shared.updates().run_between_updates([&] {
      source.group().save(copy);
      folder = source.database().find_folder().string();
    });
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    Manifest{fmt::format("{:016x}", checksum(0, folder.data(), std::ssize(folder))), now / std::chrono::nanoseconds(1),
             states_in(copy)}
        .write(copy);
    fs::rename(copy, path);
    sync_folder(path.parent_path());
  });
  if (!error) return;
  error_of([&] { fs::remove_all(copy); });
  std::rethrow_exception(error);
} catch (const fs::filesystem_error& error) {
  fail<IoError>("cannot save the checkpoint {}: {}", checkpoint.string(), error.code().message());
}

void restore_checkpoint(Feature& table, const fs::path& checkpoint) try {
  Table& shared = Tier::of(table).table();
  FolderSource& source = writable_folder(shared, "restore");
  const fs::path path = folder_path(checkpoint);
  if (!fs::exists(path)) fail<IoError>("there is no checkpoint at {}; it may have been pruned", checkpoint.string());
  const File held = File::open_folder(path);
  if (!held.try_lock(/*exclusive=*/false)) fail<IoError>("{} is being pruned", checkpoint.string());
  if (!fs::exists(path / kManifestName))
    fail<IoError>("{} is no checkpoint, as it has no {}", checkpoint.string(), kManifestName);
  if (const std::vector<std::string> listed = Manifest::read(path).states; listed != states_in(path)) {
    fail<IoError>("{} is damaged: its optimiser state is not the [{}] that it was saved with", checkpoint.string(),
                  fmt::join(listed, ", "));
  }
  shared.change_behind_caches([&] { source.group().restore(path); });
} catch (const fs::filesystem_error& error) {
  fail<IoError>("cannot restore the checkpoint {}: {}", checkpoint.string(), error.code().message());
}

void prune_checkpoints(const fs::path& folder, int64_t keep) try {
  if (keep < 0) fail<ValueError>("cannot keep {} checkpoints", keep);
  const std::vector<fs::path> entries(fs::directory_iterator(folder_path(folder)), fs::directory_iterator());
  std::map<std::string, std::multimap<int64_t, fs::path, std::greater<>>> newest_first;
  for (const fs::path& entry : entries) {
    if (entry.string().ends_with(kUnfinished)) {
      delete_if_abandoned(entry);
    } else if (fs::is_directory(fs::symlink_status(entry)) && fs::exists(entry / kManifestName)) {
      const Manifest manifest = Manifest::read(entry);
      newest_first[manifest.table].emplace(manifest.nanoseconds, entry);
    }
  }
  for (const auto& [table, checkpoints] : newest_first) {
    for (int64_t seen = 0; const auto& [time, path] : checkpoints) {
      if (seen++ < keep) continue;
      const File held = File::open_folder(path);
      if (!held.try_lock(/*exclusive=*/true)) continue;  // It is being restored.
      // Renamed first, so that a crash leaves no half of a checkpoint under its name.
      fs::rename(path, unfinished(path));
      sync_folder(path.parent_path());
      fs::remove_all(unfinished(path));
    }
  }
} catch (const fs::filesystem_error& error) {
  fail<IoError>("cannot prune the checkpoints in {}: {}", folder.string(), error.code().message());
}

}  // namespace featcache
