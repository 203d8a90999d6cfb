#include "formats/zip_archive.h"

#include <zip.h>

#include "base/fail.h"

namespace featcache {

ZipArchive::ZipArchive(const std::filesystem::path& path)
    : path_(path), file_bytes_(File::open(path).size()), archive_(nullptr, zip_discard) {
  int code = 0;
  archive_.reset(zip_open(path.c_str(), ZIP_RDONLY, &code));
  if (!archive_) {
    fail<IoError>(
        "cannot read {}: it starts as a zip archive such as .npz, but is damaged or cut short (libzip error {})",
        path.string(), code);
  }
  for (int64_t i = 0; i < zip_get_num_entries(archive_.get(), 0); ++i) {
    if (const char* name = zip_get_name(archive_.get(), i, 0)) members_.emplace_back(name);
  }
}

void ZipArchive::reject(const std::string& member, std::string_view problem) const {
  fail<IoError>("cannot read {:?} in {}: {}", member, path_.string(), problem);
}

int64_t ZipArchive::size_of(const std::string& member) const {
  constexpr uint64_t kDeflatesBestRatio = 1032;
  zip_stat_t status;
  if (zip_stat(archive_.get(), member.c_str(), 0, &status) != 0) reject(member, zip_strerror(archive_.get()));
  const uint64_t ratio = status.comp_method == ZIP_CM_STORE ? 1 : kDeflatesBestRatio;
  if (status.comp_size > static_cast<uint64_t>(file_bytes_) || status.size / ratio > status.comp_size)
    reject(member, fmt::format("it claims {} bytes, which the file cannot hold", status.size));
  return static_cast<int64_t>(status.size);
}

void ZipArchive::read_pieces(const std::string& member, const std::function<void(std::string_view)>& take) const {
  int64_t left = size_of(member);
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> input(zip_fopen(archive_.get(), member.c_str(), 0),
                                                                zip_fclose);
  if (!input) reject(member, zip_strerror(archive_.get()));
  std::string piece(size_t{1} << 20, '\0');
  // Only the read that finds the end checks the checksum.
  while (const int64_t bytes = zip_fread(input.get(), piece.data(), piece.size())) {
    if (bytes < 0) reject(member, zip_file_strerror(input.get()));
    left -= bytes;
    if (left < 0) break;
    take({piece.data(), static_cast<size_t>(bytes)});
  }
  if (left != 0) reject(member, "it has another size than it claims");
}

File ZipArchive::unpack(const std::string& member, const std::filesystem::path& folder, const std::string& name,
                        const ByteProgress& progress) const {
  const int64_t total = size_of(member);
  require_space(folder, total, name);
  File file = File::scratch(folder, name);
  int64_t done = 0;
  read_pieces(member, [&](std::string_view piece) {
    file.append(piece.data(), std::ssize(piece));
    done += std::ssize(piece);
    if (progress) progress(done, total);
  });
  return file;
}

std::string ZipArchive::read(const std::string& member, int64_t most) const {
  if (size_of(member) > most) reject(member, fmt::format("it has more than {} bytes", most));
  std::string contents;
  read_pieces(member, [&](std::string_view piece) { contents += piece; });
  return contents;
}

}  // namespace featcache
