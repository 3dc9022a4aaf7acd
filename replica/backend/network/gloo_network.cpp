#include <dlfcn.h>
#include <fmt/core.h>
#include <gloo/transport/context.h>
#include <gloo/transport/device.h>
#include <gloo/transport/tcp/attr.h>

#include <csignal>
#include <cstdlib>
#include <future>

#include "replica/backend/network/network.hpp"

namespace lockstep::replica {
namespace {

namespace transport = gloo::transport;

/// Gloo's own timeouts close all connections, so they are never left to run out.
constexpr std::chrono::milliseconds never = std::chrono::years(10);
/// All ranks are up by then, so only a firewall or a wrong address takes so long.
constexpr std::chrono::seconds connect_timeout{20};

/// LibTorch exports another version of Gloo under the same names. So ours is not linked, but loaded
/// so that it binds to itself. All else is reached through the virtual functions of this device.
std::shared_ptr<transport::Device> create_device(const transport::tcp::attr& place) {
  constexpr const char* name = "_ZN4gloo9transport3tcp12CreateDeviceERKNS1_4attrE";
  // The sanitizers forbid this flag, and do without LibTorch.
  const int binding = ::dlsym(RTLD_DEFAULT, name) != nullptr ? RTLD_DEEPBIND : 0;
  void* library = ::dlopen("libgloo.so.0", RTLD_NOW | RTLD_LOCAL | binding);
  void* function = library != nullptr ? ::dlsym(library, name) : nullptr;
  if (function == nullptr) {
    throw Error(fmt::format("cannot load Gloo: {}; install the package libgloo0", ::dlerror()));
  }
  return reinterpret_cast<decltype(&create_device)>(function)(place);
}

class GlooOperation final : public Network::Operation {
 public:
  GlooOperation(std::unique_ptr<transport::UnboundBuffer> buffer, bool sends)
      : buffer_(std::move(buffer)), sends_(sends) {}

  bool wait() override try {
    return sends_ ? buffer_->waitSend(nullptr, never) : buffer_->waitRecv(nullptr, never);
  } catch (const std::exception&) {
    return false;
  }

  void cancel() override { sends_ ? buffer_->abortWaitSend() : buffer_->abortWaitRecv(); }

 private:
  std::unique_ptr<transport::UnboundBuffer> buffer_;
  bool sends_;
};

class GlooNetwork final : public Network {
 public:
  GlooNetwork(const std::string& ip, const ProcessGroup& group) {
    std::signal(SIGPIPE, SIG_IGN);  // Gloo writes to a socket as to a file.
    transport::tcp::attr place(ip.c_str());
    if (const char* interface = std::getenv("GLOO_SOCKET_IFNAME")) place.iface = interface;
    device_ = create_device(place);
    context_ = device_->createContext(group.rank, group.size);
    context_->setTimeout(never);
    for (int peer = 0; peer < group.size; ++peer) {
      if (group.machine().contains(peer)) continue;
      context_->createPair(peer);
      peers_.push_back(peer);
    }
  }

  [[nodiscard]] std::vector<Bytes> addresses() const override {
    std::vector<Bytes> all(context_->size);
    for (const int peer : peers_) {
      const std::vector<char> address = context_->getPair(peer)->address().bytes();
      const ByteView bytes = std::as_bytes(std::span(address));
      all[peer].assign(bytes.begin(), bytes.end());
    }
    return all;
  }

  /// All ranks take their peers in rising order, so none waits for another in a circle.
  void connect(const std::vector<Bytes>& addresses, const ProcessGroup& group) override {
    for (const int peer : peers_) {
      transport::Pair& pair = *context_->getPair(peer);
      const std::string_view address = text_of(addresses.at(peer));
      std::future<void> connected =
          std::async(std::launch::async, [&] { pair.connect({address.begin(), address.end()}); });
      try {
        await(connected, group);
      } catch (const std::exception& error) {
        pair.close();  // It ends the wait of that thread.
        group.abort_flag->throw_if_raised();
        throw Error(fmt::format(
            "cannot connect to replica {}: {}; the machines must reach each other on all TCP ports",
            peer, error.what()));
      }
    }
  }

  std::unique_ptr<Operation> send(int peer, std::uint64_t tag, const void* data,
                                  std::size_t bytes) override {
    return begin(/*sends=*/true, peer, tag, const_cast<void*>(data), bytes);
  }

  std::unique_ptr<Operation> receive(int peer, std::uint64_t tag, void* data,
                                     std::size_t bytes) override {
    return begin(/*sends=*/false, peer, tag, data, bytes);
  }

 private:
  static void await(std::future<void>& connected, const ProcessGroup& group) {
    const auto deadline = std::chrono::steady_clock::now() + connect_timeout;
    while (connected.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
      group.abort_flag->throw_if_raised();
      if (std::chrono::steady_clock::now() > deadline) {
        throw Error(fmt::format("no answer in {} s", connect_timeout.count()));
      }
    }
    connected.get();
  }

  std::unique_ptr<Operation> begin(bool sends, int peer, std::uint64_t tag, void* data,
                                   std::size_t bytes) try {
    std::unique_ptr<transport::UnboundBuffer> buffer = context_->createUnboundBuffer(data, bytes);
    sends ? buffer->send(peer, tag) : buffer->recv(peer, tag);
    return std::make_unique<GlooOperation>(std::move(buffer), sends);
  } catch (const std::runtime_error&) {
    return nullptr;
  }

  std::shared_ptr<transport::Device> device_;
  std::shared_ptr<transport::Context> context_;
  std::vector<int> peers_;
};

}  // namespace

std::unique_ptr<Network> gloo_network(const std::string& ip, const ProcessGroup& group) {
  return std::make_unique<GlooNetwork>(ip, group);
}

}  // namespace lockstep::replica
