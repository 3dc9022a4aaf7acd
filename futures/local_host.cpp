#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>

#include "futures/abort_flag.hpp"
#include "futures/child_process.hpp"
#include "futures/worker.hpp"

namespace lockstep::futures {
namespace {

/// What `ps` and `nvidia-smi` show.
std::string shown_name(const std::string& program) {
  if (program.empty()) return program_invocation_name;
  std::error_code no_link;
  const std::string target = std::filesystem::read_symlink(program, no_link);
  return program.starts_with("/proc/") && !no_link ? target : program;
}

class LocalHost final : public Host {
 public:
  LocalHost(std::string program, std::vector<const SharedSegment*> segments,
            std::vector<std::string> arguments)
      : program_(std::move(program)),
        segments_(std::move(segments)),
        arguments_(std::move(arguments)) {}

  Started start(int rank, const Environment& environment) override {
    auto [ours, theirs] = socket_pair();
    Command command{
        .program = program_.empty() ? "/proc/self/exe" : program_,
        .arguments = {shown_name(program_), fmt::format("{}{}", launch::rank_flag, rank)},
        .environment = environment,
        .descriptors = {theirs.get(), abort_segment_.descriptor()}};
    command.arguments.insert(command.arguments.begin() + 1, arguments_.begin(), arguments_.end());
    command.environment[launch::parent_variable] = std::to_string(::getpid());
    for (const SharedSegment* each : segments_) command.descriptors.push_back(each->descriptor());
    return {std::make_unique<ChildProcess>(command), std::move(ours)};
  }

  void abort() override { abort_flag_.raise(); }

 private:
  std::string program_;
  std::vector<const SharedSegment*> segments_;
  std::vector<std::string> arguments_;
  SharedSegment abort_segment_{"lockstep-abort"};
  SharedAbortFlag abort_flag_{abort_segment_};
};

}  // namespace

std::shared_ptr<Host> local_host(std::string program, std::vector<const SharedSegment*> segments,
                                 std::vector<std::string> arguments) {
  return std::make_shared<LocalHost>(std::move(program), std::move(segments), std::move(arguments));
}

}  // namespace lockstep::futures
