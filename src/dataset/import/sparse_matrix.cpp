#include "dataset/import/sparse_matrix.h"

#include "dataset/import/elements.h"
#include "formats/archived_array.h"
#include "formats/zip_archive.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

/// Reads the elements of a list in turn.
template <class Element>
class ListCursor {
 public:
  explicit ListCursor(StoredArray list) : list_(std::move(list)) {
    if (list_.shape().size() != 1) fail<ValueError>("{} must have one dimension", list_.name());
  }

  [[nodiscard]] int64_t size() const { return list_.shape()[0]; }

  Element next() {
    if (at_ == piece_.size()) {
      if (end_ == size()) fail<ValueError>("{} is too short for its matrix", list_.name());
      const int64_t begin = std::exchange(end_, std::min(size(), end_ + kPieceLength));
      if constexpr (std::is_integral_v<Element>) {
        piece_ = ids_in(list_.read(begin, end_), list_.name(), begin);
      } else {
        piece_ = numbers_in(list_.read(begin, end_), list_.name());
      }
      at_ = 0;
    }
    return piece_[at_++];
  }

 private:
  static constexpr int64_t kPieceLength = int64_t{1} << 16;

  StoredArray list_;
  std::vector<Element> piece_;
  size_t at_ = 0;
  int64_t end_ = 0;
};

class SparseMatrix {
 public:
  SparseMatrix(const Workspace& work, const Source& source, std::vector<std::string> names, std::string prefix)
      : work_(work), path_(source.path), names_(std::move(names)), prefix_(std::move(prefix)) {
    ListCursor<int64_t> sizes(part("shape"));
    shape_ = {sizes.next(), sizes.next()};
    if (sizes.size() != 2 || shape_[0] < 0 || shape_[1] < 0) fail<ValueError>("{} has no shape of a matrix", name());
    if (!has("format")) return;
    // It is a NumPy string of three letters, which ends its file.
    const std::string stored = ZipArchive(path_).read(prefix_ + "format.npy", 4096);
    format_ = stored.substr(stored.find('\n') + 1);
    std::erase(format_, '\0');
    if (format_ != "csr" && format_ != "csc" && format_ != "coo")
      fail<ValueError>("{} is a sparse matrix in the format {:?}; save matrix.tocsr()", name(), format_.substr(0, 10));
  }

  [[nodiscard]] Input as_edges() const {
    File file = File::scratch(work_.writer.scratch_folder(), name());
    std::vector<int64_t> ends;
    const auto flush = [&] {
      file.append(ends.data(), std::ssize(ends) * 8);
      ends.clear();
    };
    const int64_t entries = for_each_entry([&](int64_t row, int64_t column) {
      ends.insert(ends.end(), {row, column});
      if (ends.size() >= kEntriesPerStep) flush();
    });
    flush();
    // In Fortran's order a shape of (2, E) has the ends of each edge side by side.
    const NpyHeader header{
        .dtype = kInt64, .shape = {2, entries}, .fortran_order = entries > 1, .data_end = 16 * entries};
    return {.contents = StoredArray(std::move(file), header), .matrix_shape = shape_};
  }

  /// Entries in one place are summed, as by SciPy.
  [[nodiscard]] Input as_dense() const {
    std::optional<ListCursor<double>> values;
    if (has("data")) values.emplace(part("data"));
    const NpyHeader header{.dtype = kFloat32, .shape = shape_, .data_end = byte_size(shape_, kFloat32)};
    if (shape_[1] > static_cast<int64_t>(kMaxColumns))
      fail<ValueError>("{} has {} columns, but at most {} can be made dense", name(), shape_[1], kMaxColumns);
    work_.writer.require_space(header.data_end);
    File file = File::scratch(work_.writer.scratch_folder(), name());
    file.resize(header.data_end);
    std::vector<float> row(shape_[1]);
    const int64_t row_bytes = shape_[1] * kFloat32.bytes;
    int64_t held = -1;
    const auto put_back = [&] {
      if (held >= 0) file.write(row.data(), row_bytes, held * row_bytes);
    };
    for_each_entry([&](int64_t wanted, int64_t column) {
      if (wanted != held) {
        put_back();
        file.read(row.data(), row_bytes, (held = wanted) * row_bytes);
      }
      row[column] += values ? static_cast<float>(values->next()) : 1;
    });
    put_back();
    return {StoredArray(std::move(file), header)};
  }

 private:
  static constexpr size_t kEntriesPerStep = size_t{1} << 16;

  [[nodiscard]] std::string name() const { return prefix_.empty() ? path_.string() : path_.string() + ':' + prefix_; }
  [[nodiscard]] bool has(const char* word) const { return std::ranges::count(names_, prefix_ + word) > 0; }
  [[nodiscard]] StoredArray part(const char* word) const {
    return open_archived_array(path_, prefix_ + word, work_.writer.scratch_folder(), work_.step("unpacking"));
  }

  /// In the order in which they are stored. Returns their number.
  template <class Visit>
  int64_t for_each_entry(const Visit& visit) const {
    const bool is_compressed = has("indptr");
    ListCursor<int64_t> major(part(is_compressed ? "indptr" : "row"));
    ListCursor<int64_t> minor(part(is_compressed ? "indices" : "col"));
    const ByteProgress progress = work_.step("reading a sparse matrix");
    int64_t line = -1;
    int64_t end_of_line = is_compressed ? major.next() : 0;
    if (end_of_line != 0) fail<ValueError>("the indptr of {} does not start at 0", name());
    for (int64_t entry = 0; entry < minor.size(); ++entry) {
      for (; is_compressed && entry >= end_of_line; ++line) {
        end_of_line = major.next();
        if (end_of_line < entry) fail<ValueError>("the indptr of {} does not ascend", name());
      }
      std::pair place{is_compressed ? line : major.next(), minor.next()};
      if (format_ == "csc") std::swap(place.first, place.second);
      if (!in_range(place.first, shape_[0]) || !in_range(place.second, shape_[1]))
        fail<ValueError>("{} has an entry at ({}, {}), outside its shape", name(), place.first, place.second);
      visit(place.first, place.second);
      if (entry % kEntriesPerStep == 0) progress(entry, minor.size());
    }
    return minor.size();
  }

  const Workspace& work_;
  std::filesystem::path path_;
  std::vector<std::string> names_;
  std::string prefix_;
  Shape shape_;
  /// Parts that do not say are by rows.
  std::string format_;
};

}  // namespace

std::optional<Input> open_sparse_matrix(const Workspace& work, const Source& source, std::string_view role) {
  const std::vector<std::string> names = archived_names(source.path);
  const auto has = [&](const std::string& name) { return std::ranges::count(names, name) > 0; };
  if (has(source.key)) return std::nullopt;
  const std::string stem = !source.key.empty()  ? source.key
                           : role == "edges"    ? "adj"
                           : role == "features" ? "attr"
                                                : "";
  std::vector<std::string> prefixes{stem, stem + '_', stem + '.', stem + "_matrix."};
  if (source.key.empty()) prefixes.emplace_back();
  for (const std::string& prefix : prefixes) {
    if (!has(prefix + "shape") || !(has(prefix + "indptr") || has(prefix + "row") || has(prefix + "format"))) continue;
    const SparseMatrix matrix(work, source, names, prefix);
    return role == "edges" ? matrix.as_edges() : matrix.as_dense();
  }
  return std::nullopt;
}

}  // namespace featcache
