#include "bridge.h"
#include "runtime/row_format.h"

namespace featcache::python {

void bind_out_of_core(nb::module_& module) {
  using Path = const std::filesystem::path&;
  using Text = const std::string&;
  nb::class_<RowWriter>(module, "RowWriter")
      .def_static(
          "create",
          [](Path file, int64_t num_rows, const Shape& row_shape, Text dtype, Text memory) {
            return RowWriter(file, num_rows, row_shape, dtype_named(dtype), {memory});
          },
          Working())
      .def(
          "write",
          [](RowWriter& writer, const Array& ids, const Array& rows, Stream stream) {
            writer.write(ids, rows, stream);
          },
          Working())
      .def("close", &RowWriter::close, Working());
  module.def(
      "quantize",
      [](const FeatureHandle& input, Path file, Text codec, Text memory) {
        const QuantizeReport report = quantize(input.feature, file, codec_named(codec), {memory});
        return std::tuple(report.max_error, report.rms_error, report.relative_error, report.row_bytes);
      },
      Waiting());
  module.def(
      "propagate",
      [](const Graph& graph, const FeatureHandle& input, Path file, Reduce reduce, const std::optional<Array>& weights,
         const std::optional<std::string>& dtype, Text memory, Stream stream) {
        return FeatureHandle{
            propagate(graph, input.feature, file, {reduce, weights, dtype_named(dtype), memory}, stream)};
      },
      Waiting());
}

}  // namespace featcache::python
