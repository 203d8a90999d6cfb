#include "pack/pack_index.h"

#include <cstring>

#include "base/checksum.h"
#include "base/fail.h"

namespace featcache {
namespace {

template <class T>
void append_value(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <class T>
void append_list(std::string& bytes, const std::vector<T>& values) {
  append_value(bytes, uint64_t{values.size()});
  bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
}

template <class T>
std::vector<T> take_values(std::string_view& bytes, uint64_t count) {
  if (count > bytes.size() / sizeof(T)) fail<IoError>("the index of the pack is cut short");
  std::vector<T> values(count);
  if (count > 0) std::memcpy(values.data(), bytes.data(), count * sizeof(T));
  bytes.remove_prefix(count * sizeof(T));
  return values;
}

template <class T>
std::vector<T> take_list(std::string_view& bytes) {
  const uint64_t count = take_values<uint64_t>(bytes, 1).front();
  return take_values<T>(bytes, count);
}

}  // namespace

ListKey key_of(const Array& ids) {
  const XXH128_hash_t hash = XXH3_128bits(ids.data(), ids.size() * sizeof(int64_t));
  return {hash.low64, hash.high64};
}

std::string PackIndex::to_bytes() const {
  std::string bytes;
  append_value(bytes, origin);
  append_value(bytes, crowded);
  append_list(bytes, parts);
  for (const std::vector<int64_t>& ids : hot_ids) append_list(bytes, ids);
  return bytes;
}

PackIndex PackIndex::from_bytes(std::string_view bytes) {
  PackIndex index;
  index.origin = take_values<PackOrigin>(bytes, 1).front();
  index.crowded = take_values<uint64_t>(bytes, 1).front();
  index.parts = take_list<PackPart>(bytes);
  for (std::vector<int64_t>& ids : index.hot_ids) ids = take_list<int64_t>(bytes);
  return index;
}

}  // namespace featcache
