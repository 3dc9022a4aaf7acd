#pragma once

#include <memory>
#include <vector>

#include "futures/remote/hub.hpp"
#include "lockstep/cluster.hpp"

namespace lockstep {

class Cluster::Impl {
 public:
  explicit Impl(ClusterOptions chosen);
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl();

  /// The other machines, once they are enough to start on or to go on with. Throws `Error` if they
  /// stay too few.
  std::vector<std::shared_ptr<futures::RemoteMachine>> await_machines();

  [[nodiscard]] std::string address() const;

  const ClusterOptions options;
  futures::Hub hub;
  bool has_started = false;  ///< Whether replicas have ever come up on it.

 private:
  void log(const std::string& line) const;
};

}  // namespace lockstep
