#include "formats/text/text_stream.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/fail.h"

namespace featcache {

TextStream::TextStream(const File& file) : file_(file), most_at_once_(4 * file.size() + 64), input_(nullptr, gzclose) {
  const int descriptor = lseek(file.descriptor(), 0, SEEK_SET) == 0 ? fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0) : -1;
  input_.reset(gzdopen(descriptor, "rb"));
  if (!input_) {
    const int code = errno;
    if (descriptor >= 0) close(descriptor);
    fail<IoError>("cannot read {}: {}", file.path().string(), errno_text(code));
  }
  gzbuffer(input_.get(), std::min<size_t>(most_at_once_, 128 << 10));
  read_more(pending_, 4);
  if (pending_.starts_with("\xef\xbb\xbf")) pending_.erase(0, 3);
  if (!pending_.starts_with("\xff\xfe") && !pending_.starts_with("\xfe\xff")) return;
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1)
    fail<IoError>("{} is UTF-16, which this system's iconv lacks; save it as UTF-8", file.path().string());
  from_utf16_.reset(converter);
}

bool TextStream::read_more(std::string& bytes, size_t count) {
  count = std::min(count, most_at_once_);
  const size_t before = bytes.size();
  bytes.resize(before + count);
  const int received = gzread(input_.get(), bytes.data() + before, count);
  int code = Z_OK;
  gzerror(input_.get(), &code);
  if (code != Z_OK) {
    fail<IoError>("cannot read {}: {}", file_.path().string(),
                  code == Z_ERRNO       ? errno_text(errno)
                  : code == Z_BUF_ERROR ? "its gzip data is cut short"
                                        : "its gzip data is damaged");
  }
  file_.require_unchanged();
  bytes.resize(before + received);
  return received > 0;
}

bool TextStream::append_to(std::string& text, size_t bytes) {
  if (!from_utf16_) {
    const bool had_some = !pending_.empty();
    text += std::exchange(pending_, {});
    return read_more(text, bytes) || had_some;
  }
  const bool more = read_more(pending_, bytes);
  if (pending_.empty()) return false;
  char* from = pending_.data();
  size_t left = pending_.size();
  size_t room = 2 * left;
  text.resize(text.size() + room);
  char* to = text.data() + text.size() - room;
  if (iconv(from_utf16_.get(), &from, &left, &to, &room) == static_cast<size_t>(-1) && (errno != EINVAL || !more))
    fail<IoError>("cannot read {}: it starts as UTF-16, but does not go on so", file_.path().string());
  text.resize(text.size() - room);
  pending_.erase(0, pending_.size() - left);
  return true;
}

int64_t TextStream::position() const { return gzoffset(input_.get()); }

}  // namespace featcache
