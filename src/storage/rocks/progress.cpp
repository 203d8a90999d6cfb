#include "storage/rocks/progress.h"

#include <algorithm>
#include <fstream>

#include "base/fail.h"
#include "base/portable.h"

namespace featcache::rocks {
namespace {

struct Record {
  Progress progress;
  uint64_t sum = 0;

  [[nodiscard]] uint64_t expected_sum() const { return checksum(0, &progress, sizeof progress); }
};
static_assert(sizeof(Record) == 48);

uint64_t this_boot() {
  static const uint64_t boot = [] {
    std::string id;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
    return checksum(0, id.data(), std::ssize(id));
  }();
  return boot;
}

}  // namespace

Progress Progress::load(const File& file) {
  if (file.size() == 0) return {};
  Record record;
  file.read(&record, sizeof record, 0);
  if (record.sum != record.expected_sum()) fail<IoError>("{} is damaged: its checksum is wrong", file.path().string());
  return record.progress;
}

void Progress::save(const File& file) const {
  Record record{*this};
  record.progress.boot = this_boot();
  record.sum = record.expected_sum();
  file.write(&record, sizeof record, 0);
}

bool Progress::is_from_this_boot() const { return boot != 0 && boot == this_boot(); }

uint64_t Progress::least_updates(const std::filesystem::path& folder) const {
  if (!is_from_this_boot()) return synced;
  // A log that is cut short may lack its last record, as after a write that did not finish.
  std::error_code missing;
  const bool torn = std::filesystem::file_size(folder / fmt::format("{:06}.log", log_number), missing) < log_bytes;
  return std::max(synced, torn && !missing ? written - 1 : written);
}

}  // namespace featcache::rocks
