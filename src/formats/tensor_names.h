// Which tensors a key chooses. See `DiskOptions::key`.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace featcache {

struct ChosenName {
  std::string name;
  /// What the key's * stands for, if it has one.
  int64_t number = 0;
};

struct LocatedName {
  ChosenName chosen;
  std::string file;
};

/// Whether the key has a *.
bool is_numbered(const std::string& key);

/// Among the names in one file or index: one or, for a numbered key, several. If there is none, that is a ValueError
/// which lists the names.
std::vector<ChosenName> choose_names(const std::vector<std::string>& names, const std::string& key,
                                     const std::string& file);

/// Throws unless their numbers count up from 0, with none missing or repeated. If the list `is_complete`, as that of an
/// index, they may also count from 1.
void sort_by_number(std::vector<LocatedName>& tensors, bool is_complete);

}  // namespace featcache
