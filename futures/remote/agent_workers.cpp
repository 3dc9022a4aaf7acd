#include "futures/remote/agent_workers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "futures/server.hpp"

namespace lockstep::futures {

AgentWorkers::AgentWorkers(std::string program, std::vector<std::string> arguments, Attach attach)
    : program_(std::move(program)), arguments_(std::move(arguments)), attach_(std::move(attach)) {
  auto [ours, links] = socket_pair();
  attach_(agent::control_stream, std::move(links));
  thread_ =
      std::jthread([this, control = std::move(ours)]() mutable { serve(std::move(control)); });
}

void AgentWorkers::serve(FileDescriptor control) {
  Server server;
  server.on<agent::NewPool>(std::bind_front(&AgentWorkers::new_pool, this));
  server.on<agent::Start>(std::bind_front(&AgentWorkers::start, this));
  server.on<agent::Wait>(std::bind_front(&AgentWorkers::wait, this));
  server.on<agent::Stop>(std::bind_front(&AgentWorkers::stop, this));
  server.on<agent::Attach>(std::bind_front(&AgentWorkers::attach_file, this));
  server.on<agent::Abort>([this](const agent::Abort& request) {
    if (host_ && request.generation == generation_) host_->abort();
  });
  server.serve(std::move(control));
  workers_.clear();
}

std::int64_t AgentWorkers::new_pool(const agent::NewPool& request) {
  workers_.clear();
  segments_.clear();
  generation_ = request.generation;
  std::vector<const SharedSegment*> all(request.segments);
  for (const SharedSegment*& each : all) each = &segments_.emplace_back("lockstep-pool");
  host_ = local_host(program_, all, arguments_);
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

int AgentWorkers::start(agent::Start request) {
  if (!host_) throw Error("there is no pool");
  if (attachment_) {
    // In a container, /proc may know this process by another number than getpid() gives.
    request.environment[attachment_variable] = fmt::format(
        "{}/fd/{}", std::filesystem::canonical("/proc/self").string(), attachment_->descriptor());
  }
  auto [process, socket] = host_->start(request.rank, request.environment);
  attach_(request.stream, std::move(socket));
  return (workers_[request.stream] = std::move(process))->pid();
}

void AgentWorkers::wait(const agent::Wait& request) {
  workers_.at(request.stream)
      ->wait_until(std::chrono::steady_clock::now() +
                   std::chrono::milliseconds(request.milliseconds));
}

std::string AgentWorkers::stop(const agent::Stop& request) {
  const auto found = workers_.find(request.stream);
  return found != workers_.end() ? found->second->stop() : "was replaced by a later pool";
}

void AgentWorkers::attach_file(const agent::Attach& request) {
  if (request.offset == 0 || !attachment_) attachment_.emplace("lockstep-attachment");
  if (request.part.empty()) return;
  std::ranges::copy(request.part, attachment_->map(request.offset, request.part.size()).data());
}

}  // namespace lockstep::futures
