#include "dataset/import/name_table.h"

#include "base/fail.h"
#include "io/file.h"

namespace featcache {

std::string_view NameTable::name(int64_t number) const {
  const int64_t begin = number > 0 ? ends_[number - 1] : 0;
  return std::string_view(text_).substr(begin, ends_[number] - begin - 1);
}

size_t NameTable::slot_of(std::string_view wanted) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = std::hash<std::string_view>()(wanted) & mask;
  while (slots_[slot] != kAbsent && name(slots_[slot]) != wanted) slot = (slot + 1) & mask;
  return slot;
}

void NameTable::require_room(size_t more_bytes) const {
  if (static_cast<int64_t>(more_bytes) > *free_bytes_)
    fail<MemoryError>("the first {} names fill the memory that the import may take; raise --memory", size());
}

int64_t NameTable::add(std::string_view added) {
  const size_t slot = slot_of(added);
  if (slots_[slot] != kAbsent) return slots_[slot];
  // A list that grows is copied.
  require_room(added.size() + (text_.size() + added.size() >= text_.capacity() ? text_.size() : 0) +
               (ends_.size() == ends_.capacity() ? 8 * ends_.size() : 0));
  text_.append(added).push_back('\n');
  *free_bytes_ -= std::ssize(added) + 1 + 8;
  slots_[slot] = size();
  ends_.push_back(std::ssize(text_));
  if (const size_t slots = slots_.size(); 4 * ends_.size() > 3 * slots) {
    require_room(8 * slots);
    *free_bytes_ -= static_cast<int64_t>(8 * slots);
    slots_ = std::vector<int64_t>();
    slots_.resize(2 * slots, kAbsent);
    for (int64_t number = 0; number < size(); ++number) slots_[slot_of(name(number))] = number;
  }
  return size() - 1;
}

void NameTable::save(const std::filesystem::path& path) const {
  const File file = File::create(path);
  file.append(text_.data(), std::ssize(text_));
  file.sync();
}

}  // namespace featcache
