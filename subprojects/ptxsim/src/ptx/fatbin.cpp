#include "ptx/fatbin.hpp"

#include <zstd.h>

#include <cstdint>
#include <cstring>

#include "report.hpp"

namespace ptxsim {
namespace {

struct Wrapper {
  uint32_t magic;
  uint32_t version;
  const std::byte* fatbin;
};

struct Header {
  uint32_t magic;
  uint16_t version;
  uint16_t header_bytes;
  uint64_t entries_bytes;
};

struct Entry {
  uint16_t kind;
  uint16_t unused_2;
  uint32_t header_bytes;
  uint64_t payload_bytes;
  uint32_t compressed_bytes;
  uint32_t unused_20[2];
  uint32_t arch;
  uint64_t unused_32;
  uint64_t flags;
  uint64_t unused_48;
  uint64_t uncompressed_bytes;
};

constexpr uint32_t kWrapperMagic = 0x466243B1;
constexpr uint32_t kHeaderMagic = 0xBA55ED50;
constexpr uint16_t kKindPtx = 1;
constexpr uint16_t kKindCubin = 2;
constexpr uint64_t kFlagLz4 = 0x2000;
constexpr uint64_t kFlagZstd = 0x8000;

template <class T>
T read(const void* where) {
  T value;
  std::memcpy(&value, where, sizeof value);
  return value;
}

}  // namespace

std::vector<Image> list_images(const void* wrapper) {
  const auto [magic, version, fatbin] = read<Wrapper>(wrapper);
  if (magic != kWrapperMagic || read<Header>(fatbin).magic != kHeaderMagic) unsupported("unknown fatbin format");

  const auto header = read<Header>(fatbin);
  const std::byte* position = fatbin + header.header_bytes;
  const std::byte* const end = position + header.entries_bytes;
  std::vector<Image> images;
  while (position < end) {
    const auto entry = read<Entry>(position);
    if (entry.kind == kKindPtx || entry.kind == kKindCubin) {
      images.push_back({entry.kind == kKindPtx, static_cast<int>(entry.arch), position});
    }
    position += entry.header_bytes + entry.payload_bytes;
  }
  return images;
}

std::string extract_ptx(const Image& image) {
  const auto entry = read<Entry>(image.entry);
  const char* payload = reinterpret_cast<const char*>(image.entry) + entry.header_bytes;
  if (entry.flags & kFlagLz4) unsupported("LZ4-compressed PTX; build without --compress-mode=speed");
  if (!(entry.flags & kFlagZstd)) return {payload, entry.payload_bytes};

  std::string text(entry.uncompressed_bytes, '\0');
  if (ZSTD_decompress(text.data(), text.size(), payload, entry.compressed_bytes) != text.size()) {
    unsupported("the embedded PTX does not decompress");
  }
  return text;
}

}  // namespace ptxsim
