// Tables with known contents, and checks of what comes back.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "featcache/featcache.h"

namespace featcache::test {

using Ids = std::vector<int64_t>;

class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
  /// One that no other call gives.
  std::filesystem::path new_path(const std::string& extension) {
    return path_ / ("array" + std::to_string(files_++) + extension);
  }
  /// Saves the array as a .npy file with a name of its own.
  std::filesystem::path save(const ArrayView& array);

 private:
  std::filesystem::path path_;
  int files_ = 0;
};

/// Random bytes, the same for the same arguments.
Array make_table(const Shape& shape, DType dtype = kFloat32, uint64_t seed = 0);
Ids random_ids(int64_t count, int64_t bound, uint64_t seed = 0);
Ids ids_from(int64_t first, int64_t count);
Array reshaped(const Array& array, Shape shape);

/// The packed elements, wherever they lie.
std::string bytes_of(const ArrayView& array);
/// int32 or int64 elements, wherever they lie.
Ids ids_of(const ArrayView& array);
/// Whether `rows` is rows `ids` of the packed host `table`, in shape, dtype and every byte.
testing::AssertionResult are_rows(const ArrayView& rows, const ArrayView& table, const Ids& ids);
testing::AssertionResult are_rows(const RowLease& rows, const ArrayView& table, const Ids& ids);

/// A file or folder of the public datasets, which may be absent.
std::filesystem::path real_data(const std::string& name);

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, const std::string& contents);
/// A .npy file with this header, exactly, and then `data`.
std::string npy_bytes(const std::string& header, const std::string& data = "", int version = 1);

/// Whether the message contains all of `parts`.
testing::AssertionResult mentions(const std::string& message, const std::vector<std::string>& parts);

/// Whether `work` throws an Exception whose message contains all of `parts`.
template <class Exception, class Work>
testing::AssertionResult raises(const std::vector<std::string>& parts, const Work& work) {
  try {
    static_cast<void>(work());
  } catch (const Exception& error) {
    return mentions(error.what(), parts);
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

/// Waits up to a minute for the condition.
bool eventually(const std::function<bool()>& condition);

}  // namespace featcache::test

/// EXPECT_RAISES(IndexError, table->read(ids), "part of the message", "another")
#define EXPECT_RAISES(Exception, expression, ...) \
  EXPECT_TRUE(::featcache::test::raises<Exception>({__VA_ARGS__}, [&] { return expression; }))
