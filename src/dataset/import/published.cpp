#include "dataset/import/published.h"

namespace featcache {

std::set<std::string> names_within(const std::filesystem::path& folder) {
  std::set<std::string> names;
  if (!std::filesystem::is_directory(folder)) return names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) names.insert(entry.path().filename());
  return names;
}

std::optional<std::vector<std::string>> relation_in(std::string_view name, std::string_view separator) {
  std::vector<std::string> parts;
  for (size_t end = 0; end != std::string_view::npos;
       name.remove_prefix(std::min(end + separator.size(), name.size()))) {
    end = name.find(separator);
    parts.emplace_back(name.substr(0, end));
  }
  return parts.size() == 3 ? std::optional(parts) : std::nullopt;
}

}  // namespace featcache
