#include "runtime/mapped_rows.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "runtime/arrays.h"
#include "runtime/sorted_ids.h"

namespace featcache {
namespace {

void drop_pages(const ArrayView& array) {
  const auto [begin, end] = address_range(array);
  const std::byte* page = begin - reinterpret_cast<uintptr_t>(begin) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(page), end - page, MADV_DONTNEED);  // Only advice.
}

}  // namespace

bool is_mapped_file(const ArrayView& array) {
  if (array.placement() != Placement::cpu() || array.size() == 0) return false;
  const auto [begin, end] = address_range(array);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    uintptr_t from = 0;
    uintptr_t to = 0;
    char dash = 0;
    std::string access;
    std::istringstream(line) >> std::hex >> from >> dash >> to >> access;
    if (from <= reinterpret_cast<uintptr_t>(begin) && reinterpret_cast<uintptr_t>(end) <= to) return access == "r--s";
  }
  return false;
}

Array copy_mapped_rows(const Array& table, const Array& ids) {
  constexpr int64_t kResidentBytes = int64_t{8} << 20;
  const Shape row_shape = row_shape_of(table.shape());
  const int64_t row_bytes = byte_size(row_shape, table.dtype());
  Array rows = Array::empty(with_rows(ids.size(), row_shape), table.dtype());
  const RowMap from = rows_of(table);
  const RowMap to = rows_of(rows);
  const SortedIds sorted(ids.values<int64_t>());
  int64_t dropped = 0;
  for (const IdAt& entry : sorted.entries()) {
    const auto id = static_cast<int64_t>(entry.id);
    if ((id - dropped) * std::abs(from.stride) > kResidentBytes)
      drop_pages(slice(table, std::exchange(dropped, id), id));
    std::memcpy(to[entry.position], from[id], row_bytes);
  }
  drop_pages(table);  // A fault maps the pages around it too.
  return rows;
}

}  // namespace featcache
