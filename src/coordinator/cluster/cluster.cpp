#include <fmt/core.h>

#include "src/coordinator/cluster/cluster_impl.hpp"
#include "src/coordinator/cluster/meeting.hpp"
#include "src/coordinator/cluster/offer.hpp"
#include "src/support/files.hpp"

namespace lockstep {
namespace {

futures::Address listening_address(const ClusterOptions& options) {
  return futures::Address::parse(options.address.empty() ? "0.0.0.0:0" : options.address);
}

}  // namespace

Cluster::Cluster(ClusterOptions options) : impl_(std::make_unique<Impl>(std::move(options))) {}

Cluster::~Cluster() = default;

std::string Cluster::address() const { return impl_->address(); }

Cluster::Impl::Impl(ClusterOptions chosen)
    : options(checked(std::move(chosen))),
      hub({listening_address(options), read_or_make_secret(options), build_identity(), host_name(),
           options.heartbeat_timeout, options.log}) {
  if (options.address.empty()) {
    make_directories(options.directory);
    write_file(address_file(options), bytes_of(address() + "\n"));
  }
  log("listening on " + address());
}

Cluster::Impl::~Impl() {
  if (std::uncaught_exceptions() > exceptions_at_start_) tell_of_failure();
  std::error_code ignored;
  if (options.address.empty()) std::filesystem::remove(address_file(options), ignored);
}

/// A run that fails at once gives a launcher's other tasks time to come. They would otherwise hold
/// their machines until they give up.
void Cluster::Impl::tell_of_failure() try {
  hub.note_failure();
  if (has_started || launched_task().count < 2) return;
  const auto grace =
      std::min<std::chrono::milliseconds>(options.join_timeout, std::chrono::seconds(10));
  hub.wait_for(options.nodes - 1, std::chrono::steady_clock::now() + grace);
} catch (...) {  // NOLINT(bugprone-empty-catch): a `WaitHook` has ended the wait.
}

std::string Cluster::Impl::address() const {
  const std::string host = listening_address(options).host;
  return futures::Address{host == "0.0.0.0" || host == "::" ? host_name() : host, hub.port()}
      .text();
}

std::vector<std::shared_ptr<futures::RemoteMachine>> Cluster::Impl::await_machines() {
  const int least = options.min_nodes > 0 ? options.min_nodes : has_started ? 1 : options.nodes;
  const int wanted = has_started ? least : options.nodes;
  const double seconds = std::chrono::duration<double>(options.join_timeout).count();
  const auto present = [this] { return std::ssize(hub.machines()) + 1; };
  if (present() < wanted) {
    log(fmt::format("waiting up to {:g} s for {} machines, of which {} present", seconds, wanted,
                    present() == 1 ? "1 is" : fmt::format("{} are", present())));
  }
  if (!hub.wait_for(wanted - 1, std::chrono::steady_clock::now() + options.join_timeout)) {
    if (present() < least) {
      const char* remedy = has_started      ? "; it can resume from its newest checkpoint"
                           : present() == 1 ? "; to train on this one alone, set nodes to 1"
                                            : "";
      throw Error(fmt::format("after {:g} s there are {} of the {} machines that the run needs{}",
                              seconds, present(), least, remedy));
    }
    log(fmt::format("starting with {} of {} machines", present(), wanted));
  }
  return hub.machines();
}

void Cluster::Impl::log(const std::string& line) const {
  if (options.log) options.log(line);
}

}  // namespace lockstep
