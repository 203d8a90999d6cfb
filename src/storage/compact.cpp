#include "storage/compact.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "runtime/arrays.h"
#include "storage/update_folder.h"

namespace featcache {
namespace {

/// Copies a table from its first row to its last, a piece at a time, with some rows replaced on the way.
class Merger {
 public:
  Merger(const TableFiles& from, const File& to, const std::function<void(int64_t, int64_t)>& progress)
      : from_(from),
        to_(to),
        progress_(progress),
        rows_(from.num_rows()),
        row_bytes_(from.format().row_bytes()),
        step_(row_bytes_ == 0 ? rows_ : std::min(rows_, ceil_div(kPieceBytes, row_bytes_))),
        piece_(Array::empty({step_, row_bytes_}, kUInt8)) {}

  /// The ids ascend.
  void replace(int64_t id, const std::byte* row) {
    while (id >= end_) next_piece();
    std::memcpy(rows_of(piece_)[id - begin_], row, row_bytes_);
  }

  void finish() {
    while (begin_ < rows_) next_piece();
  }

 private:
  static constexpr int64_t kPieceBytes = int64_t{8} << 20;

  void next_piece() {
    to_.append(piece_.data(), (end_ - begin_) * row_bytes_);
    if (progress_) progress_(end_, rows_);
    begin_ = end_;
    end_ = std::min(rows_, begin_ + step_);
    from_.read(begin_, end_ - begin_, elements<void>(piece_));
  }

  const TableFiles& from_;
  const File& to_;
  const std::function<void(int64_t, int64_t)>& progress_;
  int64_t rows_;
  int64_t row_bytes_;
  int64_t step_;
  Array piece_;
  /// The rows in the piece.
  int64_t begin_ = 0;
  int64_t end_ = 0;
};

}  // namespace

CompactResult compact(const TableLocation& table, const std::filesystem::path& updates,
                      const std::filesystem::path& out, const std::function<void(int64_t, int64_t)>& progress) {
  if (updates.empty() || out.empty())
    fail<ValueError>("the path of the {} is empty", out.empty() ? "output" : "updates");
  std::error_code unknown;
  if (std::filesystem::exists(std::filesystem::symlink_status(out, unknown)))
    fail<IoError>("{} exists; compacting writes a new file, so choose another path", out.string());
  const TableFiles source(table);
  UpdateFolder folder(source, updates, true);
  File target = File::create_unpublished(out);
  require_space(out.has_parent_path() ? out.parent_path() : ".", source.num_rows() * source.format().row_bytes(), out);

  // A few updated rows would escape the sampled checksum, and the copy would pass for the original.
  const TablePart& first = source.parts().front();
  const std::string new_header =
      source.parts().size() == 1 && first.npy
          ? header_for_copy(first.file, *first.npy, mix(folder.database().num_updates()) + folder.num_rows())
          : npy_header_for(source.num_rows(), source.format());
  target.append(new_header.data(), std::ssize(new_header));
  Merger merger(source, target, progress);
  CompactResult result{.rows = source.num_rows()};
  folder.database().scan([&](uint64_t key, const std::byte* row) {
    // A power cut can keep a row's later update and lose the one that listed it. Reads do not serve it either.
    const auto id = static_cast<int64_t>(key);
    if (!in_range(id, result.rows) || !folder.holds(id)) return;
    merger.replace(id, row);
    ++result.updated_rows;
  });
  if (result.updated_rows != folder.num_rows()) {
    fail<IoError>("{} is damaged: {} rows were updated, but it has only {}", updates.string(), folder.num_rows(),
                  result.updated_rows);
  }
  merger.finish();
  target.publish();
  return result;
}

}  // namespace featcache
