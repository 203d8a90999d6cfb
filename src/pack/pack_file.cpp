#include "pack/pack_file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/checksum.h"
#include "base/fail.h"
#include "base/text.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

constexpr int64_t kStripeBytes = int64_t{1} << 20;
constexpr std::array<char, 16> kPackMagic = {"featcache pack\n"};
constexpr uint64_t kPackVersion = 1;

/// Stored as it lies in memory, at the start of a file's first page. The stripes follow that page.
struct FileHeader {
  std::array<char, 16> magic = kPackMagic;
  uint64_t version = kPackVersion;
  uint64_t file = 0;
  uint64_t files = 0;
  int64_t index_offset = 0;
  int64_t index_bytes = 0;
  /// The index has the checksums of all parts, so this also tells whether two files belong to one pack.
  uint64_t index_checksum = 0;

  bool operator==(const FileHeader&) const = default;
};

/// A range of the pack that lies within one stripe.
struct StripeRun {
  size_t file;
  /// Not counting the file's first page.
  int64_t offset_in_file;
  int64_t offset_in_range;
  int64_t bytes;
};

template <class Visit>
void for_each_run(size_t files, int64_t offset, int64_t bytes, const Visit& visit) {
  for (int64_t done = 0; done < bytes;) {
    const int64_t stripe = (offset + done) / kStripeBytes;
    const int64_t within = (offset + done) % kStripeBytes;
    const int64_t length = std::min(bytes - done, kStripeBytes - within);
    visit(StripeRun{stripe % files, stripe / static_cast<int64_t>(files) * kStripeBytes + within, done, length});
    done += length;
  }
}

/// The size of one of the files of a pack that has `pack_bytes`.
int64_t size_of_file(size_t file, size_t files, int64_t pack_bytes) {
  const auto round_bytes = static_cast<int64_t>(files) * kStripeBytes;
  const int64_t in_last_round = pack_bytes % round_bytes - static_cast<int64_t>(file) * kStripeBytes;
  return kPackPageBytes + pack_bytes / round_bytes * kStripeBytes + std::clamp<int64_t>(in_last_round, 0, kStripeBytes);
}

FileHeader header_of(const File& file) {
  FileHeader header;
  file.require_size(kPackPageBytes);
  file.read(&header, sizeof header, 0);
  if (header.magic != kPackMagic) fail<IoError>("{} is damaged", file.path().string());
  if (header.version != kPackVersion)
    fail<IoError>("{} has version {}, and this release reads {}", file.path().string(), header.version, kPackVersion);
  return header;
}

}  // namespace

std::filesystem::path PackName::path_of(size_t file) const {
  return folders[file] / fmt::format("{}-{}.pack", stem, file);
}

std::string PackName::text() const {
  std::vector<std::string> names;
  names.reserve(folders.size());
  for (const std::filesystem::path& folder : folders) names.push_back(printable(folder.string()));
  return fmt::format("{}", fmt::join(names, ", "));
}

bool PackName::any_file_exists() const {
  std::error_code unknown;
  for (size_t file = 0; file < folders.size(); ++file) {
    if (std::filesystem::exists(path_of(file), unknown)) return true;
  }
  return false;
}

void PackName::remove_files() const {
  for (size_t file = 0; file < folders.size(); ++file) {
    std::error_code error;
    std::filesystem::remove(path_of(file), error);
    if (error) fail<IoError>("cannot remove {}: {}", path_of(file).string(), error.message());
  }
}

PackFileWriter::PackFileWriter(const PackName& name, int64_t bytes) {
  for (size_t file = 0; file < name.folders.size(); ++file) {
    const int64_t size = size_of_file(file, name.folders.size(), bytes);
    require_space(name.folders[file], size, name.path_of(file));
    files_.push_back(File::create_unpublished(name.path_of(file)));
    files_.back().resize(size);
  }
}

void PackFileWriter::write(const void* from, int64_t bytes, int64_t offset) const {
  for_each_run(files_.size(), offset, bytes, [&](const StripeRun& run) {
    files_[run.file].write(static_cast<const std::byte*>(from) + run.offset_in_range, run.bytes,
                           kPackPageBytes + run.offset_in_file);
  });
}

void PackFileWriter::publish(const PackIndex& index, int64_t end_of_parts) {
  const std::string bytes = index.to_bytes();
  write(bytes.data(), std::ssize(bytes), end_of_parts);
  FileHeader header{.files = files_.size(),
                    .index_offset = end_of_parts,
                    .index_bytes = std::ssize(bytes),
                    .index_checksum = checksum_of(bytes.data(), std::ssize(bytes))};
  // All that can fail for lack of room comes before the first file gets its name.
  for (const File& file : files_) {
    file.write(&header, sizeof header, 0);
    file.resize(size_of_file(header.file++, files_.size(), end_of_parts + header.index_bytes));
    file.sync();
    file.drop_cached_pages();
  }
  for (File& file : files_) file.publish();
}

PackFileReader::PackFileReader(const PackName& name, const RowFile& table, PackIndex& index) {
  std::vector<File> files;
  files.reserve(name.folders.size());
  for (size_t file = 0; file < name.folders.size(); ++file) files.push_back(File::open(name.path_of(file)));
  FileHeader expected = header_of(files.front());
  if (expected.files != files.size()) fail<IoError>("it was packed for another number of folders");
  constexpr int64_t kBeyondAnyDisk = int64_t{1} << 60;
  if (!in_range(expected.index_offset, kBeyondAnyDisk) || !in_range(expected.index_bytes, kBeyondAnyDisk))
    fail<IoError>("{} is damaged", files.front().path().string());
  for (expected.file = 0; expected.file < files.size(); ++expected.file) {
    const File& file = files[expected.file];
    if (header_of(file) != expected) fail<IoError>("{} does not belong with the other files", file.path().string());
    file.require_size(size_of_file(expected.file, files.size(), expected.index_offset + expected.index_bytes));
  }

  std::string bytes(expected.index_bytes, '\0');
  for_each_run(files.size(), expected.index_offset, expected.index_bytes, [&](const StripeRun& run) {
    files[run.file].read(bytes.data() + run.offset_in_range, run.bytes, kPackPageBytes + run.offset_in_file);
  });
  if (checksum_of(bytes.data(), std::ssize(bytes)) != expected.index_checksum) fail<IoError>("its index is damaged");
  index = PackIndex::from_bytes(bytes);

  for (File& file : files) {
    const Schema pages{file.size() / kPackPageBytes - 1, {{kPackPageBytes}, kUInt8}, "it is a pack"};
    files_.push_back(table.open_copy(std::move(file), {pages, kPackPageBytes}));
  }
}

void PackFileReader::read(std::byte* to, int64_t bytes, int64_t offset, Completion done) const {
  std::vector<std::vector<int64_t>> pages(files_.size());
  const auto targets = std::make_shared<std::vector<std::vector<std::byte*>>>(files_.size());
  for_each_run(files_.size(), offset, bytes, [&](const StripeRun& run) {
    for (int64_t at = 0; at < run.bytes; at += kPackPageBytes) {
      pages[run.file].push_back((run.offset_in_file + at) / kPackPageBytes);
      (*targets)[run.file].push_back(to + run.offset_in_range + at);
    }
  });
  const Completion file_done =
      joined(std::ssize(files_), [targets, done = std::move(done)](const std::exception_ptr& error) { done(error); });
  for (size_t file = 0; file < files_.size(); ++file) {
    const std::exception_ptr error = error_of([&] {
      files_[file]->read(std::move(pages[file]), RowMap::listed((*targets)[file].data()), Priority::kNow, file_done);
    });
    if (error) file_done(error);
  }
}

}  // namespace featcache
