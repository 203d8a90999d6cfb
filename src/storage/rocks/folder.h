#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "io/file.h"
#include "storage/rocks/description.h"

namespace featcache::rocks {

/// A folder of rows, locked for as long as this object lives: by one writer, or by any number of readers.
///
/// It holds the folder itself and not its path, which may come to name another run's folder. So it follows a folder
/// that is moved, and can create nothing once that is deleted.
class Folder {
 public:
  /// What a new folder is to hold, and how to make its empty database at a given path.
  struct Creation {
    Description description;
    std::function<void(const std::filesystem::path&)> create_database;
  };

  /// With a `creation`, a folder that is missing or empty, or whose creation was interrupted, is set up.
  Folder(const std::filesystem::path& path, bool read_only, const std::optional<Creation>& creation);
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { progress_.unlock(); }

  [[nodiscard]] const Description& description() const { return description_; }
  /// A `held_path`.
  [[nodiscard]] const std::filesystem::path& database_path() const { return database_path_; }
  /// Where the folder is now.
  [[nodiscard]] std::filesystem::path location() const;
  /// Whether the folder has been deleted or emptied. It is quick enough to ask before each write.
  [[nodiscard]] bool is_gone() const { return progress_.is_deleted() || database_.is_deleted(); }
  /// Whether its own files, besides the database's, are still in it.
  [[nodiscard]] bool has_own_files() const;
  /// See progress.h. It also bears the lock.
  [[nodiscard]] const File& progress_file() const { return progress_; }

  /// Whether the folder was set up.
  static bool exists(const std::filesystem::path& path);

 private:
  [[nodiscard]] File open_database_folder(const std::optional<Creation>& creation) const;
  void set_up(const Creation& creation) const;

  std::filesystem::path path_;
  File progress_;
  File folder_;
  File database_;
  std::filesystem::path database_path_;
  Description description_;
};

}  // namespace featcache::rocks
