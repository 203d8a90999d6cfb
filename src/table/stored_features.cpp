#include "table/stored_features.h"

#include "base/fail.h"
#include "storage/folder_group.h"
#include "storage/folder_source.h"
#include "storage/joined_files.h"
#include "storage/key_source.h"
#include "storage/update_overlay.h"
#include "table/at_exit.h"
#include "table/host_tier.h"

namespace featcache {
namespace {

std::shared_ptr<Feature> over_folder(std::unique_ptr<FolderSource> source) {
  const bool read_only = !source->info().schema.updatable();
  std::shared_ptr<Feature> feature = HostTier::over(std::move(source));
  finish_at_exit(feature, read_only ? AtExit::kCloseReader : AtExit::kCloseWriter);
  return feature;
}

}  // namespace

TableLocation location_of(std::vector<std::filesystem::path> files, const DiskOptions& options) {
  TableLocation location;
  location.files = std::move(files);
  location.key = options.key;
  location.dtype = options.dtype;
  location.row_shape = options.row_shape;
  location.offset = options.offset;
  return location;
}

std::shared_ptr<Feature> open_disk_feature(const TableLocation& location, const DiskOptions& options,
                                           const DiskFinder& find_disk,
                                           const std::shared_ptr<rocksdb::FileSystem>& files) {
  if (const int64_t gap = options.merge_gap_bytes.value_or(0); gap < 0)
    fail<ValueError>("the merge gap is {} bytes, but must not be negative", gap);
  TableFiles table(location);
  // The folder comes first, as it reads the files at offsets that direct I/O would refuse.
  std::unique_ptr<UpdateFolder> folder;
  if (!options.updates.empty())
    folder = std::make_unique<UpdateFolder>(table, options.updates, options.read_only, files);

  const std::string read_only_reason =
      options.read_only ? kOpenedReadOnly
                        : fmt::format("its {} never written, and it was opened without a folder for updates",
                                      table.is_one_npy() ? ".npy file is" : "files are");
  std::unique_ptr<HostSource> source = open_table_source(std::move(table), read_only_reason, options, find_disk);
  if (!folder) return HostTier::over(std::move(source));
  return over_folder(
      std::make_unique<FolderSource>(overlay_updates(std::move(source), std::move(folder), options.read_only)));
}

std::shared_ptr<Feature> open_kv_feature(const std::filesystem::path& folder, const KvOptions& options,
                                         const std::shared_ptr<rocksdb::FileSystem>& files) {
  return over_folder(std::make_unique<FolderSource>(open_key_source(folder, options, files)));
}

std::shared_ptr<Feature> open_follower(FolderSource& leader, const std::string& name, const RowFormat& format) {
  auto lock = leader.group().lock();
  leader.group().settle();
  const KvOptions options{format.row_shape, format.dtype, MissingKeys::kZeros};
  auto source = std::make_unique<FolderSource>(
      open_key_source(leader.database().find_folder() / name, options, leader.database().files()),
      std::max<int64_t>(leader.info().schema.num_rows, 0));
  source->follow(leader, name);
  lock.unlock();  // A process that exits takes the lock of its open tables first.
  return over_folder(std::move(source));
}

std::shared_ptr<Feature> DiskFeature::open(const std::filesystem::path& file, const DiskOptions& options) {
  return open(std::vector{file}, options);
}

std::shared_ptr<Feature> DiskFeature::open(const std::vector<std::filesystem::path>& files,
                                           const DiskOptions& options) {
  return open_disk_feature(location_of(files, options), options, Disk::of, nullptr);
}

std::shared_ptr<Feature> KvFeature::open(const std::filesystem::path& folder, const KvOptions& options) {
  return open_kv_feature(folder, options, nullptr);
}

}  // namespace featcache
