#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace featcache {

/// Numbers names in the order in which they are added. A name takes its bytes, and about 30 more.
class NameTable {
 public:
  static constexpr int64_t kAbsent = -1;

  /// Adding throws a MemoryError before the table would take more than that.
  explicit NameTable(int64_t most_bytes) : NameTable(std::make_shared<int64_t>(most_bytes)) {}
  /// For tables that share a limit. Each takes what it needs from `free_bytes`, and gives nothing back.
  explicit NameTable(std::shared_ptr<int64_t> free_bytes) : free_bytes_(std::move(free_bytes)) {}

  [[nodiscard]] int64_t size() const { return std::ssize(ends_); }
  [[nodiscard]] std::string_view name(int64_t number) const;
  [[nodiscard]] int64_t find(std::string_view name) const { return slots_[slot_of(name)]; }
  /// Its number, whether it is new or not. It has no line end.
  int64_t add(std::string_view added);

  /// A new text file, in which line i + 1 is name i.
  void save(const std::filesystem::path& path) const;

 private:
  [[nodiscard]] size_t slot_of(std::string_view wanted) const;
  void require_room(size_t more_bytes) const;

  std::shared_ptr<int64_t> free_bytes_;
  /// Each name, and a line end.
  std::string text_;
  std::vector<int64_t> ends_;
  /// Open addressing, at most three quarters full.
  std::vector<int64_t> slots_ = std::vector<int64_t>(16, kAbsent);
};

}  // namespace featcache
