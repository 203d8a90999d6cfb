#pragma once

#include <iconv.h>
#include <zlib.h>

#include <memory>
#include <string>

#include "io/file.h"

namespace featcache {

/// A file's text, without its gzip and its byte-order mark. UTF-16 becomes UTF-8; other bytes stay as they are.
class TextStream {
 public:
  /// Starts at the file's beginning. The file must outlive the stream, and have no other.
  explicit TextStream(const File& file);

  /// Appends up to about that many bytes. Returns false at the end, and throws an IoError for a damaged file.
  bool append_to(std::string& text, size_t bytes);
  /// In the file as it is stored.
  [[nodiscard]] int64_t position() const;

 private:
  bool read_more(std::string& bytes, size_t count);

  const File& file_;
  /// So that a small file gets small buffers.
  size_t most_at_once_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> input_;
  std::unique_ptr<void, int (*)(iconv_t)> from_utf16_{nullptr, iconv_close};
  /// Read, and not yet handed on.
  std::string pending_;
};

}  // namespace featcache
