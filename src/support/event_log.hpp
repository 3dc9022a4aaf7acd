#pragma once

#include <filesystem>
#include <mutex>
#include <string_view>

#include "futures/system/file_descriptor.hpp"
#include "lockstep/trainer.hpp"

namespace lockstep {

/// A file with one JSON object a line, which is only ever appended to. Any thread may write. It
/// holds a lock on the file, which keeps a second run out of the directory.
class EventLog {
 public:
  explicit EventLog(std::filesystem::path path);

  /// `metrics` follow `fields`, but for those whose name is taken.
  void write(std::string_view event, const Trainer::Fields& fields, const Metrics& metrics = {});

 private:
  std::filesystem::path path_;
  futures::FileDescriptor file_;
  std::mutex mutex_;
};

}  // namespace lockstep
