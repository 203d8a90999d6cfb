// The exceptions that featcache throws. After any of them the object that threw is still usable.
#pragma once

#include <stdexcept>

namespace featcache {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An id outside its table or graph, or a key that is missing.
class IndexError : public Error {
 public:
  using Error::Error;
};

/// An argument of the wrong shape, type or value.
class ValueError : public Error {
 public:
  using Error::Error;
};

/// Data that lies where the operation cannot use it.
class PlacementError : public ValueError {
 public:
  using ValueError::ValueError;
};

/// A file that is missing, damaged or unreadable.
class IoError : public Error {
 public:
  using Error::Error;
};

/// Host, pinned or device memory ran out.
class MemoryError : public Error {
 public:
  using Error::Error;
};

/// A GPU, or its driver, that is absent or does not work.
class DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace featcache
