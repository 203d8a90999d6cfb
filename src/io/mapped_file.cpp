#include "io/mapped_file.h"

#include <sys/mman.h>

#include <cerrno>

#include "base/fail.h"
#include "runtime/arrays.h"

namespace featcache {

std::shared_ptr<const std::byte> MappedFile::map(File file, int64_t bytes) {
  auto kept = std::make_shared<const File>(std::move(file));
  void* start = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, kept->descriptor(), 0);
  if (const int code = errno; start == MAP_FAILED)
    fail<IoError>("cannot map {}: {}", kept->path().string(), errno_text(code));
  return {static_cast<const std::byte*>(start), MappedFile(std::move(kept), start, bytes)};
}

MappedFile* MappedFile::under(const Array& array) { return std::get_deleter<MappedFile>(owner_of(array)); }

void MappedFile::read_single_pages(bool single) const {
  madvise(start_, bytes_, single ? MADV_RANDOM : MADV_NORMAL);  // Only advice.
}

void MappedFile::operator()(const std::byte* /*start*/) const { munmap(start_, bytes_); }

void require_unchanged(const Array& array) {
  if (const MappedFile* mapping = MappedFile::under(array)) mapping->file().require_unchanged();
}

}  // namespace featcache
