#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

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
  [[nodiscard]] bool is_gone() const { return progress_.is_deleted() || database_->is_deleted(); }
  /// Whether its own files, besides the database's, are still in it.
  [[nodiscard]] bool has_own_files() const;
  /// See progress.h. It also bears the lock.
  [[nodiscard]] const File& progress_file() const { return progress_; }

  /// Whether the folder was set up.
  static bool exists(const std::filesystem::path& path);
  /// Gives a path to something that is to make a database there.
  using MakeDatabase = std::function<void(const std::filesystem::path&)>;
  /// Sets up an empty folder that nobody else can find yet, around a database that has that many updates.
  static void set_up_copy(const std::filesystem::path& path, const Description& description, uint64_t updates,
                          const MakeDatabase& make);
  /// Copies the database, which nobody may be writing, into an empty folder. Its table files never change, so they are
  /// linked where the file system can.
  void link_database_into(const std::filesystem::path& copy) const;

  /// What the name of a staged write's file says: the updates that its leader and this database have once it counts.
  struct Staged {
    uint64_t leader_updates;
    uint64_t own_update;
  };
  [[nodiscard]] std::filesystem::path staged_path(const Staged& staged) const;
  static std::vector<Staged> staged_in(const std::filesystem::path& database);

  // A replacement is a database beside the folder's own, with a mark in it. The two are swapped in one step, so where
  // the mark lies tells after a crash whether that has happened.

  void stage_replacement(const MakeDatabase& make) const;
  [[nodiscard]] bool has_staged_replacement() const;
  void swap_in_replacement() const;
  [[nodiscard]] bool was_replaced() const;
  /// After the swap, and once the earlier database is closed.
  void hold_database_anew();
  /// Deletes the mark, and the database that is not in use.
  void end_replacement() const;
  /// Whether the folder at this path has a staged write, or any trace of a replacement.
  static bool has_unfinished_changes(const std::filesystem::path& path);

 private:
  [[nodiscard]] std::filesystem::path held() const { return held_path(folder_); }
  [[nodiscard]] File open_database_folder(const std::optional<Creation>& creation) const;
  void set_up(const Creation& creation) const;

  std::filesystem::path path_;
  File progress_;
  File folder_;
  /// It is another once the database is replaced.
  std::unique_ptr<File> database_;
  std::filesystem::path database_path_;
  Description description_;
};

}  // namespace featcache::rocks
