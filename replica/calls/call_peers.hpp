#pragma once

#include <exception>
#include <future>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "lockstep/extensions.hpp"
#include "replica/state/host_exchange.hpp"

namespace lockstep::replica {

/// The `Peers` of one call. Every exchange is a round in which each rank says what it is doing, and
/// a rank that has left the call says so in each round until all have. So ranks that disagree get
/// an error, and nobody waits for a rank that will not come.
class CallPeers final : public Peers {
 public:
  /// With no `exchange`, the call runs on this rank alone.
  CallPeers(const Communicator& communicator, HostExchange* exchange)
      : communicator_(communicator), exchange_(exchange) {}

  [[nodiscard]] int rank() const override { return communicator_.rank(); }
  [[nodiscard]] int size() const override { return communicator_.size(); }

  Future<std::vector<HostTensor>> all_gather(std::string name, HostTensor tensor) override;
  Future<HostTensor> broadcast(std::string name, HostTensor tensor, int root) override;
  Future<HostTensor> push_pull(std::string name, HostTensor tensor, Combine combine) override;

  /// Waits until all ranks have left the call. `failure` is what it threw here, if anything. Throws
  /// what the communicator has thrown.
  void leave(const std::optional<std::string>& failure);

 private:
  struct Message {
    bool has_left = false;
    std::string doing;  ///< Or how it left.
    HostTensor tensor;
  };

  /// Queues a round behind the earlier ones.
  Future<std::vector<HostTensor>> start(std::string doing, HostTensor tensor);
  std::vector<HostTensor> agree(const Message& mine);
  std::vector<Message> round(const Message& mine);

  const Communicator& communicator_;
  HostExchange* exchange_;
  std::thread::id thread_ = std::this_thread::get_id();
  std::exception_ptr broken_;  ///< The call may swallow this error, but the replica must not.
  std::future<void> last_;     ///< Last, since its destructor waits for the rounds.
};

}  // namespace lockstep::replica
