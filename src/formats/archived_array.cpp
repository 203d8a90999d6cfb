#include "formats/archived_array.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/fail.h"
#include "formats/pickle.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

using Pickled = Pickle::Value;

/// Tensors lie outside it, but NumPy's arrays within.
constexpr int64_t kMaxPickleBytes = int64_t{64} << 20;

constexpr struct {
  std::string_view torch_name;
  std::string_view numpy_name;
  DType dtype;
} kPickledTypes[] = {{"BoolStorage", "b1", kBool},
                     {"ByteStorage", "u1", kUInt8},
                     {"CharStorage", "i1", {DType::Kind::kInt, 1}},
                     {"ShortStorage", "i2", {DType::Kind::kInt, 2}},
                     {"uint16", "u2", {DType::Kind::kUInt, 2}},
                     {"uint32", "u4", {DType::Kind::kUInt, 4}},
                     {"uint64", "u8", kUInt64},
                     {"IntStorage", "i4", kInt32},
                     {"LongStorage", "i8", kInt64},
                     {"HalfStorage", "f2", kFloat16},
                     {"BFloat16Storage", "", kBFloat16},
                     {"FloatStorage", "f4", kFloat32},
                     {"DoubleStorage", "f8", kFloat64}};

DType pickled_type(std::string_view name) {
  for (const auto& type : kPickledTypes) {
    if (!name.empty() && (name == type.torch_name || name == type.numpy_name)) return type.dtype;
  }
  fail<ValueError>("its type {:?} is not supported", name.substr(0, 40));
}

Shape integers_in(const Pickled& sequence) {
  Shape numbers;
  for (const Pickled* item : sequence.items) {
    if (item->kind != Pickled::Kind::kInteger) fail<ValueError>("it is no array, tensor or list of integers");
    numbers.push_back(item->number);
  }
  return numbers;
}

Shape pickled_shape(const Pickled& sequence) {
  constexpr size_t kMaxAxes = 64;
  if (sequence.items.size() > kMaxAxes) fail<ValueError>("it has more than {} dimensions", kMaxAxes);
  return integers_in(sequence);
}

/// Protocol 2 has no bytes, so they are written as text with a character for each.
std::string pickled_bytes(const Pickled& value) {
  if (!value.is_call_of("encode")) return std::string(value.text);
  const std::string_view text = value[1][0].text;
  std::string bytes;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto first = static_cast<uint8_t>(text[at]);
    bytes += static_cast<char>(first < 0x80 || at + 1 == text.size() ? first : first << 6 | (text[++at] & 0x3f));
  }
  return bytes;
}

class Archive {
 public:
  explicit Archive(const std::filesystem::path& path) : zip_(path) {
    for (const std::string& member : zip_.members()) {
      if (member.ends_with(".npy")) names_.push_back(member.substr(0, member.size() - 4));
      if (member.ends_with("/data.pkl")) torch_folder_ = member.substr(0, member.rfind('/'));
    }
    if (!names_.empty()) return;
    if (!torch_folder_) {
      fail<IoError>("{} is a zip archive, but no .npz or .pt file; unzip it, or save a spreadsheet as CSV",
                    path.string());
    }
    bytes_ = zip_.read(*torch_folder_ + "/data.pkl", kMaxPickleBytes);
    try {
      list_entries(pickle_.emplace(bytes_).root(), "");
    } catch (const ValueError& error) {
      fail<IoError>("cannot read the pickle in {}: {}", path.string(), error.what());
    }
  }

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

  [[nodiscard]] StoredArray open(const std::string& key, const std::filesystem::path& folder,
                                 const ByteProgress& progress) const {
    constexpr size_t kMaxListed = 20;
    const std::string path = zip_.path().string();
    const size_t index = key.empty() ? 0 : std::ranges::find(names_, key) - names_.begin();
    if (key.empty() ? names_.size() > 1 : index == names_.size()) {
      fail<ValueError>("{} has {}; choose one as FILE:NAME from: {}", path,
                       key.empty() ? "several arrays" : fmt::format("no array {:?}", key),
                       fmt::join(std::span(names_).first(std::min(names_.size(), kMaxListed)), ", "));
    }
    const std::string name = names_.empty() ? path : path + ":" + names_[index];
    if (!pickle_) return StoredArray::from_npy(zip_.unpack(names_[index] + ".npy", folder, name, progress));
    const Pickled& whole = names_.empty() ? pickle_->root() : *values_[index];
    const Pickled& value = whole.is_call_of("_rebuild_parameter") ? whole[1][0] : whole;
    try {
      if (value.is_call_of("_rebuild_tensor_v2") || value.is_call_of("_rebuild_tensor_v3"))
        return open_tensor(value, folder, name, progress);
      if (value.is_call_of("_rebuild_from_type_v2"))
        fail<ValueError>("it is a subclass of tensor, {}; save a plain one", value[1][1].text.substr(0, 40));
      if (value.kind == Pickled::Kind::kInteger) return {name, Array(Shape{value.number})};
      if (value.is_call_of("_reconstruct") && value.state != nullptr) return open_ndarray(*value.state, folder, name);
      if (value.kind != Pickled::Kind::kSequence) fail<ValueError>("it is no array, dense tensor or list of integers");
      return {name, Array(integers_in(value))};
    } catch (const ValueError& error) {
      fail<IoError>("cannot read {}: {}", name, error.what());
    }
  }

 private:
  /// The entries of a dict within the outermost one are called "OUTER/INNER".
  void list_entries(const Pickled& dict, const std::string& prefix) {
    for (size_t at = 0; at + 1 < dict.entries.size() && names_.size() < Pickle::kMaxSteps; at += 2) {
      const std::string name = prefix + std::string(dict.entries[at]->text.substr(0, 200));
      if (const Pickled* value = dict.entries[at + 1]; prefix.empty() && !value->entries.empty()) {
        list_entries(*value, name + '/');
      } else {
        names_.push_back(name);
        values_.push_back(value);
      }
    }
  }

  /// The call's arguments are the storage, an offset, the shape, the strides, two about gradients, in version 3 the
  /// dtype, and then perhaps flags that change what the stored numbers mean.
  [[nodiscard]] StoredArray open_tensor(const Pickled& call, const std::filesystem::path& folder,
                                        const std::string& name, const ByteProgress& progress) const {
    const Pickled& arguments = call[1];
    const Pickled& storage = arguments[0][0];
    const bool names_dtype = call.is_call_of("_rebuild_tensor_v3");
    if (!arguments[names_dtype ? 7 : 6].entries.empty())
      fail<ValueError>("it has its negative or conjugate bit set; save tensor.resolve_neg().resolve_conj()");
    NpyHeader header{pickled_type((names_dtype ? arguments[6] : storage[1]).text), pickled_shape(arguments[2])};
    const Shape strides = integers_in(arguments[3]);
    const int64_t bytes = byte_size(header.shape, header.dtype);
    const auto has_order = [&](bool fortran) {
      int64_t step = 1;
      for (size_t i = 0; i < strides.size() && bytes > 0; ++i) {
        const size_t axis = fortran ? i : strides.size() - 1 - i;
        if (header.shape[axis] > 1 && strides[axis] != step) return false;
        step *= header.shape[axis];
      }
      return true;
    };
    if (strides.size() != header.shape.size() || (!has_order(false) && !has_order(true)))
      fail<ValueError>("it has gaps; save tensor.contiguous()");
    header.fortran_order = !has_order(false);
    header.data_offset = byte_size({arguments[1].number}, header.dtype);
    if (__builtin_add_overflow(header.data_offset, bytes, &header.data_end)) fail<ValueError>("it is too large");
    const std::string order = torch_folder_.value_or("") + "/byteorder";
    header.big_endian = std::ranges::count(zip_.members(), order) > 0 && zip_.read(order, 16) == "big";
    const std::string member = fmt::format("{}/data/{}", torch_folder_.value_or(""), storage[2].text);
    return {zip_.unpack(member, folder, name, progress), header};
  }

  /// The state is a version, the shape, the dtype, whether the order is Fortran's, and the bytes.
  static StoredArray open_ndarray(const Pickled& state, const std::filesystem::path& folder, const std::string& name) {
    NpyHeader header{pickled_type(state[2][1][0].text), pickled_shape(state[1]), state[3].number != 0};
    header.big_endian = state[2].state != nullptr && (*state[2].state)[1].text == ">";
    header.data_end = byte_size(header.shape, header.dtype);
    const std::string bytes = pickled_bytes(state[4]);
    File file = File::scratch(folder, name);
    file.append(bytes.data(), std::ssize(bytes));
    return {std::move(file), header};
  }

  ZipArchive zip_;
  std::vector<std::string> names_;
  /// For a pickle, what each of those names.
  std::vector<const Pickled*> values_;
  std::optional<std::string> torch_folder_;
  std::string bytes_;
  std::optional<Pickle> pickle_;
};

}  // namespace

std::vector<std::string> archived_names(const std::filesystem::path& path) { return Archive(path).names(); }

StoredArray open_archived_array(const std::filesystem::path& path, const std::string& key,
                                const std::filesystem::path& folder, const ByteProgress& progress) {
  return Archive(path).open(key, folder, progress);
}

}  // namespace featcache
