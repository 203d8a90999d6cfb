#include "storage/update_folder.h"

#include <algorithm>

#include "base/fail.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

/// Of the header, and of evenly spaced samples of the rows from the first byte to the last. Part of the stored format.
uint64_t sampled_checksum(const File& file, const NpyHeader& header) {
  constexpr int64_t kSamples = 64;
  constexpr int64_t kSampleBytes = 4096;
  const auto add = [&file](uint64_t sum, int64_t bytes, int64_t offset) {
    return checksum(sum, file.read_text(bytes, offset).data(), bytes);
  };
  const int64_t data_bytes = header.data_end - header.data_offset;
  if (data_bytes <= kSamples * kSampleBytes) return add(0, header.data_end, 0);
  uint64_t sum = add(0, header.data_offset, 0);
  const int64_t step = (data_bytes - kSampleBytes) / (kSamples - 1);
  for (int64_t i = 0; i < kSamples - 1; ++i) sum = add(sum, kSampleBytes, header.data_offset + i * step);
  return add(sum, kSampleBytes, header.data_end - kSampleBytes);
}

std::string table_text(const rocks::Description& table, const rocks::FileIdentity& file) {
  return fmt::format("{} {} in {} bytes", shape_text(with_rows(file.num_rows, table.row_shape)), table.dtype.name(),
                     file.bytes);
}

rocks::DatabaseOptions options_for(const File& file, const NpyHeader& header, const std::filesystem::path& folder,
                                   bool read_only, std::shared_ptr<rocksdb::FileSystem> files) {
  const rocks::FileIdentity identity{header.shape[0], file.size(), sampled_checksum(file, header)};
  const rocks::Description wanted{row_shape_of(header.shape), header.dtype, identity};
  const auto check = [=, name = file.path().string()](const rocks::Description& found) {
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

UpdateFolder::UpdateFolder(const File& file, const NpyHeader& header, const std::filesystem::path& folder,
                           bool read_only, std::shared_ptr<rocksdb::FileSystem> files)
    : database_(options_for(file, header, folder, read_only, std::move(files))),
      bits_(ceil_div(header.shape[0], 64)),
      reader_(database_, [this](uint64_t id) {
        fail<IoError>("{} is damaged: the updated row {} is missing", database_.name(), id);
      }) {
  database_.scan_new_ids([&](std::span<const int64_t> ids) {
    for (const int64_t id : ids) {
      if (!in_range(id, header.shape[0]))
        fail<IoError>("{} is damaged: it lists the row {} of {}", database_.name(), id, header.shape[0]);
    }
    mark(ids);
  });
}

void UpdateFolder::mark(std::span<const int64_t> ids) {
  int64_t added = 0;
  for (const int64_t id : ids) {
    added += holds(id) ? 0 : 1;
    std::atomic<uint64_t>& word = bits_[id / 64];  // Only this thread writes.
    word.store(word.load(std::memory_order_relaxed) | uint64_t{1} << (id % 64), std::memory_order_release);
  }
  num_rows_ += added;
}

void UpdateFolder::write(const Update& update) {
  database_.write(update, [this](int64_t id) { return !holds(id); });
  mark(update.ids.values<int64_t>());
}

}  // namespace featcache
