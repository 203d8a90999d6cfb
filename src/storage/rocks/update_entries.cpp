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
rocksdb::Status add_entries(const Changes& changes, int64_t row_bytes, Entries& entries) {
  const auto slice_of = [](const void* data, size_t bytes) {
    return rocksdb::Slice(static_cast<const char*>(data), bytes);
  };
  constexpr uint64_t kOne = 1;
  rocksdb::Status status = entries.Merge(Key(Key::kCount, 0).slice(), slice_of(&kOne, sizeof kOne));
  const auto put = [&](const Key& key, const void* value, size_t bytes) {
    if (status.ok()) status = entries.Put(key.slice(), slice_of(value, bytes));
  };

  std::vector<int64_t> list;
  const auto end_list = [&] {
    if (!list.empty()) put(Key(Key::kNewIds, list[0]), list.data(), std::span(list).size_bytes());
    list.clear();
  };
  if (changes.new_ids) {
    changes.new_ids([&](int64_t id) {
      list.push_back(id);
      if (list.size() == kMostIdsInAList) end_list();
    });
    end_list();
  }

  changes.rows([&](uint64_t key, const std::byte* row) {
    if (row != nullptr) return put(Key(Key::kRow, key), row, row_bytes);
    if (status.ok()) status = entries.Delete(Key(Key::kRow, key).slice());
  });
  if (changes.step != 0) put(Key(Key::kStep, 0), &changes.step, sizeof changes.step);
  return status;
}

}  // namespace

bool is_too_large_for_the_log(int64_t rows, int64_t row_bytes) {
  constexpr int64_t kMostBytes = int64_t{96} << 20;
  return rows * (row_bytes + 100) > kMostBytes;
}

rocksdb::Status fill_batch(const Changes& changes, int64_t row_bytes, uint64_t number, rocksdb::WriteBatch& batch) {
  const rocksdb::Status status = GaplessReplay::add_number(batch, number);
  return status.ok() ? add_entries(changes, row_bytes, batch) : status;
}

rocksdb::Status write_table_file(const Changes& changes, int64_t row_bytes, const rocksdb::Options& options,
                                 const std::string& path) {
  rocksdb::SstFileWriter file(rocksdb::EnvOptions(options), options, nullptr, /*invalidate_page_cache=*/false);
  rocksdb::Status status = file.Open(path);
  if (status.ok()) status = add_entries(changes, row_bytes, file);
  return status.ok() ? file.Finish() : status;
}

}  // namespace featcache::rocks
