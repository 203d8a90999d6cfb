#include "storage/rocks/update_entries.h"

#include <rocksdb/sst_file_writer.h>

#include <vector>

#include "storage/rocks/gapless_replay.h"
#include "storage/rocks/settings.h"

namespace featcache::rocks {
namespace {

constexpr size_t kMostIdsInAList = size_t{1} << 16;

/// The keys ascend, as a table file needs them to. `entries` is a WriteBatch or an SstFileWriter.
template <class Entries>
rocksdb::Status add_entries(const Update& update, const IsNewId& is_new, Entries& entries) {
  const auto slice_of = [](const void* data, size_t bytes) {
    return rocksdb::Slice(static_cast<const char*>(data), bytes);
  };
  constexpr uint64_t kOne = 1;
  rocksdb::Status status = entries.Merge(Key(Key::kCount, 0).slice(), slice_of(&kOne, sizeof kOne));

  const std::span<const int64_t> ids = update.ids.values<int64_t>();
  std::vector<int64_t> list;
  for (auto next = ids.begin(); is_new && next != ids.end() && status.ok(); list.clear()) {
    for (; next != ids.end() && list.size() < kMostIdsInAList; ++next) {
      if (is_new(*next)) list.push_back(*next);
    }
    if (!list.empty())
      status = entries.Put(Key(Key::kNewIds, list[0]).slice(), slice_of(list.data(), std::span(list).size_bytes()));
  }

  const auto* positions = elements<int64_t>(update.positions);
  const RowMap rows = rows_of(update.values);
  const int64_t row_bytes = update.row_bytes();
  for (size_t i = 0; i < ids.size() && status.ok(); ++i)
    status = entries.Put(Key(Key::kRow, ids[i]).slice(), slice_of(rows[positions[i]], row_bytes));
  return status;
}

}  // namespace

bool is_too_large_for_the_log(const Update& update, int64_t row_bytes) {
  constexpr int64_t kMostBytes = int64_t{96} << 20;
  return update.size() * (row_bytes + 100) > kMostBytes;
}

rocksdb::Status fill_batch(const Update& update, const IsNewId& is_new, uint64_t number, rocksdb::WriteBatch& batch) {
  const rocksdb::Status status = GaplessReplay::add_number(batch, number);
  return status.ok() ? add_entries(update, is_new, batch) : status;
}

rocksdb::Status write_table_file(const Update& update, const IsNewId& is_new, const rocksdb::Options& options,
                                 const std::string& path) {
  rocksdb::SstFileWriter file(rocksdb::EnvOptions(options), options, nullptr, /*invalidate_page_cache=*/false);
  rocksdb::Status status = file.Open(path);
  if (status.ok()) status = add_entries(update, is_new, file);
  return status.ok() ? file.Finish() : status;
}

}  // namespace featcache::rocks
