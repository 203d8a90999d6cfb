// Properties of the parsers, on seeded random input.
#include "fuzz/parsers.h"

#include "dataset/manifest.h"
#include "formats/stored_array.h"
#include "formats/text/cells.h"
#include "formats/text/text_table.h"
#include "runtime/arrays.h"
#include "support/reference.h"
#include "support/table_kinds.h"

namespace featcache::test {
namespace {

using Cells = std::vector<std::vector<std::string>>;

class Parsers : public testing::Test {
 protected:
  TextTable table_of(const std::string& text, const TableHints& hints = {}) {
    write_file(path_, text);
    return {File::open(path_), hints};
  }
  static Cells cells_of(const TextTable& table, Ids* lines = nullptr) {
    Cells cells;
    table.for_each_row(
        [&](const TextTable::Rows& row) {
          cells.emplace_back();
          for (size_t column = 0; column < table.layout().width; ++column) cells.back().emplace_back(row[column]);
          if (lines != nullptr) lines->push_back(row.line());
        },
        {});
    return cells;
  }
  template <class T>
  T any_of(const std::vector<T>& choices) {
    return choices[dice_.between(0, std::ssize(choices) - 1)];
  }
  bool chance(int64_t one_in) { return dice_.between(1, one_in) == 1; }

  Dice dice_{8};
  TempFolder folder_;
  const std::filesystem::path path_ = folder_ / "input";
};

TEST_F(Parsers, ATableGivesItsCellsAndLinesHoweverItIsWritten) {
  for (int round = 0; round < 600; ++round) {
    const std::string separator = any_of<std::string>({",", ", ", ";", "\t", " ", "   "});
    const std::string line_end = any_of<std::string>({"\n", "\r\n", "\r"});
    const bool quoted = chance(3);
    const bool trailing = chance(5);
    const int64_t width = dice_.between(2, 6);
    std::string text = chance(4) ? "\xef\xbb\xbf" : "";
    int64_t line = 0;
    const auto add_line = [&](const std::string& contents) { text += contents + line_end, ++line; };
    const auto add_row = [&](const std::vector<std::string>& row) {
      std::string contents;
      for (const std::string& cell : row) contents += fmt::format("{0}{1}{0}{2}", quoted ? "\"" : "", cell, separator);
      add_line(contents.substr(0, contents.size() - (trailing ? 0 : separator.size())));
    };
    if (chance(3)) add_line("# a \"comment, with; all\tsorts");
    if (chance(3)) add_line("Export");
    if (chance(2)) add_row(std::vector<std::string>(width, "name"));
    // The last are long enough for several rounds of parts.
    Cells cells(round < 596 ? dice_.between(3, 30) : 150'000);
    Ids lines;
    for (std::vector<std::string>& row : cells) {
      if (chance(10)) add_line(any_of<std::string>({"", "  ", "% note"}));
      while (std::ssize(row) < width) row.push_back(std::to_string(dice_.between(-99, 999'999)));
      add_row(row);
      lines.push_back(line);
    }
    if (chance(2)) text.resize(text.size() - line_end.size());
    Ids found_lines;
    ASSERT_TRUE(cells_of(table_of(text), &found_lines) == cells) << text.substr(0, 2000);
    ASSERT_TRUE(found_lines == lines) << text.substr(0, 2000);
  }
}

TEST_F(Parsers, NumberPairsAreWhatTheirRecordsHold) {
  std::string text;
  const auto number = [&] {
    std::string digits;
    for (int64_t count = dice_.between(chance(20) ? 0 : 1, 18); count > 0; --count)
      digits += static_cast<char>(dice_.between('0', '9'));
    if (chance(20))
      digits.insert(dice_.between(0, std::ssize(digits)),
                    any_of<std::string>({"/", ":", "-", "\xb5", "\xff", ",", " "}));
    return digits;
  };
  for (int row = 0; row < 5000; ++row)
    text += number() + "," + number() + any_of<std::string>({"\n", "\r\n", "\n", "\r"});
  RecordReader fast(text, ',');
  RecordReader plain(text, ',');
  Record record;
  Record other;
  int64_t taken = 0;
  do {
    fast.take_number_pairs([&](int64_t first, int64_t second, int64_t line) {
      EXPECT_TRUE(plain.next(record) && record.cells.size() == 2 && record.line == line);
      EXPECT_TRUE(whole_number_in(record.cells[0], '.') == first && whole_number_in(record.cells.back(), '.') == second)
          << record.text;
      return ++taken > 0;
    });
    ASSERT_EQ(plain.next(record), fast.next(other));
    ASSERT_EQ(std::tie(record.text, record.line), std::tie(other.text, other.line));
  } while (record.text.data() + record.text.size() + 2 < text.data() + text.size());
  EXPECT_GT(taken, 2000);
}

TEST_F(Parsers, AQuotedCellMayHoldSeparatorsAndLineEndsAcrossParts) {
  std::string text;
  for (int row = 0; row < 60'000; ++row) text += std::to_string(row) + ",\"a,\r\n\"\"b\"\"\n#c\"\r\n";
  Ids lines;
  const Cells cells = cells_of(table_of(text), &lines);
  ASSERT_EQ(cells.size(), 60'000);
  for (int row = 0; row < 60'000; ++row) {
    ASSERT_EQ(cells[row], (std::vector<std::string>{std::to_string(row), "a,\r\n\"\"b\"\"\n#c"}));
    ASSERT_EQ(lines[row], 3 * row + 1);
  }
}

TEST_F(Parsers, ATableBeyondALimitIsRefused) {
  EXPECT_RAISES(ValueError, cells_of(table_of("1,2\n3,4\n" + std::string(6 << 20, '7'))), "line 3", "longer than");
  EXPECT_RAISES(ValueError, cells_of(table_of("1,2\n3,4\n5,\"6\n7,8\n")), "line 3", "never closed");
  EXPECT_RAISES(ValueError, cells_of(table_of("1" + std::string(kMaxColumns, ',') + "1\n")), "line 1",
                "262144 columns");
}

TEST_F(Parsers, WholeNumbersAreExactOrRefused) {
  for (int round = 0; round < 2000; ++round) {
    const int64_t value = dice_.between(-1'000'000'000, 1'000'000'000) * (round % 2 == 0 ? 1 : 4'000'000'007);
    ASSERT_EQ(whole_number_in(std::to_string(value), '.'), value);
    ASSERT_EQ(whole_number_in(std::to_string(value) + ",00", ','), value);
    ASSERT_EQ(whole_number_in(fmt::format("{:.18e}", static_cast<double>(value)), '.').value_or(value), value);
  }
  EXPECT_EQ(whole_number_in("1.200000000000000000e+01", '.'), 12);
  for (const char* cell : {"", "+", ".", "1.5", "1e-1", "9223372036854775808", "1.23457E+11", "0x10", "1 2", "nan",
                           "+-1", "4503599627370496.25", "1.00000000000000000001"})
    EXPECT_EQ(whole_number_in(cell, '.'), std::nullopt) << cell;
  EXPECT_EQ(number_in("1e999", '.'), std::nullopt);
}

TEST_F(Parsers, AnyNpyFileGivesItsElementsAlongAnyAxis) {
  for (int round = 0; round < 200; ++round) {
    const Shape shape{dice_.between(0, 4), dice_.between(1, 4), dice_.between(1, 3)};
    const bool fortran = chance(2);
    const bool big_endian = chance(2);
    const auto value_at = [&](int64_t i, int64_t j, int64_t k) {
      return std::string{static_cast<char>(i), static_cast<char>(4 * j + k)};
    };
    std::string data(2 * shape[0] * shape[1] * shape[2], '\0');
    const auto axis = static_cast<size_t>(dice_.between(0, 2));
    const int64_t begin = dice_.between(0, shape[axis]);
    std::string expected;
    for (int64_t at = 0; at < std::ssize(data) / 2; ++at) {
      const Shape index{at / shape[2] / shape[1], at / shape[2] % shape[1], at % shape[2]};
      std::string value = value_at(index[0], index[1], index[2]);
      if (index[axis] >= begin) expected += value;
      if (big_endian) std::swap(value[0], value[1]);
      data.replace(2 * (fortran ? index[0] + shape[0] * (index[1] + shape[1] * index[2]) : at), 2, value);
    }
    write_file(path_, npy_bytes(fmt::format("{{'shape': {}, 'descr': '{}i2', 'fortran_order': {}}}", shape_text(shape),
                                            big_endian ? '>' : '<', fortran ? "True" : "False"),
                                data, static_cast<int>(dice_.between(1, 3))));
    ASSERT_EQ(bytes_of(StoredArray::from_npy(File::open(path_)).read(begin, shape[axis], axis)), expected);
  }
}

TEST_F(Parsers, AManifestKeepsAnyPathAndRefusesDeepNesting) {
  for (int round = 0; round < 100; ++round) {
    Manifest manifest{dice_.between(0, INT64_MAX - 1), dice_.between(0, 9), {{"indptr", "a"}}};
    for (int letter = 0; letter < 9; ++letter) manifest.files["indices"] += static_cast<char>(dice_.between(1, 127));
    write_file(path_, manifest.text());
    const Manifest read = Manifest::read_file(File::open(path_));
    ASSERT_EQ(std::tie(read.num_nodes, read.num_edges, read.files),
              std::tie(manifest.num_nodes, manifest.num_edges, manifest.files));
  }
  write_file(path_, std::string(400'000, '[') + std::string(400'000, ']'));
  EXPECT_RAISES(IoError, Manifest::read_file(File::open(path_)), "nested more than 64");
}

TEST_F(Parsers, DamagedInputIsAcceptedOrRefused) {
  using namespace std::string_literals;
  const std::pair<void (*)(std::string_view), std::string> samples[] = {
      {try_npy, npy_bytes("{'descr': [('a', '<i2', (1,))], 'fortran_order': True, 'shape': (2, 3)}", "0123456789ab")},
      {try_table, "0Title\r\n# note\nid;\"a \"\"b\"\"\";c\n1;0,5;NA\n2.0;1E+12;\"x\ny\"\n3;4;5\n"},
      {try_table, "4a b\nb c\n#c d\n"},
      {try_manifest, Manifest{3, 4, {{"indptr", "a"}, {"indices", "b"}}}.text()},
      {try_manifest,
       R"({"format":"featcache-dataset","version":2,"num_nodes":1,"num_edges":0,"files":{"indptr":"a","indices":"b"},)"
       R"("features":{"files":["c","d"],"dtype":"int8","row_shape":[3],"offset":1}})"},
      {try_manifest, R"({"format":"featcache-dataset","version":2,"types":[{"type":["a","b","a"],"count":1,)"
                     R"("files":{"indptr":"a","indices":"b"},"features":{"x":{"files":["c"]}}}]})"},
      {try_npy, npy_bytes("{'descr': [('featcache_float8_v1', '|u1', (0, 3)), ('codes', '|u1', (3,))], "
                          "'fortran_order': False, 'shape': (2,)}",
                          "012345")},
      {try_safetensors,
       safetensors_bytes(R"({"a":{"dtype":"F16","shape":[2,1],"data_offsets":[0,4]},"__metadata__":{}})", "0123")},
      {try_pickle, "\x80\2}q\0(X\1\0\0\0acm\nf\nK\1\x85Rq\1(K\1h\0tbu."s}};
  for (const auto& [attempt, sample] : samples) {
    for (int round = 0; round < 500; ++round) {
      std::string bytes = sample;
      for (int64_t edits = dice_.between(0, 4); edits > 0 && !bytes.empty(); --edits) {
        const auto place = [&] { return dice_.between(0, std::ssize(bytes) - 1); };
        const std::string other = chance(2) ? bytes.substr(place(), dice_.between(0, 6))
                                            : std::string(1, static_cast<char>(dice_.between(0, 255)));
        bytes.replace(place(), dice_.between(0, 3), other);
      }
      ASSERT_NO_THROW(attempt(bytes)) << testing::PrintToString(bytes);
    }
  }
}

}  // namespace
}  // namespace featcache::test
