// Lets the processes of one user find the same open file by a name, which lasts exactly as long as one of them does.
//
// The name is that of a Unix socket in the abstract namespace, so it is in no folder and the kernel forgets it when the
// socket's last descriptor is closed. Whoever binds it first makes the file. Whoever connects is sent the file and the
// listening socket, and from then on answers newcomers too. So no process is special, and any may die at any moment.
#pragma once

#include <functional>
#include <string>
#include <thread>

#include "base/own_descriptor.h"

namespace featcache {

/// It must not be destroyed in a forked child, which holds neither the file nor the name.
class NamedDescriptor {
 public:
  /// Calls `make` if no process of this user holds the name. Others wait meanwhile, and if it throws, the next of them
  /// tries. The wait can be interrupted.
  NamedDescriptor(std::string name, const std::function<OwnDescriptor()>& make);
  NamedDescriptor(const NamedDescriptor&) = delete;
  NamedDescriptor& operator=(const NamedDescriptor&) = delete;
  ~NamedDescriptor();

  [[nodiscard]] int get() const { return file_.get(); }

 private:
  /// Each returns false if the other is worth trying.
  bool try_to_take_the_name();
  bool try_to_join();
  /// Empty if the sender has gone.
  [[nodiscard]] OwnDescriptor receive(const OwnDescriptor& connection) const;
  [[nodiscard]] OwnDescriptor new_socket() const;
  [[noreturn]] void fail_with_errno() const;
  void answer_newcomers() const;

  std::string name_;
  OwnDescriptor listener_;
  OwnDescriptor file_;
  /// Becomes readable to end `answering_`.
  OwnDescriptor stop_;
  std::thread answering_;
};

}  // namespace featcache
