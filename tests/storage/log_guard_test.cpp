#include "storage/rocks/log_guard.h"

#include <rocksdb/env.h>
#include <rocksdb/file_system.h>

#include "support/tables.h"

namespace featcache::test {
namespace {

/// Its checksum and contents look like a recyclable type.
std::string log_record(size_t length, char type) {
  return std::string(4, 5) + static_cast<char>(length & 0xff) + static_cast<char>(length >> 8) + type +
         std::string(length, 5);
}

std::string read_guarded(const std::filesystem::path& path, size_t at_once) {
  std::unique_ptr<rocksdb::FSSequentialFile> file;
  EXPECT_TRUE(rocks::guard_logs(rocksdb::FileSystem::Default())->NewSequentialFile(path, {}, &file, nullptr).ok());
  std::string all;
  std::string scratch(at_once, 0);
  for (rocksdb::Slice part; file->Read(at_once, {}, &part, scratch.data(), nullptr).ok() && !part.empty();)
    all += part.ToString();
  return all;
}

TEST(LogGuard, ChangesOnlyRecyclableTypesInLogsAndManifests) {
  // The first block ends in three bytes of padding.
  const auto log = [](char damaged) {
    return log_record(5, 1) + log_record(32768 - 12 - 7 - 3, damaged) + std::string(3, 0) + log_record(0, 2) +
           log_record(1285, damaged) + log_record(9, 4);
  };
  const TempFolder folder;
  for (const char* name : {"000005.log", "MANIFEST-000004", "CURRENT"}) {
    for (const size_t at_once : {1, 1000, 32768}) {
      write_file(folder / name, log(5));
      EXPECT_TRUE(read_guarded(folder / name, at_once) == log(name[0] == 'C' ? 5 : 64)) << name << " " << at_once;
    }
  }
}

}  // namespace
}  // namespace featcache::test
