// Reading and writing the header, declared in npy.h.
#include <algorithm>
#include <bit>
#include <charconv>

#include "base/fail.h"
#include "formats/npy.h"
#include "formats/python_literal.h"
#include "runtime/arrays.h"
#include "runtime/codes.h"

namespace featcache {
namespace {

static_assert(std::endian::native == std::endian::little);

using Kind = PythonLiteral::Kind;

constexpr std::string_view kCodecFieldPrefix = "featcache_";
constexpr std::string_view kCodecFieldVersion = "_v1";
constexpr int64_t kMaxHeaderBytes = int64_t{1} << 20;
constexpr size_t kMaxDimensions = 64;
constexpr std::pair<char, DType::Kind> kTypeCodes[] = {{'b', DType::Kind::kBool},    {'i', DType::Kind::kInt},
                                                       {'u', DType::Kind::kUInt},    {'f', DType::Kind::kFloat},
                                                       {'c', DType::Kind::kComplex}, {'V', DType::Kind::kOpaque}};

struct ElementType {
  DType dtype;
  bool big_endian = false;
  int64_t character_bytes = 0;
};

Shape parse_shape(const PythonLiteral& literal) {
  if (literal.kind == Kind::kInteger) return {literal.number};
  const auto is_integer = [](const PythonLiteral& item) { return item.kind == Kind::kInteger; };
  if (literal.kind != Kind::kTuple || !std::ranges::all_of(literal.items, is_integer)) {
    fail<ValueError>("the shape is not a tuple of integers");
  }
  if (literal.items.size() > kMaxDimensions) fail<ValueError>("the shape has more than {} dimensions", kMaxDimensions);
  Shape shape;
  for (const PythonLiteral& item : literal.items) shape.push_back(item.number);
  return shape;
}

bool is_valid_size(char code, int64_t size) {
  const bool power_of_two = size > 0 && std::has_single_bit(static_cast<uint64_t>(size));
  switch (code) {
    case 'b': return size == 1;
    case 'i':
    case 'u': return power_of_two && size <= 8;
    case 'f': return power_of_two && size >= 2 && size <= 16;
    case 'c': return power_of_two && size >= 8 && size <= 32;
    case 'm':
    case 'M': return size == 8;
    case 'S':
    case 'U':
    case 'V': return size >= 0 && size <= INT32_MAX;
    default: return false;
  }
}

/// From a string such as "<f4", "|S10" or "<M8[ns]".
ElementType parse_type_string(std::string_view text) {
  const bool big_endian = text.starts_with('>');
  if (text.find_first_of("<>|=") == 0) text.remove_prefix(1);
  if (text.starts_with('O')) fail<ValueError>("it holds pickled Python objects; save an array of numbers");
  const char code = text.empty() ? '\0' : text[0];
  if (code == 'm' || code == 'M') text = text.substr(0, text.find('['));
  int64_t size = -1;
  const char* end = text.data() + text.size();
  if (text.empty() || std::from_chars(text.data() + 1, end, size).ptr != end || !is_valid_size(code, size)) {
    fail<ValueError>("the type {:?} is not one of NumPy's", text.substr(0, 40));
  }
  const auto* known = std::ranges::find(kTypeCodes, code, &std::pair<char, DType::Kind>::first);
  const DType dtype{known != std::end(kTypeCodes) ? known->second : DType::Kind::kOpaque,
                    code == 'U' ? 4 * size : size};
  return {dtype, big_endian && dtype.bytes > 1 && code != 'S' && code != 'V', code == 'U' ? 4 : code == 'S' ? 1 : 0};
}

/// A record is a list of (name, type) or (name, type, shape). Its padding is listed as fields without a name.
ElementType parse_type(const PythonLiteral& descr) {
  if (descr.kind == Kind::kString) return parse_type_string(descr.text);
  if (descr.kind != Kind::kList) fail<ValueError>("the type is neither a string nor a list of fields");
  ElementType record{{DType::Kind::kOpaque, 0}};
  for (const PythonLiteral& field : descr.items) {
    if (field.kind != Kind::kTuple || field.items.size() < 2 || field.items.size() > 3) {
      fail<ValueError>("a field of the type is not (name, type) or (name, type, shape)");
    }
    const ElementType type = parse_type(field.items[1]);
    if (descr.items.size() == 1 && field.items.size() == 2 && field.items[0].text == "bfloat16" &&
        type.dtype.bytes == 2)
      return {kBFloat16, type.big_endian};
    if (type.dtype.bytes == 0) continue;
    const int64_t bytes = byte_size(field.items.size() == 3 ? parse_shape(field.items[2]) : Shape(), type.dtype);
    if (__builtin_add_overflow(record.dtype.bytes, bytes, &record.dtype.bytes))
      fail<ValueError>("the type is too large");
    record.big_endian |= type.big_endian;
  }
  return record;
}

/// For a type that has passed `parse_type`. See `NpyHeader::quantized`.
std::optional<RowFormat> parse_codec(const PythonLiteral& descr) {
  if (descr.kind != Kind::kList || descr.items.empty() || descr.items[0].items.size() != 3) return std::nullopt;
  const std::vector<PythonLiteral>& field = descr.items[0].items;
  std::string_view name = field[0].text;
  if (!name.starts_with(kCodecFieldPrefix)) return std::nullopt;
  const Shape shape = parse_shape(field[2]);
  if (shape.empty() || shape[0] != 0) return std::nullopt;
  if (!name.ends_with(kCodecFieldVersion))
    fail<ValueError>("its rows are stored as {:?}, but this featcache reads only version 1; use a newer one",
                     name.substr(0, 40));
  name = name.substr(0, name.size() - kCodecFieldVersion.size());
  return RowFormat{row_shape_of(shape), kFloat32,
                   codec_named(name.substr(std::min(name.size(), kCodecFieldPrefix.size()), 40))};
}

const PythonLiteral& entry(const PythonLiteral& dict, std::string_view key) {
  // As in Python, the last of repeated keys counts.
  for (size_t i = dict.items.size(); i >= 2; i -= 2) {
    if (dict.items[i - 2].kind == Kind::kString && dict.items[i - 2].text == key) return dict.items[i - 1];
  }
  fail<ValueError>("'{}' is missing", key);
}

NpyHeader parse_header(std::string_view text, int64_t data_offset) {
  const PythonLiteral dict = parse_python_literal(text);
  if (dict.kind != Kind::kDict) fail<ValueError>("it is not a dict");
  const ElementType type = parse_type(entry(dict, "descr"));
  const PythonLiteral& order = entry(dict, "fortran_order");
  if (order.kind != Kind::kBool) fail<ValueError>("'fortran_order' is neither True nor False");

  NpyHeader header{.dtype = type.dtype, .shape = parse_shape(entry(dict, "shape")), .data_offset = data_offset};
  const int64_t bytes = byte_size(header.shape, header.dtype);
  if (__builtin_add_overflow(data_offset, bytes, &header.data_end)) fail<ValueError>("the shape is too large");
  const auto long_axes = std::ranges::count_if(header.shape, [](int64_t extent) { return extent > 1; });
  header.fortran_order = order.number != 0 && long_axes > 1 && bytes > 0;
  header.character_bytes = type.character_bytes;
  header.big_endian = type.big_endian && bytes > 0;
  header.quantized = parse_codec(entry(dict, "descr"));
  if (const std::optional<RowFormat>& format = header.quantized) {
    if (header.shape.size() != 1 || type.big_endian || type.dtype.bytes != format->row_bytes()) {
      fail<ValueError>("rows of {} are little-endian records of {} bytes in one dimension, but it has {} of {} bytes",
                       format->text(), format->row_bytes(), shape_text(header.shape), type.dtype.bytes);
    }
  }
  return header;
}

std::string type_literal(DType dtype) {
  if (dtype == kBFloat16) return "[('bfloat16', '<u2')]";
  const auto* known = std::ranges::find(kTypeCodes, dtype.kind, &std::pair<char, DType::Kind>::second);
  const char code = known != std::end(kTypeCodes) ? known->first : 'V';
  return fmt::format("'{}{}{}'", dtype.bytes == 1 || code == 'V' ? '|' : '<', code, dtype.bytes);
}

std::string tuple_literal(const Shape& shape) {
  std::string extents;
  for (const int64_t extent : shape) extents += fmt::format("{}, ", extent);
  return "(" + extents + ")";
}

std::string quantized_type_literal(const RowFormat& format) {
  return fmt::format("[('{}{}{}', '|u1', {}), {}('codes', '|u1', ({},))]", kCodecFieldPrefix, codec_name(format.codec),
                     kCodecFieldVersion, tuple_literal(with_rows(0, format.row_shape)),
                     has_scale(format.codec) ? "('scale', '<f4'), ('offset', '<f4'), " : "",
                     format.row_bytes() - codes_offset(format.codec));
}

/// The dict with what goes before and after it, in at least that version of the format.
std::string framed(const std::string& dict, char version) {
  const int64_t bytes = round_up(std::ssize(dict) + 13, kNpyDataOffset);
  if (version == 1 && bytes > UINT16_MAX) version = 2;
  const int64_t length_bytes = version == 1 ? 2 : 4;
  const int64_t length = bytes - std::ssize(kNpyMagic) - 2 - length_bytes;
  std::string header(kNpyMagic);
  header += {version, 0};
  header.append(reinterpret_cast<const char*>(&length), length_bytes);
  header += dict;
  header.resize(bytes - 1, ' ');
  return header + '\n';
}

std::string header_of_type(const std::string& type, const Shape& shape) {
  return framed(fmt::format("{{'descr': {}, 'fortran_order': False, 'shape': {}}}", type, tuple_literal(shape)), 1);
}

}  // namespace

RowFormat NpyHeader::row_format() const { return quantized.value_or(RowFormat{row_shape_of(shape), dtype}); }

NpyHeader read_npy_header(const File& file) {
  const std::string path = file.path().string();
  const std::string start = file.read_text(std::min<int64_t>(file.size(), std::ssize(kNpyMagic)), 0);
  if (start.starts_with("PK")) fail<IoError>("{} is a zip archive such as .npz, not a .npy file; unzip it first", path);
  if (start.empty() || !kNpyMagic.starts_with(start)) fail<IoError>("{} is not a .npy file", path);

  const std::string version = file.read_text(2, std::ssize(kNpyMagic));
  if (version[0] < 1 || version[0] > 3 || version[1] != 0) {
    fail<IoError>("{} has .npy version {}.{}, but only 1.0 to 3.0 can be read", path, static_cast<uint8_t>(version[0]),
                  static_cast<uint8_t>(version[1]));
  }
  const int64_t length_offset = std::ssize(kNpyMagic) + 2;
  const int64_t length_bytes = version[0] == 1 ? 2 : 4;
  int64_t length = 0;
  file.read(&length, length_bytes, length_offset);
  if (length > kMaxHeaderBytes) fail<IoError>("cannot use the header of {}: it claims {} bytes", path, length);

  const int64_t text_offset = length_offset + length_bytes;
  try {
    NpyHeader header = parse_header(file.read_text(length, text_offset), text_offset + length);
    file.require_size(header.data_end);
    return header;
  } catch (const ValueError& error) {
    fail<IoError>("cannot use the header of {}: {}", path, error.what());
  }
}

NpyHeader read_table_header(const File& file) {
  NpyHeader header = read_npy_header(file);
  require_rows(header.shape, file.path().string());
  if (!header.is_native()) {
    fail<ValueError>("{} is {}, so its rows cannot be served as they lie; convert it with `featcache import`",
                     file.path().string(), header.fortran_order ? "in Fortran order" : "big-endian");
  }
  return header;
}

std::string npy_header_for(const Shape& shape, DType dtype) { return header_of_type(type_literal(dtype), shape); }

std::string npy_header_for(int64_t num_rows, const RowFormat& format) {
  if (format.is_quantized()) return header_of_type(quantized_type_literal(format), {num_rows});
  return npy_header_for(with_rows(num_rows, format.row_shape), format.dtype);
}

File create_npy(const std::filesystem::path& path, const Shape& shape, DType dtype) {
  const std::string header = npy_header_for(shape, dtype);
  File file = File::create(path);
  file.append(header.data(), std::ssize(header));
  return file;
}

std::string header_for_copy(const File& file, const NpyHeader& header, uint64_t salt) {
  constexpr uint64_t kSpacings = 3800;  // They fit one block beside any but a record's type.
  const std::string original = file.read_text(header.data_offset, 0);
  const char version = original[kNpyMagic.size()];
  const size_t start = kNpyMagic.size() + (version == 1 ? 4 : 6);
  const size_t brace = original.rfind('}');
  const size_t end = original.find_last_not_of(' ', brace - 1) + 1;
  const uint64_t step = 1 + mix(checksum(salt, original.data(), header.data_offset)) % (kSpacings - 1);
  return framed(original.substr(start, end - start) + std::string((brace - end + step) % kSpacings, ' ') + "}",
                version);
}

}  // namespace featcache
