#include "formats/tensor_names.h"

#include <algorithm>
#include <charconv>

#include "base/fail.h"

namespace featcache {
namespace {

/// Such as `a.safetensors has "x", "y" and 20 more`.
std::string names_text(const std::vector<std::string>& names, const std::string& file) {
  constexpr size_t kListed = 6;
  std::string text = file + (names.empty() ? " has no tensors" : " has ");
  for (size_t i = 0; i < std::min(names.size(), kListed); ++i)
    text += fmt::format("{}{:?}", i > 0 ? ", " : "", names[i].substr(0, 200));
  return names.size() > kListed ? fmt::format("{} and {} more", text, names.size() - kListed) : text;
}

}  // namespace

bool is_numbered(const std::string& key) { return key.find('*') != std::string::npos; }

std::vector<ChosenName> choose_names(const std::vector<std::string>& names, const std::string& key,
                                     const std::string& file) {
  if (key.empty()) {
    if (names.size() != 1)
      fail<ValueError>("{}; name one as the key, which a program takes as FILE:KEY", names_text(names, file));
    return {{names[0]}};
  }
  if (!is_numbered(key)) {
    if (std::ranges::find(names, key) != names.end()) return {{key}};
    fail<ValueError>("there is no tensor {:?}: {}. If it is in another shard, open their index", key,
                     names_text(names, file));
  }
  if (std::ranges::count(key, '*') > 1) fail<ValueError>("the key {:?} has more than one *", key);
  const std::string_view before = std::string_view(key).substr(0, key.find('*'));
  const std::string_view after = std::string_view(key).substr(before.size() + 1);
  std::vector<ChosenName> chosen;
  for (const std::string& name : names) {
    if (name.size() < key.size() || !name.starts_with(before) || !name.ends_with(after)) continue;
    uint32_t number = 0;
    const char* end = name.data() + name.size() - after.size();
    const auto [stop, error] = std::from_chars(name.data() + before.size(), end, number);
    if (error == std::errc() && stop == end) chosen.push_back({name, number});
  }
  if (chosen.empty()) {
    fail<ValueError>(
        "no tensor is named {:?}, with a number for the *: {}. To pass over such a shard, open their index", key,
        names_text(names, file));
  }
  return chosen;
}

void sort_by_number(std::vector<LocatedName>& tensors, bool is_complete) {
  std::ranges::sort(tensors, {}, [](const LocatedName& tensor) { return tensor.chosen.number; });
  int64_t expected = is_complete ? std::min<int64_t>(tensors.at(0).chosen.number, 1) : 0;
  for (const auto& [chosen, file] : tensors) {
    if (chosen.number > expected)
      fail<ValueError>("{} has the tensor {:?}, but the one numbered {} is missing", file, chosen.name, expected);
    if (chosen.number < expected)
      fail<ValueError>("{} has the tensor {:?}, but another is numbered {} too", file, chosen.name, chosen.number);
    ++expected;
  }
}

}  // namespace featcache
