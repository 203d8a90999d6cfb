#include "storage/rocks/folder.h"

#include "base/fail.h"
#include "storage/rocks/progress.h"

namespace featcache::rocks {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDescriptionName = "store.json";
constexpr const char* kProgressName = "store.progress";
constexpr const char* kDatabaseName = "rocksdb";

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
      database_(open_database_folder(creation)),
      database_path_(held_path(database_)) {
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
  const fs::path found = fs::canonical(held_path(folder_), gone);
  return gone ? path_ : found;
}

bool Folder::has_own_files() const {
  const fs::path folder = held_path(folder_);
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
  File description = File::create_unpublished(path_ / kDescriptionName);
  const std::string text = creation.description.text();
  description.append(text.data(), std::ssize(text));
  description.publish();
  sync_folder(path_ / "..");
}

}  // namespace featcache::rocks
