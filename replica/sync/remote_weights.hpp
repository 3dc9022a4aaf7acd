#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "replica/sync/weight_server.hpp"

/// How a rank reaches the `WeightServer` from another machine: a thread of rank 0 acts for it.
namespace lockstep::replica {

std::unique_ptr<SharedWeights> remote_weights(const ProcessGroup& group, const Layout& layout);

/// That thread.
class WeightProxy final : private futures::AbortFlag {
 public:
  WeightProxy(const WeightServer& server, const ProcessGroup& group, const Layout& layout,
              int client);
  WeightProxy(const WeightProxy&) = delete;
  WeightProxy& operator=(const WeightProxy&) = delete;
  ~WeightProxy() override { closing_ = true; }

 private:
  void throw_if_raised() const override;

  const futures::AbortFlag& pool_flag_;
  std::atomic<bool> closing_ = false;
  std::jthread thread_;
};

}  // namespace lockstep::replica
