#include "support/tables.h"

#include <cstring>
#include <fstream>
#include <numeric>
#include <sstream>
#include <thread>

#include "base/stopwatch.h"
#include "formats/npy.h"
#include "runtime/arrays.h"
#include "runtime/ids.h"
#include "test_paths.h"

namespace featcache::test {

TempFolder::TempFolder() {
  // In the working folder, as /tmp may lack O_DIRECT.
  std::string path = std::filesystem::absolute("test-files-XXXXXX");
  if (mkdtemp(path.data()) == nullptr) throw std::runtime_error("cannot create " + path);
  path_ = path;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TempFolder::save(const ArrayView& array) {
  std::filesystem::path path = new_path(".npy");
  // NumPy's own header of 128 bytes would do too; what matters is that rows do not start on a block.
  create_npy(path, array.shape(), array.dtype());
  std::string header = read_file(path).substr(10, 117) + "\n";
  write_file(path, npy_bytes(header, bytes_of(array)));
  return path;
}

Array make_table(const Shape& shape, DType dtype, uint64_t seed) {
  Array table = Array::empty(shape, dtype);
  const int64_t bytes = byte_size(shape, dtype);
  for (int64_t at = 0; at < bytes; at += 8) {
    const uint64_t word = random_word(seed, at);
    std::memcpy(elements<std::byte>(table) + at, &word, std::min<int64_t>(8, bytes - at));
  }
  return table;
}

Ids random_ids(int64_t count, int64_t bound, uint64_t seed) {
  Ids ids(count);
  for (int64_t i = 0; i < count; ++i) ids[i] = static_cast<int64_t>(scale_to(random_word(mix(seed), i), bound));
  return ids;
}

Ids ids_from(int64_t first, int64_t count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

Array reshaped(const Array& array, Shape shape) { return relaid(array, 0, array.dtype(), std::move(shape), {}); }

std::string bytes_of(const ArrayView& array) {
  const Array host = Array::copy_of(array);
  return {elements<char>(host), static_cast<size_t>(byte_size(host.shape(), host.dtype()))};
}

Ids ids_of(const ArrayView& array) {
  const Array host = Array::copy_of(array);
  Ids ids(host.size());
  const IdSpan span = id_span(reshaped(host, {host.size()}));
  for (int64_t i = 0; i < std::ssize(ids); ++i) ids[i] = span[i];
  return ids;
}

testing::AssertionResult are_rows(const ArrayView& rows, const ArrayView& table, const Ids& ids) {
  const Shape row_shape = row_shape_of(table.shape());
  if (rows.shape() != with_rows(std::ssize(ids), row_shape) || rows.dtype() != table.dtype()) {
    return testing::AssertionFailure() << "the rows are " << shape_text(rows.shape()) << " " << rows.dtype().name();
  }
  const std::string actual = bytes_of(rows);
  const int64_t row_bytes = byte_size(row_shape, table.dtype());
  for (int64_t i = 0; i < std::ssize(ids) && row_bytes > 0; ++i) {
    if (std::memcmp(actual.data() + i * row_bytes, rows_of(table)[ids[i]], row_bytes) != 0) {
      return testing::AssertionFailure() << "position " << i << " is not row " << ids[i];
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult are_rows(const RowLease& rows, const ArrayView& table, const Ids& ids) {
  return are_rows(rows.gather(), table, ids);
}

std::filesystem::path real_data(const std::string& name) {
  const char* chosen = std::getenv("FEATCACHE_TEST_GRAPHS");
  return std::filesystem::path(chosen != nullptr ? chosen : GRAPHS_PATH) / name;
}

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

void write_file(const std::filesystem::path& path, const std::string& contents) {
  std::ofstream(path, std::ios::binary) << contents;
}

std::string npy_bytes(const std::string& header, const std::string& data, int version) {
  std::string bytes = "\x93NUMPY";
  bytes += {static_cast<char>(version), 0};
  for (int i = 0; i < (version == 1 ? 2 : 4); ++i) bytes += static_cast<char>(header.size() >> (8 * i));
  return bytes + header + data;
}

testing::AssertionResult mentions(const std::string& message, const std::vector<std::string>& parts) {
  for (const std::string& part : parts) {
    if (message.find(part) == std::string::npos)
      return testing::AssertionFailure() << "no '" << part << "' in: " << message;
  }
  return testing::AssertionSuccess();
}

bool eventually(const std::function<bool()>& condition) {
  for (const Stopwatch clock; clock.seconds() < 60; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    if (condition()) return true;
  }
  return false;
}

}  // namespace featcache::test
