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

void write_shards(const StoredArray& table, std::span<const int64_t> ranks,
                  std::span<const std::filesystem::path> paths, const ShardOptions& options) {
  const int64_t rows = table.shape()[0];
  const int64_t world = options.world_size;
  const Shape row_shape = row_shape_of(table.shape());
  const int64_t row_bytes = byte_size(row_shape, table.dtype());
  std::vector<File> files;
  for (size_t i = 0; i < ranks.size(); ++i) {
    const std::string header = npy_header_for(with_rows(rows_of_rank(rows, ranks[i], world), row_shape), table.dtype());
    files.emplace_back(File::create_unpublished(paths[i])).append(header.data(), std::ssize(header));
  }
  for (int64_t begin = 0; begin < rows && row_bytes > 0;) {
    const int64_t end = begin + std::min(table.piece_length(), rows - begin);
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

std::vector<std::filesystem::path> shard_file(const std::filesystem::path& file, const std::filesystem::path& folder,
                                              const ShardOptions& options) {
  const std::vector<int64_t> ranks = chosen_ranks(options);
  const StoredArray table = StoredArray::from_npy(File::open(file));
  require_rows(table.shape(), table.name());
  if (table.dtype().kind == DType::Kind::kOpaque)
    fail<ValueError>("{} holds text, dates or records, but a sharded table holds numbers", table.name());

  std::error_code error;
  std::vector<std::filesystem::path> paths;
  int64_t rows = 0;
  for (const int64_t rank : ranks) {
    paths.push_back(folder / fmt::format("shard-{}-of-{}.npy", rank, options.world_size));
    if (std::filesystem::exists(std::filesystem::symlink_status(paths.back(), error)))
      fail<IoError>("{} exists already; remove it, or choose another folder", paths.back().string());
    rows += rows_of_rank(table.shape()[0], rank, options.world_size);
  }
  std::filesystem::create_directories(folder, error);
  if (error) fail<IoError>("cannot make the folder {}: {}", folder.string(), error.message());
  require_space(folder, byte_size(with_rows(rows, row_shape_of(table.shape())), table.dtype()), folder);

  for (size_t first = 0; first < ranks.size(); first += kMaxOpenShards) {
    const size_t count = std::min(kMaxOpenShards, ranks.size() - first);
    write_shards(table, std::span(ranks).subspan(first, count), std::span(paths).subspan(first, count), options);
  }
  return paths;
}

}  // namespace featcache
