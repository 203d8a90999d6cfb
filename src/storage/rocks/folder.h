#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "io/file.h"
#include "storage/rocks/description.h"

namespace featcache::rocks {

/// A folder of rows, locked for as long as this object lives: by one writer, or by any number of readers.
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
  [[nodiscard]] std::filesystem::path database_path() const;
  /// See progress.h. It also bears the lock.
  [[nodiscard]] const File& progress_file() const { return progress_; }

  /// Whether the folder was set up.
  static bool exists(const std::filesystem::path& path);

 private:
  void set_up(const Creation& creation) const;

  std::filesystem::path path_;
  File progress_;
  Description description_;
};

}  // namespace featcache::rocks
