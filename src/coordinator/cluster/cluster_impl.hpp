#pragma once

#include <exception>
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
  void log(const std::string& line) const;

  const ClusterOptions options;
  futures::Hub hub;
  bool has_started = false;  ///< Whether replicas have ever come up on it.

 private:
  void tell_of_failure();

  int exceptions_at_start_ = std::uncaught_exceptions();
};

}  // namespace lockstep
