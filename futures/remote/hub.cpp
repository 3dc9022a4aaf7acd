#include "futures/remote/hub.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <list>

#include "futures/remote/linked_machine.hpp"

namespace lockstep::futures {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using namespace std::chrono_literals;

/// Beyond so many connections that have proved nothing yet, the oldest is closed.
constexpr std::size_t max_strangers = 128;

/// Debian and Ubuntu give a machine's own name a loopback address, which is not the one that the
/// other machines know it by.
tcp::endpoint endpoint_for(const Address& address, asio::io_context& io) {
  tcp::endpoint found = *tcp::resolver(io).resolve(address.host, std::to_string(address.port));
  const bool meant = address.host == "localhost" || address.host == found.address().to_string();
  if (found.address().is_loopback() && !meant) found.address(asio::ip::address_v4::any());
  return found;
}

std::string differences(const agent::Identity& ours, agent::Identity theirs) {
  std::vector<std::string> all;
  for (const auto& [name, value] : ours) {
    if (theirs[name] == value) continue;
    all.push_back(
        fmt::format("its {} is '{:.40}' and the coordinator's is '{}'", name, theirs[name], value));
  }
  return fmt::to_string(fmt::join(all, "; "));
}

}  // namespace

class Hub::Impl {
 public:
  explicit Impl(HubOptions options)
      : options_(std::move(options)), tls_(options_.secret, Tls::Role::server) {
    options_.identity.emplace("protocol", agent::protocol);
    try {
      acceptor_ = tcp::acceptor(thread_->io(), endpoint_for(options_.address, thread_->io()));
    } catch (const boost::system::system_error& error) {
      throw UsageError(
          fmt::format("cannot listen on {}: {}", options_.address.text(), error.code().message()));
    }
    port = acceptor_.local_endpoint().port();
    thread_->run([this] { accept(); });
  }

  /// An agent closes its link when it has the farewell. To close it here first could lose that.
  void shut_down() {
    quiet_ = true;
    thread_->run([this] {
      acceptor_.close();
      close_guests(/*members_too=*/false);
    });
    for (const auto& machine : machines()) machine->dismiss(farewell);
    const auto deadline = std::chrono::steady_clock::now() + 2s;
    for (bool open = true; open && std::chrono::steady_clock::now() < deadline;) {
      std::this_thread::sleep_for(1ms);
      thread_->run([&] { open = !guests_.empty(); });
    }
    thread_->run([this] { close_guests(/*members_too=*/true); });
    thread_->stop();
  }

  std::vector<std::shared_ptr<RemoteMachine>> machines() {
    const std::scoped_lock lock(mutex_);
    std::erase_if(members_, [](const auto& machine) { return !machine->why_gone().empty(); });
    return {members_.begin(), members_.end()};
  }

  void sleep() { thread_->sleep(10ms); }

  std::uint16_t port = 0;
  std::string farewell;
  std::atomic<std::int64_t> arrivals = 0;

 private:
  /// An open connection.
  struct Guest {
    std::shared_ptr<Link> link;
    std::shared_ptr<LinkedMachine> machine;  ///< Null until it is admitted.
  };
  using Place = std::list<Guest>::iterator;

  void accept() {
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      if (!acceptor_.is_open()) return;
      if (!error) meet(std::move(socket));
      // Out of descriptors, to go on at once would spin.
      pause_.expires_after(error ? 100ms : 0ms);
      pause_.async_wait([this](error_code /*cancelled*/) { accept(); });
    });
  }

  void meet(tcp::socket socket) {
    const auto is_stranger = [](const Guest& guest) { return guest.machine == nullptr; };
    if (std::cmp_greater_equal(std::ranges::count_if(guests_, is_stranger), max_strangers)) {
      std::shared_ptr(std::ranges::find_if(guests_, is_stranger)->link)->end({});
    }
    const auto guest = guests_.emplace(guests_.end());
    guest->link = std::make_shared<Link>(
        std::move(socket), tls_,
        Link::Events{[this, guest](ByteView greeting) { admit(guest, greeting); },
                     [this, guest](const Link::Ending& ending) {
                       if (guest->machine) guest->machine->note_gone(ending.text);
                       if (Tls::is_wrong_secret(ending.error)) note_wrong_secret();
                       guests_.erase(guest);
                     }});
    guest->link->start();
  }

  /// Only once, so that no stranger can fill the log.
  void note_wrong_secret() {
    if (std::exchange(has_noted_wrong_secret_, true)) return;
    log("a machine was refused: it has another secret");
  }

  void admit(Place guest, ByteView greeting) {
    Link& link = *guest->link;
    Reader reader(greeting);
    const std::string refusal = differences(options_.identity, reader.read<agent::Identity>());
    if (!refusal.empty()) {
      log(fmt::format("the machine at {} was refused: {}", link.peer_ip(), refusal));
      return link.say_farewell(refusal);
    }
    auto [wanted_name, offer] = reader.read_last<agent::Introduction>();
    const std::string name = unused_name(wanted_name);
    link.allow_silence(options_.silence_limit);
    link.greet(encode(agent::Welcome{options_.silence_limit.count()}));
    guest->machine = std::make_shared<LinkedMachine>(
        RemoteMachine::Facts{name, link.peer_ip(), link.own_ip(), std::move(offer)}, guest->link,
        thread_, [this, name](const std::string& why) { log("the machine " + name + " " + why); });
    log(fmt::format("the machine {} has joined from {}", name, link.peer_ip()));
    const std::scoped_lock lock(mutex_);
    members_.push_back(guest->machine);
    ++arrivals;
  }

  std::string unused_name(const std::string& wanted) {
    const auto present = machines();
    const auto name_of = [](const auto& machine) { return machine->facts().name; };
    std::string name = wanted;
    for (int number = 2;
         name == options_.own_name || std::ranges::count(present, name, name_of) > 0; ++number) {
      name = fmt::format("{}#{}", wanted, number);
    }
    return name;
  }

  void close_guests(bool members_too) {
    for (const Guest& guest : std::list(guests_)) {
      if (members_too || !guest.machine) guest.link->end({"was dismissed"});
    }
  }

  void log(const std::string& line) const {
    if (options_.log && !quiet_) options_.log(line);
  }

  HubOptions options_;
  Tls tls_;
  std::shared_ptr<IoThread> thread_ = std::make_shared<IoThread>();
  tcp::acceptor acceptor_{thread_->io()};
  asio::steady_timer pause_{thread_->io()};
  std::list<Guest> guests_;  ///< For the thread alone.
  bool has_noted_wrong_secret_ = false;
  std::atomic<bool> quiet_ = false;
  std::mutex mutex_;
  std::vector<std::shared_ptr<LinkedMachine>> members_;
};

Hub::Hub(HubOptions options) : impl_(std::make_unique<Impl>(std::move(options))) {}

Hub::~Hub() { impl_->shut_down(); }  // NOLINT(bugprone-exception-escape)

std::uint16_t Hub::port() const { return impl_->port; }

std::vector<std::shared_ptr<RemoteMachine>> Hub::machines() const { return impl_->machines(); }

std::int64_t Hub::arrivals() const { return impl_->arrivals; }

void Hub::note_failure() { impl_->farewell = agent::run_failed; }

bool Hub::wait_for(std::size_t count, std::chrono::steady_clock::time_point deadline) {
  while (machines().size() < count) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    impl_->sleep();
  }
  return true;
}

}  // namespace lockstep::futures
