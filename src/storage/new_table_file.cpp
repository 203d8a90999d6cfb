#include "storage/new_table_file.h"

#include <algorithm>

#include "base/fail.h"
#include "formats/npy.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

/// A link is followed, as by any program that writes a file. The path is absolute, as the working folder may change.
std::filesystem::path target_of(const std::filesystem::path& path) {
  require_no_nul(path);
  if (path.empty()) fail<ValueError>("the path of the output is empty");
  std::error_code error;
  std::filesystem::path target = std::filesystem::weakly_canonical(std::filesystem::absolute(path), error);
  if (error) fail<IoError>("cannot create {}: {}", path.string(), error.message());
  const std::filesystem::file_status status = std::filesystem::status(target, error);
  if (std::filesystem::exists(status) && !std::filesystem::is_regular_file(status))
    fail<IoError>("cannot create {}: it exists, and is not a regular file", path.string());
  return target;
}

}  // namespace

NewTableFile::NewTableFile(const std::filesystem::path& path, int64_t num_rows, RowFormat format)
    : file_(File::create_unpublished(target_of(path))), num_rows_(num_rows), format_(std::move(format)) {
  const int64_t data_bytes = byte_size({num_rows, format_.row_bytes()}, kUInt8);
  require_space(file_.path().parent_path(), data_bytes, file_.path());
  const std::string header = npy_header_for(num_rows, format_);
  data_offset_ = std::ssize(header);
  file_.resize(data_offset_ + data_bytes);
  file_.write(header.data(), data_offset_, 0);
}

File NewTableFile::scratch_file() const {
  return File::scratch(path().parent_path(), "a scratch file beside " + path().string());
}

void NewTableFile::write(int64_t first_row, int64_t count, const void* rows) {
  constexpr int64_t kBytesAtOnce = int64_t{8} << 20;
  const int64_t offset = data_offset_ + first_row * format_.row_bytes();
  const int64_t bytes = count * format_.row_bytes();
  is_written_to_ = true;
  for (int64_t done = 0; done < bytes; done += kBytesAtOnce) {
    const int64_t piece = std::min(kBytesAtOnce, bytes - done);
    file_.write(static_cast<const std::byte*>(rows) + done, piece, offset + done);
    unsent_bytes_ += piece;
    if (unsent_bytes_ < kBytesAtOnce) continue;
    // The disk then works beside the writer, and a large table does not push all else out of the page cache.
    file_.start_writeback(0, 0);
    file_.drop_cached_pages();
    unsent_bytes_ = 0;
  }
}

void NewTableFile::read(int64_t first_row, int64_t count, void* rows) const {
  file_.read(rows, count * format_.row_bytes(), data_offset_ + first_row * format_.row_bytes());
}

void NewTableFile::publish() {
  file_.publish_replacing();
  file_.drop_cached_pages();
}

}  // namespace featcache
