#include "base/named_descriptor.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>

#include "base/checksum.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "base/thread_pool.h"

namespace featcache {
namespace {

constexpr std::chrono::milliseconds kPause(2);
/// A name that is bound but takes no connections is about to, or is about to go. After so many pauses it is neither.
constexpr int kMostPauses = 5000;

struct SocketAddress {
  explicit SocketAddress(const std::string& name) {
    // The path starts with a NUL, which makes it abstract.
    const char* end = fmt::format_to(address.sun_path + 1, "featcache/{}/{:016x}", geteuid(),
                                     checksum_of(name.data(), std::ssize(name)));
    length = static_cast<socklen_t>(end - reinterpret_cast<const char*>(&address));
  }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t length = 0;
};

/// One byte, and with it one descriptor.
struct DescriptorMessage {
  DescriptorMessage() {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control;
    header.msg_controllen = sizeof control;
  }
  DescriptorMessage(const DescriptorMessage&) = delete;
  DescriptorMessage& operator=(const DescriptorMessage&) = delete;

  char byte = 0;
  iovec data = {&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header = {};
};

/// An abstract socket has no permissions, so both ends check.
bool is_same_user(const OwnDescriptor& connection) {
  ucred peer = {};
  socklen_t length = sizeof peer;
  return getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == geteuid();
}

bool send_descriptor(const OwnDescriptor& connection, int descriptor) {
  DescriptorMessage message;
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof descriptor);
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
  return sendmsg(connection.get(), &message.header, MSG_NOSIGNAL) == 1;
}

}  // namespace

NamedDescriptor::NamedDescriptor(std::string name, const std::function<OwnDescriptor()>& make)
    : name_(std::move(name)), stop_([] { return eventfd(0, EFD_CLOEXEC); }) {
  if (!stop_) fail_with_errno();
  for (int pauses = 0; !try_to_take_the_name() && !try_to_join(); ++pauses) {
    if (pauses == kMostPauses)
      fail<IoError>("cannot share {:?}: a process holds that name but does not answer; choose another", name_);
    check_interrupt();
    std::this_thread::sleep_for(kPause);
  }
  if (!file_) file_ = make();
  answering_ = start_thread([this] { answer_newcomers(); });
}

NamedDescriptor::~NamedDescriptor() {
  eventfd_write(stop_.get(), 1);
  answering_.join();
}

void NamedDescriptor::fail_with_errno() const {
  const int error = errno;
  fail<IoError>("cannot share {:?} with other processes: {}", name_, errno_text(error));
}

OwnDescriptor NamedDescriptor::new_socket() const {
  OwnDescriptor made([] { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (!made) fail_with_errno();
  return made;
}

bool NamedDescriptor::try_to_take_the_name() {
  OwnDescriptor listener = new_socket();
  const SocketAddress address(name_);
  if (bind(listener.get(), address.get(), address.length) != 0) {
    if (errno != EADDRINUSE) fail_with_errno();
    return false;
  }
  if (listen(listener.get(), SOMAXCONN) != 0) fail_with_errno();
  listener_ = std::move(listener);
  return true;
}

bool NamedDescriptor::try_to_join() {
  const OwnDescriptor connection = new_socket();
  const SocketAddress address(name_);
  if (connect(connection.get(), address.get(), address.length) != 0) {
    if (errno != ECONNREFUSED && errno != EAGAIN) fail_with_errno();
    return false;
  }
  if (!is_same_user(connection))
    fail<IoError>("cannot share {:?}: another user holds that name; choose another", name_);
  OwnDescriptor file = receive(connection);
  OwnDescriptor listener = file ? receive(connection) : OwnDescriptor();
  if (!listener) return false;
  file_ = std::move(file);
  listener_ = std::move(listener);
  return true;
}

OwnDescriptor NamedDescriptor::receive(const OwnDescriptor& connection) const {
  constexpr int kMillisecondsBetweenChecks = 50;
  for (pollfd readable = {connection.get(), POLLIN, 0}; poll(&readable, 1, kMillisecondsBetweenChecks) <= 0;)
    check_interrupt();
  DescriptorMessage message;
  OwnDescriptor received([&] {
    int descriptor = -1;
    const bool arrived = recvmsg(connection.get(), &message.header, MSG_CMSG_CLOEXEC) == 1;
    if (const cmsghdr* rights = arrived ? CMSG_FIRSTHDR(&message.header) : nullptr)
      std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
    return descriptor;
  });
  if ((message.header.msg_flags & MSG_CTRUNC) != 0)
    fail<IoError>("cannot share {:?} with other processes: {}", name_, errno_text(EMFILE));
  return received;
}

void NamedDescriptor::answer_newcomers() const {
  for (pollfd watched[] = {{stop_.get(), POLLIN, 0}, {listener_.get(), POLLIN, 0}};;) {
    if (poll(watched, 2, -1) > 0 && watched[0].revents != 0) return;
    bool answered = false;
    run_unattended([&] {
      const OwnDescriptor connection(
          [this] { return accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
      answered = connection && is_same_user(connection) && send_descriptor(connection, file_.get()) &&
                 send_descriptor(connection, listener_.get());
    });
    // Mostly another holder was quicker. But a process without a free descriptor must not spin.
    if (!answered) std::this_thread::sleep_for(kPause);
  }
}

}  // namespace featcache
