#pragma once

#include <memory>
#include <string>
#include <vector>

#include "formats/text/text_table.h"
#include "io/file.h"

struct zip;

namespace featcache {

/// What .npz and .pt files are. Every failure is an IoError that names the file.
class ZipArchive {
 public:
  explicit ZipArchive(const std::filesystem::path& path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const std::vector<std::string>& members() const { return members_; }

  /// Into a scratch file in `folder`, which messages call `name`.
  [[nodiscard]] File unpack(const std::string& member, const std::filesystem::path& folder, const std::string& name,
                            const ByteProgress& progress) const;
  /// Throws if it has more than `most` bytes.
  [[nodiscard]] std::string read(const std::string& member, int64_t most) const;

 private:
  [[nodiscard]] int64_t size_of(const std::string& member) const;
  void read_pieces(const std::string& member, const std::function<void(std::string_view)>& take) const;
  [[noreturn]] void reject(const std::string& member, std::string_view problem) const;

  std::filesystem::path path_;
  int64_t file_bytes_;
  std::unique_ptr<zip, void (*)(zip*)> archive_;
  std::vector<std::string> members_;
};

}  // namespace featcache
