#include "storage/update_folder.h"

#include <algorithm>

#include "base/fail.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

/// Adds to `sum` the header of a .npy, and evenly spaced samples of the rows from the first byte to the last.
uint64_t add_samples(uint64_t sum, const TablePart& part, int64_t samples) {
  constexpr int64_t kSampleBytes = 4096;
  const auto add = [&](int64_t bytes, int64_t offset) {
    sum = checksum(sum, part.file.read_text(bytes, offset).data(), bytes);
  };
  if (part.npy) add(part.data_offset, 0);
  const int64_t data_bytes = part.data_bytes();
  if (data_bytes <= samples * kSampleBytes) {
    add(data_bytes, part.data_offset);
    return sum;
  }
  const int64_t step = (data_bytes - kSampleBytes) / (samples - 1);
  for (int64_t i = 0; i < samples - 1; ++i) add(kSampleBytes, part.data_offset + i * step);
  add(kSampleBytes, part.data_offset + data_bytes - kSampleBytes);
  return sum;
}

/// Part of the stored format. Of a file that may hold more than the table, only the rows count.
rocks::FileIdentity identity_of(const TableFiles& table) {
  const int64_t samples = std::max<int64_t>(64 / std::ssize(table.parts()), 4);
  rocks::FileIdentity identity{table.num_rows()};
  for (const TablePart& part : table.parts()) {
    identity.bytes += part.npy ? part.file.size() : part.data_bytes();
    identity.checksum = add_samples(identity.checksum, part, samples);
  }
  return identity;
}

std::string table_text(const rocks::Description& table, const rocks::FileIdentity& file) {
  return fmt::format("{} {} in {} bytes", shape_text(with_rows(file.num_rows, table.row_shape)), table.dtype.name(),
                     file.bytes);
}

rocks::DatabaseOptions options_for(const TableFiles& table, const std::filesystem::path& folder, bool read_only,
                                   std::shared_ptr<rocksdb::FileSystem> files) {
  const rocks::FileIdentity identity = identity_of(table);
  const RowFormat stored = table.format().as_stored();
  const rocks::Description wanted{stored.row_shape, stored.dtype, identity};
  const auto check = [=, name = table.name()](const rocks::Description& found) {
    if (!found.file) fail<ValueError>("{} holds a KvFeature, and not the updates of {}", folder.string(), name);
    const std::string found_text = table_text(found, *found.file);
    if (const std::string text = table_text(wanted, identity); found_text != text) {
      fail<ValueError>("{} holds the updates of another file: that is {}, but {} is {}", folder.string(), found_text,
                       name, text);
    }
    if (found.file->checksum != identity.checksum) {
      fail<ValueError>("{} holds the updates of another file: {} has the same shape, but other contents",
                       folder.string(), name);
    }
  };
  return {folder, read_only, wanted, check, std::move(files)};
}

}  // namespace

UpdateFolder::UpdateFolder(const TableFiles& table, const std::filesystem::path& folder, bool read_only,
                           std::shared_ptr<rocksdb::FileSystem> files)
    : database_(options_for(table, folder, read_only, std::move(files))),
      held_(table.num_rows()),
      held_before_(table.num_rows()),
      reader_(database_) {
  find_held_rows(held_);
}

void UpdateFolder::find_held_rows(RowBits& held) const {
  database_.scan_new_ids([&](std::span<const int64_t> ids) {
    for (const int64_t id : ids) {
      if (!in_range(id, held_.bound()))
        fail<IoError>("{} is damaged: it lists the row {} of {}", database_.name(), id, held_.bound());
      held.insert(id);
    }
  });
}

void UpdateFolder::note_replaced() {
  held_.for_each([this](int64_t id) { held_before_.insert(id); });
  RowBits now(held_.bound());
  find_held_rows(now);
  held_.assign(now);
}

void UpdateFolder::read(std::span<const int64_t> ids, const RowMap& out, Completion done) {
  const auto on_missing = [this](uint64_t id, std::byte* /*place*/) {
    fail<IoError>("{} is damaged, or was restored during this read: the updated row {} is missing", database_.name(),
                  id);
  };
  reader_.read(ids, out, on_missing, std::move(done));
}

void UpdateFolder::write(const Update& update) {
  const std::span<const int64_t> ids = update.ids.values<int64_t>();
  rocks::Changes changes = rocks::changes_of(update);
  changes.new_ids = [&](const rocks::VisitId& visit) {
    for (const int64_t id : ids) {
      if (!holds(id)) visit(id);
    }
  };
  database_.write(changes, update.size());
  for (const int64_t id : ids) held_.insert(id);
}

}  // namespace featcache
