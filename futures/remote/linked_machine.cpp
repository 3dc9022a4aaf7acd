#include "futures/remote/linked_machine.hpp"

#include <fmt/core.h>

#include <boost/asio/post.hpp>
#include <fstream>

#include "futures/remote/agent_calls.hpp"

namespace lockstep::futures {
namespace {

using Clock = std::chrono::steady_clock;

/// An agent's calls are all quick. This is for one that hangs while its heartbeats go on.
constexpr std::chrono::minutes control_timeout{2};

class RemoteProcess final : public Process {
 public:
  RemoteProcess(std::shared_ptr<LinkedMachine> machine, Link::StreamId stream, int pid)
      : machine_(std::move(machine)), stream_(stream), pid_(pid) {}

  // NOLINTNEXTLINE(bugprone-exception-escape): errors go to the future.
  ~RemoteProcess() override { machine_->call(agent::Stop{stream_}); }

  [[nodiscard]] int pid() const override { return pid_; }

  void wait_until(Clock::time_point deadline) override {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    if (detail::InContinuation::depth > 0) return;
    std::ignore = machine_->call(agent::Wait{stream_, left.count()}).wait_until(deadline);
  }

  std::string stop() override try {
    return machine_->call(agent::Stop{stream_}).get();
  } catch (const Error&) {
    return "was lost with its machine, which " + machine_->why_gone();
  }

 private:
  std::shared_ptr<LinkedMachine> machine_;
  Link::StreamId stream_;
  int pid_;
};

class RemoteHost final : public Host {
 public:
  RemoteHost(std::shared_ptr<LinkedMachine> machine, std::int64_t generation)
      : machine_(std::move(machine)), generation_(generation) {}

  Started start(int rank, const Environment& environment) override {
    auto [stream, socket] = machine_->open_stream();
    try {
      const int pid = machine_->call(agent::Start{stream, rank, environment}).get();
      return {std::make_unique<RemoteProcess>(machine_, stream, pid), std::move(socket)};
    } catch (const Error& error) {
      throw ReplicaLost(rank,
                        fmt::format("replica {} could not be started: {}", rank, error.what()));
    }
  }

  void abort() override { machine_->call(agent::Abort{generation_}); }

 private:
  std::shared_ptr<LinkedMachine> machine_;
  std::int64_t generation_;
};

}  // namespace

LinkedMachine::LinkedMachine(Facts facts, const std::shared_ptr<Link>& link,
                             std::shared_ptr<IoThread> link_thread,
                             std::function<void(const std::string&)> left)
    : facts_(std::move(facts)),
      link_thread_(std::move(link_thread)),
      link_(link),
      left_(std::move(left)) {
  const auto error = [this](std::string_view what) {
    return std::make_exception_ptr(Error(fmt::format("the machine {} {}", facts_.name, what)));
  };
  const Channel::Errors errors{
      .failed =
          [error](std::string_view failure) { return error(fmt::format("failed in {}", failure)); },
      .gave_up = [error](std::optional<int> /*laggard*/) { return error("gave up"); },
      .lost =
          [this, error](std::string_view /*call*/, std::string_view cause) {
            const std::string why(cause.empty() ? "stopped answering" : cause);
            note_gone(why);
            on_link([why](Link& own) { own.end({why}); });
            return error(why_gone());
          }};
  thread_.run(
      [&] { control_.emplace(thread_.io(), open_stream().second, control_timeout, errors); });
}

std::optional<RemoteMachine::Pool> LinkedMachine::new_pool(int segments,
                                                           const std::filesystem::path& attachment,
                                                           std::int64_t version) try {
  const std::chrono::nanoseconds theirs(call(agent::NewPool{++generation_, segments}).get());
  const std::chrono::nanoseconds lead = theirs - Clock::now().time_since_epoch();
  if (!attachment.empty() && version != attached_version_) send_attachment(attachment);
  attached_version_ = version;
  return Pool{std::make_shared<RemoteHost>(shared_from_this(), generation_), lead.count()};
} catch (const UsageError&) {
  throw;
} catch (const Error& error) {
  dismiss(error.what());
  return std::nullopt;
}

void LinkedMachine::send_attachment(const std::filesystem::path& path) {
  constexpr std::size_t part_bytes = 4 << 20;
  std::ifstream file(path, std::ios::binary);
  for (agent::Attach next; file; next.offset += part_bytes) {
    next.part.resize(part_bytes);
    next.part.resize(file.read(reinterpret_cast<char*>(next.part.data()), part_bytes).gcount());
    call(next).get();
  }
  if (!file.eof()) throw UsageError(fmt::format("cannot read the attachment {}", path.string()));
}

void LinkedMachine::dismiss(const std::string& reason) {
  note_gone(reason.empty() ? "was dismissed" : "was refused: " + reason);
  on_link([reason](Link& link) { link.say_farewell(reason); });
}

void LinkedMachine::note_gone(const std::string& why) {
  std::unique_lock lock(mutex_);
  if (!why_gone_.empty()) return;
  why_gone_ = why;
  lock.unlock();
  left_(why);
}

std::string LinkedMachine::why_gone() const {
  const std::scoped_lock lock(mutex_);
  return why_gone_;
}

std::pair<Link::StreamId, FileDescriptor> LinkedMachine::open_stream() {
  auto [ours, links] = socket_pair();
  const Link::StreamId id = streams_++;
  on_link([id, socket = std::make_shared<FileDescriptor>(std::move(links))](Link& link) {
    link.attach(id, std::move(*socket));
  });
  return {id, std::move(ours)};
}

void LinkedMachine::on_link(std::function<void(Link&)> use) {
  boost::asio::post(link_thread_->io(), [weak = link_, use = std::move(use)] {
    if (const std::shared_ptr<Link> link = weak.lock()) use(*link);
  });
}

}  // namespace lockstep::futures
