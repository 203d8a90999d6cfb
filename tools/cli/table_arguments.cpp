#include "cli/table_arguments.h"

#include "base/fail.h"
#include "dataset/manifest.h"

namespace featcache::tools {

void describe_raw_files(Command& command, TableLocation& location) {
  command.option("--raw-dtype", "TYPE", "The features are raw elements of this type, such as float16, with no header",
                 [&location](const std::string& text) {
                   location.dtype = find_dtype(text);
                   if (!location.dtype)
                     fail<ValueError>("{:?} is not a dtype, such as float32, bfloat16 or uint8", text);
                 });
  command.option("--row-shape", "N,N,...", "The shape of a raw row, such as 768",
                 [&location](const std::string& text) { location.row_shape = Command::parse_numbers(text, 1); });
  command.number("--offset", location.offset, 0, "The bytes before the first raw row of each file. Default: 0");
}

void add_file(TableLocation& location, const std::filesystem::path& argument) {
  if (argument.empty()) fail<ValueError>("the path is empty");
  const auto [file, key] = TableLocation::split_key(argument);
  if (!key.empty() && !location.key.empty() && key != location.key)
    fail<ValueError>("a table has one key, but was given {:?} and {:?}; write a * for a number that differs",
                     location.key, key);
  if (!key.empty()) location.key = key;
  location.files.push_back(file);
}

void TableArguments::describe(Command& command, std::vector<Later> later) {
  later_ = std::move(later);
  const auto add = [this](const std::string& text) {
    if (text.empty()) fail<ValueError>("the path is empty");
    paths_.emplace_back(text);
  };
  command.option(
      "FEATURES", "",
      "A dataset's folder, or one or more files whose rows follow each other: .npy, raw, or safetensors as FILE:KEY",
      add, Command::Need::kRequired);
  for (const Later& argument : later_) command.option(argument.name, "", argument.help, add, Command::Need::kRequired);
  command.further_positionals(add);
  describe_raw_files(command, raw_);
}

TableLocation TableArguments::resolve() const {
  TableLocation location = raw_;
  const size_t files = paths_.size() - later_.size();
  for (size_t i = 0; i < files; ++i) add_file(location, paths_[i]);
  for (size_t i = 0; i < later_.size(); ++i) *later_[i].target = paths_[files + i];
  return features_of(location);
}

}  // namespace featcache::tools
