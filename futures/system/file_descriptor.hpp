#pragma once

#include <cerrno>
#include <string_view>
#include <utility>

namespace lockstep::futures {

/// Throws an `Error` that reads "cannot <action>: <the system's reason>".
[[noreturn]] void throw_system_error(std::string_view action, int code = errno);

/// Owns an open file descriptor.
class FileDescriptor {
 public:
  /// Takes the result of a system call, and throws "cannot <action>" if that call failed.
  FileDescriptor(int result, std::string_view action);
  FileDescriptor(FileDescriptor&& other) noexcept : descriptor_(other.release()) {}
  FileDescriptor& operator=(FileDescriptor&&) = delete;
  ~FileDescriptor();

  [[nodiscard]] int get() const { return descriptor_; }
  [[nodiscard]] int release() { return std::exchange(descriptor_, -1); }

 private:
  int descriptor_;
};

/// The two ends of a new stream socket.
std::pair<FileDescriptor, FileDescriptor> socket_pair();

}  // namespace lockstep::futures
