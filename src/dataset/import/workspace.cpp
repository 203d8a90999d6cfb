#include "dataset/import/workspace.h"

#include <cstring>

#include "dataset/import/elements.h"
#include "dataset/import/parquet.h"
#include "dataset/import/sparse_matrix.h"
#include "formats/archived_array.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

void append_utf8(std::string& text, uint32_t code) {
  constexpr uint32_t kLeads[] = {0, 0xc0, 0xe0, 0xf0};
  const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(kLeads[more] | code >> (6 * more));
  for (int part = more; part-- > 0;) text += static_cast<char>(0x80 | (code >> (6 * part) & 0x3f));
}

/// NumPy pads its strings with zeros.
void append_quoted(std::string& text, const std::byte* element, const NpyHeader& header) {
  text += '"';
  for (int64_t at = 0; at < header.dtype.bytes; at += header.character_bytes) {
    uint32_t code = 0;
    std::memcpy(&code, element + at, header.character_bytes);
    if (code == 0) break;
    if (code == '"') text += '"';
    header.character_bytes == 1 ? text.push_back(static_cast<char>(code)) : append_utf8(text, code);
  }
  text += '"';
}

void refuse_other_formats(const std::string& name, std::string_view start) {
  using namespace std::string_view_literals;
  constexpr const char* kUnpack = "unpack it, or pack it with gzip";
  constexpr const char* kExport = "save its tables as Parquet or CSV, and its arrays with numpy.save";
  constexpr struct {
    size_t offset;
    std::string_view magic;
    const char* format;
    const char* cure;
  } kFormats[] = {{4, "1AY&SY", "bzip2", kUnpack},
                  {0,
                   "\xfd"
                   "7zXZ",
                   "xz", kUnpack},
                  {0, "\x28\xb5\x2f\xfd", "Zstandard", kUnpack},
                  {0, "\x04\x22\x4d\x18", "LZ4", kUnpack},
                  {0, "7z\xbc\xaf", "7-Zip", kUnpack},
                  {0, "\x89HDF", "HDF5", kExport},
                  {0, "ARROW1\0"sv, "Arrow or Feather", kExport},
                  {0, "SQLite format 3", "SQLite", kExport},
                  {0, "MATLAB 5.0 MAT", "MATLAB", kExport},
                  {0, "\xd0\xcf\x11\xe0", "Excel", kExport},
                  {0, "\x80\x04\x95", "Python's pickle", kExport},
                  {0, "\x80\x05\x95", "Python's pickle", kExport}};
  for (const auto& [offset, magic, format, cure] : kFormats) {
    if (start.substr(std::min(offset, start.size())).starts_with(magic))
      fail<ValueError>("{} is in the format of {}, which cannot be read; {}", name, format, cure);
  }
}

}  // namespace

Source::Source(const std::filesystem::path& text) { std::tie(path, key) = TableLocation::split_key(text); }

Input Workspace::open(const Source& source, std::string_view role) {
  const std::string name = source.path.string();
  if (source.elements) return {StoredArray(name, *source.elements)};
  File file = File::open(source.path);
  if (source.raw_dtype) {
    TableLocation location(source.path);
    location.dtype = source.raw_dtype;
    location.row_shape = Shape();
    return {StoredArray(std::make_shared<TableFiles>(location))};
  }
  const std::string start = file.read_text(std::min<int64_t>(file.size(), 16), 0);
  if (start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06")) {
    if (std::optional<Input> matrix = open_sparse_matrix(*this, source, role)) return std::move(*matrix);
    return {open_archived_array(source.path, source.key, writer.scratch_folder(), step("unpacking"))};
  }
  if (is_parquet(file)) return open_text(parquet_as_text(*this, source.path), source, role, /*is_converted=*/true);
  refuse_other_formats(name, start);
  if (start.starts_with("\x93NU") || source.path.extension() == ".npy") {
    if (!source.key.empty()) fail<ValueError>("{} is a single array, so it has no {:?}", name, source.key);
    return {.contents = StoredArray::from_npy(std::move(file)), .is_npy_file = true};
  }
  if (holds_tensors(file) && source.path.extension() != ".json")
    fail<ValueError>("{} is safetensors, which can only give the features; save the {} with numpy.save", name, role);
  return open_text(std::move(file), source, role, /*is_converted=*/false);
}

Input Workspace::open_text(File file, const Source& source, std::string_view role, bool is_converted) {
  const std::string name = source.path.string();
  const bool edges = role == "edges";
  TextTable table(std::move(file),
                  is_converted ? TableHints{.header = true, .edges = edges, .separator = ',', .is_converted = true}
                               : TableHints{source.header, options.relabel, options.decimal_comma, edges,
                                            source.separator, source.skipped_lines});
  if (table.is_matrix_market() && role != "edges")
    fail<ValueError>("{} is MatrixMarket, which can only give the edges; save it with numpy.save", name);
  if (table.is_matrix_market()) return {std::move(table)};
  const TableLayout& layout = table.layout();
  if (const int64_t first = is_converted ? -1 : layout.first_skipped_line; first == layout.data_line) {
    note("{}: line {} was taken as a {}.", name, first, layout.headers.empty() ? "title" : "header");
  } else if (first > 0) {
    note("{}: lines {} to {} were taken as titles and headers.", name, first, layout.data_line);
  }
  if (layout.header_unsure)
    note("{}: its first row was taken as data; if it is a header, give --header {}.", name,
         input_name_.empty() ? role : input_name_);
  std::vector<size_t> chosen = source.key.empty() ? std::vector<size_t>() : table.columns_of(source.key);
  return {std::move(table), std::move(chosen)};
}

Input Workspace::as_table(const StoredArray& array, size_t axis) const {
  const Shape& shape = array.shape();
  if (shape.empty() || shape.size() > 2)
    fail<ValueError>("{} has the shape {}, but must have one or two dimensions", array.name(), shape_text(shape));
  const int64_t width = shape.size() == 1 ? 1 : shape[1 - axis];
  File file = File::scratch(writer.scratch_folder(), array.name());
  const auto write_piece = [&](const Array& piece, int64_t first) {
    const int64_t rows = piece.shape()[axis];
    const bool is_text = array.header().character_bytes > 0;
    const std::vector<int64_t> numbers = is_text ? std::vector<int64_t>() : ids_in(piece, array.name(), first);
    std::string text;
    for (int64_t i = 0; i < rows * width; ++i) {
      const int64_t element = axis == 0 ? i : i % width * rows + i / width;
      if (is_text) {
        append_quoted(text, elements<std::byte>(piece) + element * piece.dtype().bytes, array.header());
      } else {
        text += std::to_string(numbers[element]);
      }
      text += (i + 1) % width == 0 ? '\n' : '\t';
    }
    file.append(text.data(), std::ssize(text));
  };
  for_each_piece(array, "reading names", write_piece, axis);
  return {TextTable(std::move(file), {.header = false, .separator = '\t'})};
}

File Workspace::scratch_file() const {
  return File::scratch(writer.scratch_folder(), "a scratch file in " + writer.scratch_folder().parent_path().string());
}

ByteProgress Workspace::step(std::string title) const {
  return [this, title = std::move(title)](int64_t done, int64_t total) {
    if (options.progress) options.progress(title, done, total);
  };
}

void Workspace::for_each_piece(const StoredArray& array, std::string title,
                               const std::function<void(const Array&, int64_t)>& visit, size_t axis) const {
  const ByteProgress progress = step(std::move(title));
  const int64_t length = array.piece_length(axis);
  for (int64_t begin = 0, total = array.shape()[axis]; begin < total;) {
    const int64_t end = begin + std::min(length, total - begin);
    visit(array.read(begin, end, axis), begin);
    progress(begin = end, total);
  }
}

}  // namespace featcache
