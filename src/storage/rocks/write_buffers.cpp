#include "storage/rocks/write_buffers.h"

#include <algorithm>
#include <vector>

#include "base/mutex.h"
#include "base/process.h"

namespace featcache::rocks {

struct WriteBuffer::All {
  Mutex mutex;
  std::vector<WriteBuffer*> buffers GUARDED_BY(mutex);
  int64_t bytes GUARDED_BY(mutex) = 0;

  void set(WriteBuffer& buffer, int64_t size) REQUIRES(mutex) {
    bytes += size - buffer.charge_.bytes();
    buffer.charge_.set(size);
  }
};

WriteBuffer::WriteBuffer(std::function<bool()> try_flush)
    : all_(process_instance<All>()), try_flush_(std::move(try_flush)) {
  const Lock lock(all_.mutex);
  all_.buffers.push_back(this);
}

WriteBuffer::~WriteBuffer() {
  const Lock lock(all_.mutex);
  all_.set(*this, 0);
  std::erase(all_.buffers, this);
}

void WriteBuffer::resize(int64_t bytes) {
  const Lock lock(all_.mutex);
  all_.set(*this, bytes);
  if (all_.bytes <= kWriteBufferBytes) return;
  std::ranges::sort(all_.buffers, std::greater(), [](const WriteBuffer* buffer) { return buffer->charge_.bytes(); });
  for (WriteBuffer* buffer : all_.buffers) {
    if (all_.bytes > kWriteBufferBytes && buffer->try_flush_()) all_.set(*buffer, 0);
  }
}

}  // namespace featcache::rocks
