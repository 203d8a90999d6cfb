// Listing, erasing and exporting the keys of a KvFeature.
#include <algorithm>

#include "base/fail.h"
#include "storage/folder_group.h"
#include "storage/folder_source.h"
#include "storage/new_table_file.h"
#include "table/tier.h"

namespace featcache {
namespace {

Table& key_table(Feature& feature) {
  Table& table = Tier::of(feature).table();
  table.require_own_process();
  if (feature.num_rows() != Feature::kNoRowCount)
    fail<ValueError>("only a KvFeature has keys; this table has the rows 0 to {}", feature.num_rows() - 1);
  return table;
}

/// Runs `work` while the database holds every update so far, and gets no other.
void with_flushed_database(Feature& feature, const std::function<void(const rocks::Database&)>& work) {
  Table& table = key_table(feature);
  table.updates().run_between_updates([&] {
    table.updates().require_open();
    table.folder_source()->group().commit();
    work(table.folder_source()->database());
  });
}

int64_t count_keys(const rocks::Database& database) {
  int64_t count = 0;
  database.scan([&](uint64_t /*key*/, const std::byte* /*row*/) { ++count; });
  return count;
}

/// Writes a new file's rows in order, a few megabytes at a time.
class RowAppender {
 public:
  RowAppender(const std::filesystem::path& path, int64_t rows, const RowFormat& format)
      : file_(path, rows, format), row_bytes_(format.row_bytes()) {}

  void append(const void* row) {
    constexpr size_t kPieceBytes = size_t{4} << 20;
    const auto* bytes = static_cast<const std::byte*>(row);
    piece_.insert(piece_.end(), bytes, bytes + row_bytes_);
    ++appended_;
    if (piece_.size() >= kPieceBytes) write_piece();
  }

  void publish() {
    write_piece();
    file_.publish();
  }

 private:
  void write_piece() {
    file_.write(written_, appended_ - written_, piece_.data());
    written_ = appended_;
    piece_.clear();
  }

  NewTableFile file_;
  int64_t row_bytes_;
  std::vector<std::byte> piece_;
  int64_t appended_ = 0;
  int64_t written_ = 0;
};

}  // namespace

int64_t KvFeature::num_keys(Feature& table) {
  int64_t count = 0;
  with_flushed_database(table, [&](const rocks::Database& database) { count = count_keys(database); });
  return count;
}

Array KvFeature::list_keys(Feature& table, uint64_t first, int64_t limit) {
  if (limit < 0) fail<ValueError>("the limit is {} keys, but must not be negative", limit);
  std::vector<int64_t> found;
  with_flushed_database(table, [&](const rocks::Database& database) {
    database.scan([&](uint64_t key, const std::byte* /*row*/) { found.push_back(static_cast<int64_t>(key)); }, first,
                  limit);
  });
  return found;
}

void KvFeature::erase(Feature& table, const ArrayView& keys, Stream stream) {
  Table& shared = key_table(table);
  if (!shared.schema().updatable()) fail<ValueError>("cannot erase keys: {}", shared.schema().read_only_reason);
  shared.folder_source()->require_leader("erase keys");
  check_id_array(keys, shared.id_range());
  const Array copy = checked_ids(keys, shared.id_range(), kInt64, Placement::cpu(), stream);
  const std::span sorted(elements<uint64_t>(copy), copy.size());
  std::ranges::sort(sorted);
  const size_t distinct = std::ranges::unique(sorted).begin() - sorted.begin();
  if (distinct == 0) return;
  shared.change_behind_caches([&] { shared.folder_source()->group().erase(copy.values<int64_t>().first(distinct)); });
}

void KvFeature::export_rows(Feature& table, const std::filesystem::path& keys_file,
                            const std::filesystem::path& rows_file) {
  std::error_code unknown;
  if (std::filesystem::weakly_canonical(keys_file, unknown) == std::filesystem::weakly_canonical(rows_file, unknown))
    fail<ValueError>("the keys and the rows need a file each, but both were to go to {:?}", keys_file.string());
  with_flushed_database(table, [&](const rocks::Database& database) {
    const int64_t count = count_keys(database);
    RowAppender keys(keys_file, count, {{}, kInt64});
    RowAppender rows(rows_file, count, {table.row_shape(), table.dtype()});
    database.scan([&](uint64_t key, const std::byte* row) {
      keys.append(&key);
      rows.append(row);
    });
    rows.publish();
    keys.publish();
  });
}

}  // namespace featcache
