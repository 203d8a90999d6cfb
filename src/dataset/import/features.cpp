#include "dataset/import/features.h"

#include "dataset/generate.h"
#include "dataset/import/node_values.h"
#include "dataset/import/parquet.h"
#include "runtime/arrays.h"
#include "storage/quantized_writer.h"

namespace featcache {
namespace {

TableLocation feature_location(const ImportOptions& options) {
  TableLocation location = options.more_features;
  location.files.insert(location.files.begin(), options.features.path);
  location.key = options.features.key;
  return location;
}

/// Whether only TableFiles can read it, or say why it cannot be read.
bool needs_table_files(const TableLocation& location) {
  if (location.files.size() > 1 || location.is_raw()) return true;
  const File file = File::open(location.files[0]);
  if (starts_as_npy(file)) return read_npy_header(file).quantized.has_value();
  const bool is_archive = file.read_text(std::min<int64_t>(file.size(), 2), 0) == "PK";
  return !is_archive && !is_parquet(file) && (holds_tensors(file) || file.path().extension() == ".npy");
}

bool is_usable_in_place(const Input& input, const StoredArray& array, const ImportOptions& options) {
  const Codec codec = array.table() != nullptr ? array.table()->format().codec : Codec::kNone;
  const bool keeps_dtype = !options.dtype || (*options.dtype == array.dtype() && codec == Codec::kNone);
  return (array.table() != nullptr || (input.is_npy_file && array.header().is_native())) && !options.copy_features &&
         keeps_dtype && (options.quantize == Codec::kNone || options.quantize == codec);
}

/// `path` may be the array's own, as the new file takes its place only at the end.
void write_quantized(Workspace& work, const StoredArray& array, const std::filesystem::path& path) {
  QuantizedWriter out(path, array.shape()[0], row_shape_of(array.shape()), work.options.quantize);
  const std::string name = work.options.features ? work.options.features.path.string() : "the features";
  const DType dtype = array.dtype() == kFloat64 ? kFloat64 : kFloat32;
  const bool is_half = array.dtype() == kFloat16 || array.dtype() == kBFloat16;
  work.for_each_piece(array, "quantising features", [&](const Array& piece, int64_t first) {
    const Array floats = is_half ? piece : as_floats(piece, dtype, name, first);
    try {
      out.append(floats);
    } catch (const ValueError& error) {
      fail<ValueError>("{}: {}", name, error.what());
    }
  });
  work.note("The features are quantised to {}. {}", codec_name(work.options.quantize), report_text(out.finish()));
}

void copy_codes(Workspace& work, const StoredArray& array, const TableFiles& table) {
  NewTableFile out(work.writer.add_file("features"), table.num_rows(), table.format());
  const Array piece = table.format().stored_rows(array.piece_length());
  const ByteProgress progress = work.step("writing features");
  for (int64_t first = 0; first < table.num_rows(); first += array.piece_length()) {
    const int64_t count = std::min(array.piece_length(), table.num_rows() - first);
    table.read(first, count, elements<void>(piece));
    out.write(first, count, piece.data());
    progress(first + count, table.num_rows());
  }
  out.publish();
}

void write_array(Workspace& work, const Input& input, const StoredArray& array) {
  const ImportOptions& options = work.options;
  const TableFiles* table = array.table();
  const Codec codec = table != nullptr ? table->format().codec : Codec::kNone;
  if (is_usable_in_place(input, array, options)) {
    work.writer.refer_to_features(feature_location(options), table == nullptr || table->is_one_npy());
    work.note("The features were not copied: keep {} where it is.", array.name());
  } else if (options.quantize != Codec::kNone && options.quantize != codec) {
    write_quantized(work, array, work.writer.add_file("features"));
  } else if (codec != Codec::kNone && !options.dtype) {
    copy_codes(work, array, *table);
  } else {
    copy_stored_array(work, array, work.writer.add_file("features"), options.dtype);
  }
}

}  // namespace

Input open_feature_input(Workspace& work) {
  const Source& source = work.options.features;
  const TableLocation location = feature_location(work.options);
  if (source.elements || !needs_table_files(location)) return work.open(source, "features");
  return {StoredArray(std::make_shared<TableFiles>(location))};
}

void write_features(Workspace& work, const std::optional<Input>& input, const std::optional<NodeTable>& table,
                    const Published& published, Nodes& nodes) {
  const ImportOptions& options = work.options;
  if (const StoredArray* array = input ? input->array() : nullptr; input && array != nullptr)
    return write_array(work, *input, *array);
  if (const std::optional<int64_t> width = options.random_features) {
    const DType dtype = options.dtype.value_or(kFloat32);
    work.writer.require_space(byte_size({nodes.count(), *width}, dtype));
    write_random_features(work.writer.add_file("features"), {nodes.count(), *width}, dtype, 0,
                          work.step("writing features"));
    work.note("The features are random numbers.");
  } else if (table) {
    write_feature_table(work, {&*table, 1}, nodes, work.writer.add_file("features"));
  } else if (published.write_features) {
    published.write_features(work, nodes);
  }
  const bool quantizes = options.quantize != Codec::kNone;
  const std::optional<std::filesystem::path> written = work.writer.find_file("features");
  if (!written && (options.dtype || quantizes))
    fail<ValueError>("{} is for the features, but there are none", quantizes ? "--quantize" : "--dtype");
  if (written && quantizes) write_quantized(work, StoredArray::from_npy(File::open(*written)), *written);
}

}  // namespace featcache
