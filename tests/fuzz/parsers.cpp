#include "fuzz/parsers.h"

#include <sys/mman.h>
#include <unistd.h>

#include <stdexcept>

#include "dataset/manifest.h"
#include "formats/pickle.h"
#include "formats/safetensors.h"
#include "formats/stored_array.h"
#include "formats/text/cells.h"
#include "formats/text/text_table.h"
#include "runtime/arrays.h"

namespace featcache::test {
namespace {

void require(bool condition, const char* what) {
  if (!condition) throw std::logic_error(what);
}

File file_with(std::string_view bytes) {
  const int descriptor = memfd_create("input", 0);
  require(write(descriptor, bytes.data(), bytes.size()) == std::ssize(bytes), "cannot write the input");
  File file = File::open("/proc/self/fd/" + std::to_string(descriptor));
  close(descriptor);
  return file;
}

/// Returns whether it was accepted.
template <class Parse>
bool accepts(const Parse& parse) {
  try {
    parse();
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void try_npy(std::string_view bytes) {
  accepts([&] {
    const StoredArray array = StoredArray::from_npy(file_with(bytes));
    require(array.header().data_end <= std::ssize(bytes), "the elements end after the file");
    for (size_t axis = 0; axis < array.shape().size(); ++axis)
      require(array.read(0, array.shape()[axis], axis).shape() == array.shape(), "the elements have another shape");
  });
}

void try_table(std::string_view bytes) {
  if (bytes.empty()) return;
  RecordReader(bytes, ',').take_number_pairs([](int64_t, int64_t, int64_t) { return true; });
  const auto bit = [&](int number) { return (bytes[0] >> number & 1) != 0; };
  accepts([&] {
    const TextTable table(file_with(bytes.substr(1)),
                          {bit(0) ? std::optional(bit(1)) : std::nullopt, bit(2), bit(3), bit(4)});
    for (const char* list : {"1-", "id,2"}) {
      accepts([&] { require(table.columns_of(list).back() < table.layout().width, "a column is beyond the width"); });
    }
    int64_t line = 0;
    table.for_each_row(
        [&](const TextTable::Rows& row) {
          require(std::exchange(line, row.line()) < row.line(), "the lines do not ascend");
          for (size_t column = 0; column < table.layout().width; ++column) {
            const std::optional<int64_t> whole = whole_number_in(row[column], row.decimal_mark());
            require(!whole || number_in(row[column], row.decimal_mark()) == static_cast<double>(*whole),
                    "a cell is two numbers");
          }
        },
        {});
  });
}

void try_manifest(std::string_view bytes) {
  Manifest manifest;
  if (!accepts([&] { manifest = Manifest::read_file(file_with(bytes)); })) return;
  require(manifest.num_nodes >= 0 && manifest.num_edges >= 0, "a count is negative");
  require(Manifest::read_file(file_with(manifest.text())).text() == manifest.text(), "it changes when it is saved");
}

void try_pickle(std::string_view bytes) {
  accepts([&] { require(Pickle(bytes).root()[1][0].text.size() <= bytes.size(), "a text is longer than the pickle"); });
}

void try_safetensors(std::string_view bytes) {
  accepts([&] { read_safetensors_index(file_with(bytes)); });
  accepts([&] {
    for (const auto& [name, tensor] : read_safetensors_header(file_with(bytes))) {
      require(8 < tensor.begin && tensor.begin <= tensor.end && tensor.end <= std::ssize(bytes),
              "a tensor lies outside the file");
      require(!tensor.dtype || byte_size(tensor.shape, *tensor.dtype) == tensor.end - tensor.begin,
              "a tensor has another size than its shape");
    }
  });
}

}  // namespace featcache::test
