#include "futures/remote/agent.hpp"

#include <fmt/core.h>

#include <boost/asio/connect.hpp>

#include "futures/remote/agent_workers.hpp"
#include "futures/remote/link.hpp"
#include "futures/system/io_thread.hpp"
#include "futures/wire.hpp"

namespace lockstep::futures {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using namespace std::chrono_literals;

/// One connection to the hub, from dialling to its end.
class Visit {
 public:
  Visit(const AgentOptions& options, const Invitation& invitation)
      : options_(options),
        address_(invitation.address),
        tls_(invitation.secret, Tls::Role::client) {}
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;

  ~Visit() {  // NOLINT(bugprone-exception-escape)
    thread_.run([this] {
      if (link_) link_->end({});
    });
    workers_.reset();
    thread_.stop();
  }

  Link::Ending run() {
    error_code error = dial();
    if (error) return {fmt::format("cannot be reached ({})", error.message()), false, error};
    Future<Link::Ending> ending = ending_.future();
    thread_.run([this] { greet(); });
    return ending.get();
  }

  /// Ask it after `run`.
  [[nodiscard]] bool was_admitted() const { return workers_ != nullptr; }

 private:
  error_code dial() {
    error_code unknown;
    const auto endpoints =
        tcp::resolver(thread_.io()).resolve(address_.host, std::to_string(address_.port), unknown);
    if (unknown) return unknown;
    Future<error_code> dialled = dialled_.future();
    thread_.run([&] {
      asio::async_connect(socket_, endpoints,
                          [this](error_code error, const auto&) { dialled_.set_value(error); });
      // The system would wait for minutes, with ever longer pauses.
      timer_.expires_after(3s);
      timer_.async_wait([this](error_code) { dialled_.set_value(asio::error::timed_out); });
    });
    return dialled.get();
  }

  void greet() {
    link_ = std::make_shared<Link>(
        std::move(socket_), tls_,
        Link::Events{[this](ByteView welcome) { begin_work(decode<agent::Welcome>(welcome)); },
                     [this](const Link::Ending& ending) { ending_.set_value(ending); }});
    agent::Identity identity = options_.identity;
    identity.emplace("protocol", agent::protocol);
    link_->greet(
        encode(identity, agent::Introduction{options_.name, options_.make_offer(link_->own_ip())}));
    link_->start();
  }

  void begin_work(const agent::Welcome& welcome) {
    link_->allow_silence(std::chrono::milliseconds(welcome.silence_limit_ms));
    const auto attach = [this](Link::StreamId id, FileDescriptor socket) {
      thread_.run([&] { link_->attach(id, std::move(socket)); });
    };
    workers_ = std::make_unique<AgentWorkers>(options_.program, options_.arguments, attach);
    if (options_.log) options_.log("joined the run at " + address_.text());
  }

  const AgentOptions& options_;
  Address address_;
  Tls tls_;
  Promise<error_code> dialled_;
  Promise<Link::Ending> ending_;
  IoThread thread_;
  tcp::socket socket_{thread_.io()};
  asio::steady_timer timer_{thread_.io()};
  std::shared_ptr<Link> link_;
  std::unique_ptr<AgentWorkers> workers_;
};

/// Throws if a handshake that ended so would do the same again.
void require_right_hub(const Link::Ending& ending, const std::string& address) {
  if (Tls::is_wrong_secret(ending.error)) {
    throw UsageError(fmt::format(
        "the coordinator at {} has another secret; copy its secret file to this machine", address));
  }
  if (ending.error.category() == asio::error::get_ssl_category()) {
    throw UsageError(fmt::format("what answers at {} is no Lockstep coordinator ({})", address,
                                 ending.error.message()));
  }
}

class Agent {
 public:
  explicit Agent(const AgentOptions& options) : options_(options) {}

  void run() {
    IoThread clock;
    while (!attempt()) {
      if (std::chrono::steady_clock::now() - waiting_since_ > options_.patience) {
        throw Error(fmt::format("{}; gave up after {:g} s", problem_,
                                std::chrono::duration<double>(options_.patience).count()));
      }
      clock.sleep(100ms);
    }
  }

 private:
  /// Returns whether the run is over.
  bool attempt() {
    const std::optional<Invitation> invitation = find_hub();
    if (!invitation) return false;
    const std::string address = invitation->address.text();
    Visit visit(options_, *invitation);
    const Link::Ending ending = visit.run();
    if (ending.farewell && ending.text.empty()) return true;
    if (ending.farewell && ending.text == agent::run_failed) {
      throw Error(fmt::format("the run at {} has failed; the coordinator's log says why", address));
    }
    if (ending.farewell) {
      throw UsageError(
          fmt::format("the coordinator at {} has refused this machine: {}", address, ending.text));
    }
    if (visit.was_admitted()) {
      known_hub_ = {invitation->address, invitation->secret};
      waiting_since_ = std::chrono::steady_clock::now();
    } else if (known_hub_ && ending.error == asio::error::connection_refused) {
      throw Error(fmt::format("the coordinator at {} is gone", address));
    } else if (!invitation->may_be_stale) {
      require_right_hub(ending, address);
    }
    note(fmt::format("the coordinator at {} {}", address, ending.text));
    return false;
  }

  std::optional<Invitation> find_hub() try {
    return known_hub_ ? known_hub_ : options_.find_hub();
  } catch (const UsageError&) {
    throw;
  } catch (const Error& not_yet) {
    note(not_yet.what());
    return std::nullopt;
  }

  void note(const std::string& problem) {
    if (problem != std::exchange(problem_, problem) && options_.log) {
      options_.log(problem + "; waiting");
    }
  }

  const AgentOptions& options_;
  std::optional<Invitation> known_hub_;  ///< The one that has admitted it before.
  std::chrono::steady_clock::time_point waiting_since_ = std::chrono::steady_clock::now();
  std::string problem_;
};

}  // namespace

void serve_as_agent(const AgentOptions& options) { Agent(options).run(); }

}  // namespace lockstep::futures
