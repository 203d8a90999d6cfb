#include "storage/rocks/folder.h"

#include <fcntl.h>

#include <cstdio>

#include "base/fail.h"
#include "storage/rocks/progress.h"

namespace featcache::rocks {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDescriptionName = "store.json";
constexpr const char* kProgressName = "store.progress";
constexpr const char* kDatabaseName = "rocksdb";
constexpr const char* kReplacementName = "rocksdb.other";
constexpr const char* kReplacementMarkName = "replacing";

void publish_description(const fs::path& folder, const Description& description) {
  File file = File::create_unpublished(folder / kDescriptionName);
  const std::string text = description.text();
  file.append(text.data(), std::ssize(text));
  file.publish();
}

/// A creation starts with the progress file, and ends with the description.
void require_unused(const fs::path& folder) {
  if (fs::exists(folder / kProgressName)) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (const fs::path name = entry.path().filename(); name != "lost+found" && name != kProgressName) {
      fail<IoError>("{} is not empty, and has no {}; choose another folder", folder.string(), kDescriptionName);
    }
  }
}

File open_progress(const fs::path& folder, bool read_only, bool may_create) {
  require_no_nul(folder);
  if (fs::exists(folder) && !fs::is_directory(folder)) fail<IoError>("{} is not a folder", folder.string());
  const bool creating = !Folder::exists(folder);
  if (creating && !may_create) {
    fail<IoError>("cannot open {}: {}", folder.string(),
                  fs::exists(folder) ? fmt::format("it has no {}", kDescriptionName) : errno_text(ENOENT));
  }
  if (creating) {
    fs::create_directories(folder);
    require_unused(folder);
  }
  File file = read_only ? File::open(folder / kProgressName) : File::edit(folder / kProgressName, creating);
  if (!file.try_lock(!read_only)) {
    fail<IoError>(
        "cannot open {} for {}: it is open {}, in this process or another; a folder has one writer or any "
        "number of read-only users, so close it there first",
        folder.string(), read_only ? "reading" : "writing", read_only ? "for writing" : "already");
  }
  return file;
}

}  // namespace

Folder::Folder(const fs::path& path, bool read_only, const std::optional<Creation>& creation) try
    : path_(fs::absolute(path)),
      progress_(open_progress(path_, read_only, creation.has_value())),
      folder_(File::open_folder(path_)),
      database_(std::make_unique<File>(open_database_folder(creation))),
      database_path_(held_path(*database_)) {
  if (creation && !exists(path_)) set_up(*creation);
  description_ = Description::read(path_ / kDescriptionName);
} catch (const fs::filesystem_error& error) {
  fail<IoError>("cannot open {}: {}", path.string(), error.code().message());
}

bool Folder::exists(const fs::path& path) {
  std::error_code unreadable;
  return fs::exists(path / kDescriptionName, unreadable);
}

fs::path Folder::location() const {
  std::error_code gone;
  const fs::path found = fs::canonical(held(), gone);
  return gone ? path_ : found;
}

bool Folder::has_own_files() const {
  const fs::path folder = held();
  std::error_code missing;
  return exists(folder) && fs::equivalent(folder / kProgressName, held_path(progress_), missing) &&
         fs::equivalent(folder / kDatabaseName, database_path_, missing);
}

File Folder::open_database_folder(const std::optional<Creation>& creation) const {
  if (creation && !exists(path_)) {
    if (Progress::load(progress_).written > 0)
      fail<IoError>("{} is damaged: it holds updates, but has no {}", path_.string(), kDescriptionName);
    fs::create_directory(path_ / kDatabaseName);
  }
  return File::open_folder(path_ / kDatabaseName);
}

void Folder::set_up(const Creation& creation) const {
  // Nothing is deleted: an interrupted creation is finished, and any rows that are there already stay.
  creation.create_database(database_path());
  Progress().save(progress_);
  progress_.sync();
  sync_folder(path_);
  publish_description(path_, creation.description);
  sync_folder(path_ / "..");
}

void Folder::set_up_copy(const fs::path& path, const Description& description, uint64_t updates,
                         const MakeDatabase& make) {
  make(path / kDatabaseName);
  const File progress = File::edit(path / kProgressName, /*create=*/true);
  Progress{.written = updates, .synced = updates}.save(progress);
  progress.sync();
  publish_description(path, description);
}

void Folder::link_database_into(const fs::path& copy) const {
  for (const fs::directory_entry& entry : fs::directory_iterator(database_path_)) {
    const fs::path target = copy / entry.path().filename();
    if (entry.path().extension() == ".sst") {
      std::error_code cannot_link;
      fs::create_hard_link(entry.path(), target, cannot_link);
      if (!cannot_link) continue;
    }
    fs::copy_file(entry.path(), target);
    fs::permissions(target, fs::perms::owner_write, fs::perm_options::add);
    File::edit(target, /*create=*/false).sync();
  }
}

fs::path Folder::staged_path(const Staged& staged) const {
  return database_path_ / fmt::format("staged-{}-{}", staged.leader_updates, staged.own_update);
}

std::vector<Folder::Staged> Folder::staged_in(const fs::path& database) {
  std::vector<Staged> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(database)) {
    Staged staged{};
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): only `staged_path` makes such names.
    if (std::sscanf(entry.path().filename().c_str(), "staged-%lu-%lu", &staged.leader_updates, &staged.own_update) == 2)
      found.push_back(staged);
  }
  return found;
}

void Folder::stage_replacement(const MakeDatabase& make) const {
  end_replacement();
  const fs::path staged = held() / kReplacementName;
  fs::create_directory(staged);
  make(staged);
  File::create(staged / kReplacementMarkName).sync();
  sync_folder(staged);
  sync_folder(held());
}

bool Folder::has_staged_replacement() const { return fs::exists(held() / kReplacementName / kReplacementMarkName); }

void Folder::swap_in_replacement() const {
  if (renameat2(folder_.descriptor(), kReplacementName, folder_.descriptor(), kDatabaseName, RENAME_EXCHANGE) == 0)
    return;
  fail<IoError>("cannot restore {}, as its file system did not swap two folders: {}; ext4, XFS and Btrfs can",
                location().string(), errno_text(errno));
}

bool Folder::was_replaced() const { return fs::exists(held() / kDatabaseName / kReplacementMarkName); }

void Folder::hold_database_anew() {
  sync_folder(held());
  database_ = std::make_unique<File>(File::open_folder(location() / kDatabaseName));
  database_path_ = held_path(*database_);
}

void Folder::end_replacement() const {
  const fs::path folder = held();
  if (fs::remove(folder / kDatabaseName / kReplacementMarkName)) sync_folder(folder / kDatabaseName);
  if (fs::remove_all(folder / kReplacementName) > 0) sync_folder(folder);
}

bool Folder::has_unfinished_changes(const fs::path& path) {
  return exists(path) && (!staged_in(path / kDatabaseName).empty() || fs::exists(path / kReplacementName) ||
                          fs::exists(path / kDatabaseName / kReplacementMarkName));
}

}  // namespace featcache::rocks
