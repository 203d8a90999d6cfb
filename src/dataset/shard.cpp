#include "dataset/shard.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "formats/stored_array.h"
#include "runtime/arrays.h"
#include "runtime/rows.h"

namespace featcache {
namespace {

/// More take several passes over the file, as a process may open only so many.
constexpr size_t kMaxOpenShards = 256;

std::vector<int64_t> chosen_ranks(const ShardOptions& options) {
  constexpr int64_t kMaxWorldSize = int64_t{1} << 20;
  if (options.world_size < 1 || options.world_size > kMaxWorldSize)
    fail<ValueError>("the world size is {}, but must be from 1 to {}", options.world_size, kMaxWorldSize);
  std::vector<int64_t> ranks = options.ranks;
  for (const int64_t rank : ranks) {
    if (!in_range(rank, options.world_size))
      fail<ValueError>("there is no rank {} in a world of {}", rank, options.world_size);
  }
  if (ranks.empty()) {
    ranks.resize(options.world_size);
    std::iota(ranks.begin(), ranks.end(), 0);
  }
  std::ranges::sort(ranks);
  ranks.erase(std::ranges::unique(ranks).begin(), ranks.end());
  return ranks;
}

/// How many of the first `rows` rows are the rank's.
int64_t rows_of_rank(int64_t rows, int64_t rank, int64_t world_size) {
  return rows / world_size + (rank < rows % world_size ? 1 : 0);
}

/// A table's rows as they are stored, which one .npy file may have in any order of axes and of bytes.
class StoredRows {
 public:
  explicit StoredRows(const TableLocation& location) : array_(open(location)) {
    require_rows(array_.shape(), array_.name());
    format_ = array_.table() != nullptr ? array_.table()->format() : array_.header().row_format();
  }

  [[nodiscard]] const StoredArray& array() const { return array_; }
  [[nodiscard]] const RowFormat& format() const { return format_; }
  [[nodiscard]] int64_t num_rows() const { return array_.shape()[0]; }

  [[nodiscard]] Array read(int64_t begin, int64_t end) const {
    if (array_.table() == nullptr) return array_.read(begin, end);
    Array rows = format_.stored_rows(end - begin);
    array_.table()->read(begin, end - begin, elements<void>(rows));
    return rows;
  }

 private:
  static StoredArray open(const TableLocation& location) {
    if (File file = File::open(location.files.at(0)); location.is_one_path() && starts_as_npy(file))
      return StoredArray::from_npy(std::move(file));
    return StoredArray(std::make_shared<TableFiles>(location));
  }

  StoredArray array_;
  RowFormat format_;
};

void write_shards(const StoredRows& table, std::span<const int64_t> ranks, std::span<const std::filesystem::path> paths,
                  const ShardOptions& options) {
  const int64_t rows = table.num_rows();
  const int64_t world = options.world_size;
  const int64_t row_bytes = table.format().row_bytes();
  std::vector<File> files;
  for (size_t i = 0; i < ranks.size(); ++i) {
    const std::string header = npy_header_for(rows_of_rank(rows, ranks[i], world), table.format());
    files.emplace_back(File::create_unpublished(paths[i])).append(header.data(), std::ssize(header));
  }
  for (int64_t begin = 0; begin < rows && row_bytes > 0;) {
    const int64_t end = begin + std::min(table.array().piece_length(), rows - begin);
    const Array piece = table.read(begin, end);
    const Array own = Array::empty({ceil_div(end - begin, world), row_bytes}, kUInt8);
    for (size_t i = 0; i < ranks.size(); ++i) {
      const int64_t done = rows_of_rank(begin, ranks[i], world);
      const int64_t count = rows_of_rank(end, ranks[i], world) - done;
      if (count == 0) continue;
      const RowMap from = RowMap::strided(rows_of(piece)[done * world + ranks[i] - begin], world * row_bytes);
      copy_rows({from, {}, rows_of(own), count, row_bytes});
      files[i].append(own.data(), count * row_bytes);
    }
    begin = end;
    if (options.progress) options.progress(end, rows);
  }
  for (const File& file : files) file.sync();  // So that a failing disk leaves none of them, not some.
  for (File& file : files) file.publish();
}

}  // namespace

std::vector<std::filesystem::path> shard_file(const TableLocation& location, const std::filesystem::path& folder,
                                              const ShardOptions& options) {
  const std::vector<int64_t> ranks = chosen_ranks(options);
  const StoredRows table(location);
  if (table.format().dtype.kind == DType::Kind::kOpaque)
    fail<ValueError>("{} holds text, dates or records, but a sharded table holds numbers", table.array().name());

  std::error_code error;
  std::vector<std::filesystem::path> paths;
  int64_t rows = 0;
  for (const int64_t rank : ranks) {
    paths.push_back(folder / fmt::format("shard-{}-of-{}.npy", rank, options.world_size));
    if (std::filesystem::exists(std::filesystem::symlink_status(paths.back(), error)))
      fail<IoError>("{} exists already; remove it, or choose another folder", paths.back().string());
    rows += rows_of_rank(table.num_rows(), rank, options.world_size);
  }
  std::filesystem::create_directories(folder, error);
  if (error) fail<IoError>("cannot make the folder {}: {}", folder.string(), error.message());
  require_space(folder, rows * table.format().row_bytes(), folder);

  for (size_t first = 0; first < ranks.size(); first += kMaxOpenShards) {
    const size_t count = std::min(kMaxOpenShards, ranks.size() - first);
    write_shards(table, std::span(ranks).subspan(first, count), std::span(paths).subspan(first, count), options);
  }
  return paths;
}

}  // namespace featcache
