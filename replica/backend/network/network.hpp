#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/bytes.hpp"
#include "replica/backend/process_group.hpp"

namespace lockstep::replica {

/// A connection to each rank of the other machines, for bytes in host memory. Any thread may use
/// it. A `Lane` adds the order and the deadlines.
class Network {
 public:
  /// A send or a receive that has begun. Its memory is in use until it has ended or is destroyed.
  class Operation {
   public:
    virtual ~Operation() = default;
    /// With no deadline. Returns false if it has failed or was cancelled.
    [[nodiscard]] virtual bool wait() = 0;
    /// From another thread than the one that waits.
    virtual void cancel() = 0;
  };

  virtual ~Network() = default;

  /// For each rank, where this one waits for it. Those of the own machine are empty.
  [[nodiscard]] virtual std::vector<Bytes> addresses() const = 0;

  /// Takes where each rank waits for this one. Throws `futures::Aborted` if a rank is lost, and
  /// `Error` if one cannot be reached.
  virtual void connect(const std::vector<Bytes>& addresses, const ProcessGroup& group) = 0;

  /// A receive takes the peer's send with the same tag. Both are null if the connection is broken.
  [[nodiscard]] virtual std::unique_ptr<Operation> send(int peer, std::uint64_t tag,
                                                        const void* data, std::size_t bytes) = 0;
  [[nodiscard]] virtual std::unique_ptr<Operation> receive(int peer, std::uint64_t tag, void* data,
                                                           std::size_t bytes) = 0;
};

/// Over TCP, at `ip` or else on the interface that GLOO_SOCKET_IFNAME names. Of the group, only the
/// ranks count.
std::unique_ptr<Network> gloo_network(const std::string& ip, const ProcessGroup& group);

}  // namespace lockstep::replica
