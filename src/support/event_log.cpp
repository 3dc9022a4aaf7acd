#include "src/support/event_log.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "src/support/files.hpp"

namespace lockstep {
namespace {

using Json = nlohmann::ordered_json;

futures::FileDescriptor open_to_append(const std::filesystem::path& path) {
  make_directories(path.parent_path());
  const std::string action = "open " + path.string();
  return {::open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666), action};
}

/// A count reads better as 1014 than as 1014.0.
Json number(double value) {
  const bool whole = std::abs(value) < 0x1p53 && std::trunc(value) == value;
  return whole ? Json(static_cast<std::int64_t>(value)) : Json(value);
}

}  // namespace

EventLog::EventLog(std::filesystem::path path)
    : path_(std::move(path)), file_(open_to_append(path_)) {
  if (::flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw UsageError("another run is using " + path_.parent_path().string());
  }
  // A line that a crash cut short must not swallow the next one.
  char last = '\n';
  const off_t size = ::lseek(file_.get(), 0, SEEK_END);
  if (size > 0 && ::pread(file_.get(), &last, 1, size - 1) == 1 && last != '\n') {
    write_all(file_, bytes_of("\n"), path_);
  }
}

void EventLog::write(std::string_view event, const Trainer::Fields& fields,
                     const Metrics& metrics) {
  Json line = {{"event", event}};
  for (const auto& [name, value] : fields) {
    line[name] = std::visit([](const auto& held) { return Json(held); }, value);
  }
  for (const auto& [name, value] : metrics) line.emplace(name, number(value));
  const std::string text = line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  const std::scoped_lock lock(mutex_);
  write_all(file_, bytes_of(text), path_);
}

}  // namespace lockstep
