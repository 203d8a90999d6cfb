#include "formats/table_files.h"

#include <algorithm>

#include "base/fail.h"
#include "formats/safetensors.h"
#include "formats/tensor_names.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

enum class FileKind { kNpy, kZip, kSafetensors, kIndex, kUnknown };

FileKind kind_of(const File& file) {
  const std::string start = file.read_text(std::min<int64_t>(file.size(), 9), 0);
  const std::filesystem::path extension = file.path().extension();
  // One that is cut short within its first bytes still counts.
  if (!start.empty() && kNpyMagic.starts_with(std::string_view(start).substr(0, kNpyMagic.size())))
    return FileKind::kNpy;
  if (start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06")) return FileKind::kZip;
  if (starts_as_safetensors(start) || extension == ".safetensors") return FileKind::kSafetensors;
  return extension == ".json" ? FileKind::kIndex : FileKind::kUnknown;
}

TablePart npy_part(File file) {
  NpyHeader header = read_table_header(file);
  std::string name = file.path().string();
  return {std::move(file), std::move(name), header.row_format(), header.shape[0], header.data_offset, header};
}

TablePart raw_part(File file, const TableLocation& location) {
  const std::string name = file.path().string();
  if (!location.dtype || !location.row_shape)
    fail<ValueError>("to open {} as a raw file, give both its dtype and the shape of a row", name);
  if (!location.key.empty())
    fail<ValueError>("{} is opened as a raw file, so it has no tensor {:?}", name, location.key);
  const RowFormat format = format_of_elements(*location.row_shape, *location.dtype);
  const int64_t row_bytes = format.row_bytes();
  if (row_bytes == 0) fail<ValueError>("the rows of {} cannot be counted, as {} has no bytes", name, format.text());
  if (!in_range(location.offset, file.size() + 1))
    fail<ValueError>("the offset is {}, but {} has {} bytes", location.offset, name, file.size());
  if (location.offset == 0 &&
      (has_safetensors_header(file) || (file.size() >= std::ssize(kNpyMagic) && starts_as_npy(file))))
    fail<ValueError>("{} has a header that describes it; open it without a dtype and a row shape", name);
  const int64_t bytes = file.size() - location.offset;
  if (bytes % row_bytes != 0) {
    fail<IoError>(
        "{} has {} bytes{}, which are {} rows of {} and {} bytes more; check the dtype, the row shape and the offset",
        name, bytes, location.offset > 0 ? " after the offset" : "", bytes / row_bytes, format.text(),
        bytes % row_bytes);
  }
  return {std::move(file), name, format, bytes / row_bytes, location.offset};
}

/// The tensors of the files that a location names, each file being read once.
class TensorFiles {
 public:
  /// Adds the tensors of a file or of an index that the key chooses.
  void choose_in(const File& file, FileKind kind, const std::string& key) {
    const std::filesystem::path& path = file.path();
    std::map<std::string, std::filesystem::path> shards;
    if (kind == FileKind::kIndex) {
      shards = read_safetensors_index(file);
    } else {
      for (const auto& entry : load(file).tensors) shards[entry.first] = path;
    }
    std::vector<std::string> names;
    names.reserve(shards.size());
    for (const auto& entry : shards) names.push_back(entry.first);
    for (const ChosenName& chosen : choose_names(names, key, path.string()))
      chosen_.push_back({chosen, shards[chosen.name].string()});
    has_index_ |= kind == FileKind::kIndex;
  }

  std::vector<TablePart> parts(const std::string& key) {
    if (is_numbered(key)) sort_by_number(chosen_, /*is_complete=*/has_index_);
    std::vector<TablePart> parts;
    parts.reserve(chosen_.size());
    for (const LocatedName& tensor : chosen_) parts.push_back(part_of(tensor.file, tensor.chosen.name));
    return parts;
  }

 private:
  /// The file is closed, so that a table of many takes only one descriptor for each.
  struct Loaded {
    std::string stamp;
    std::map<std::string, StoredTensor> tensors;
  };

  const Loaded& load(const File& file) {
    const std::string path = file.path().string();
    std::map<std::string, StoredTensor> tensors = read_safetensors_header(file);
    return loaded_.emplace(path, Loaded{file.stamp(), std::move(tensors)}).first->second;
  }

  TablePart part_of(const std::string& path, const std::string& key) {
    File file = File::open(path);
    const Loaded& shard = loaded_.contains(path) ? loaded_.at(path) : load(file);
    if (file.stamp() != shard.stamp) fail<IoError>("{} has changed while it was being opened", path);
    const auto found = shard.tensors.find(key);
    if (found == shard.tensors.end()) fail<IoError>("{} has no tensor {:?}, though its index says so", path, key);
    const StoredTensor& tensor = found->second;
    const std::string name = fmt::format("{}:{}", path, key);
    if (!tensor.dtype) {
      fail<ValueError>("{} has the type {:?}, which cannot be read; save it as F8_E4M3, or a type of 16 bits or more",
                       name, tensor.type_name.substr(0, 40));
    }
    require_rows(tensor.shape, name);
    return {std::move(file), name, format_of_elements(row_shape_of(tensor.shape), *tensor.dtype), tensor.shape[0],
            tensor.begin};
  }

  std::map<std::string, Loaded> loaded_;
  std::vector<LocatedName> chosen_;
  bool has_index_ = false;
};

[[noreturn]] void reject_unknown(const File& file) {
  fail<IoError>(
      "{0} is not a .npy file or one of safetensors, as it has no header. If it is raw rows, say what they are: "
      "DiskFeature({1:?}, dtype=\"float32\", row_shape=(128,)) in Python, the same DiskOptions in C++, or --raw-dtype "
      "float32 --row-shape 128",
      file.path().string(), file.path().filename().string());
}

std::vector<TablePart> open_parts(const TableLocation& location) {
  if (location.files.empty()) fail<ValueError>("a table needs at least one file");
  std::vector<TablePart> parts;
  TensorFiles tensors;
  std::string first_with_tensors;
  for (const std::filesystem::path& path : location.files) {
    File file = File::open(path);
    const FileKind kind = kind_of(file);
    if (location.is_raw()) {
      parts.push_back(raw_part(std::move(file), location));
    } else if (kind == FileKind::kUnknown) {
      reject_unknown(file);
    } else if (kind == FileKind::kNpy || kind == FileKind::kZip) {
      parts.push_back(npy_part(std::move(file)));
      if (!location.key.empty())
        fail<ValueError>("{} is a single array, so it has no {:?}", path.string(), location.key);
    } else {
      if (first_with_tensors.empty()) first_with_tensors = path.string();
      tensors.choose_in(file, kind, location.key);
    }
  }
  if (first_with_tensors.empty()) return parts;
  if (!parts.empty())
    fail<ValueError>("{} is a .npy file and {} is not, but a table's files are of one kind", parts[0].name,
                     first_with_tensors);
  return tensors.parts(location.key);
}

}  // namespace

std::pair<std::filesystem::path, std::string> TableLocation::split_key(const std::filesystem::path& text) {
  std::error_code ignored;
  const std::string whole = text.string();
  if (std::filesystem::exists(text, ignored)) return {text, ""};
  for (size_t colon = whole.rfind(':'); colon != std::string::npos && colon > 0; colon = whole.rfind(':', colon - 1)) {
    if (std::filesystem::exists(whole.substr(0, colon), ignored))
      return {whole.substr(0, colon), whole.substr(colon + 1)};
  }
  return {text, ""};
}

TableFiles::TableFiles(const TableLocation& location) : parts_(open_parts(location)) {
  int64_t rows = 0;
  for (TablePart& part : parts_) {
    if (part.format != format()) {
      fail<ValueError>("{} has rows of {}, but {} has rows of {}", part.name, part.format.text(), parts_[0].name,
                       format().text());
    }
    part.first_row = rows;
    if (__builtin_add_overflow(rows, part.num_rows, &rows)) fail<ValueError>("{} has too many rows", part.name);
  }
}

std::string TableFiles::name() const {
  return parts_.size() == 1 ? parts_[0].name
                            : fmt::format("{} with the {} after it", parts_[0].name, parts_.size() - 1);
}

void TableFiles::read(int64_t first_row, int64_t count, void* to) const {
  const int64_t row_bytes = format().row_bytes();
  auto part = std::prev(std::ranges::upper_bound(parts_, first_row, {}, &TablePart::first_row));
  for (int64_t done = 0; done < count; ++part) {
    const int64_t within = first_row + done - part->first_row;
    const int64_t rows = std::min(count - done, part->num_rows - within);
    part->file.read(static_cast<std::byte*>(to) + done * row_bytes, rows * row_bytes,
                    part->data_offset + within * row_bytes);
    part->file.require_unchanged();
    done += rows;
  }
}

bool starts_as_npy(const File& file) { return kind_of(file) == FileKind::kNpy; }

bool holds_tensors(const File& file) {
  const FileKind kind = kind_of(file);
  return kind == FileKind::kSafetensors || kind == FileKind::kIndex;
}

}  // namespace featcache
