#pragma once

#include <future>
#include <vector>

#include "lockstep/cluster.hpp"
#include "lockstep/files.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/helpers.hpp"

namespace lockstep::test {

/// A cluster on the loopback interface, whose agents are threads of this process. It must outlive
/// the coordinators that use it.
class Machines {
 public:
  /// The first size is that of the coordinator's machine.
  Machines(Backend backend, const std::vector<int>& sizes) : own_{backend, sizes.front()} {
    options_.nodes = static_cast<int>(sizes.size());
    write_file(options_.secret_file, bytes_of("sixteen letters!"));
    cluster_ = std::make_shared<Cluster>(options_);
    options_.address = cluster_->address();
    for (const int size : std::span(sizes).subspan(1)) add(Pool{backend, size}.with());
  }

  [[nodiscard]] CoordinatorOptions with(const CoordinatorOptions& options = {}) const {
    CoordinatorOptions all = own_.with(options);
    all.cluster = cluster_;
    return all;
  }

  /// The future ends with the agent. It returns once that has joined, so the ranks are in order.
  std::shared_future<void> add(CoordinatorOptions machine) {
    // NCCL takes GPUs of the same number for one, unless their hosts differ.
    machine.worker_environment["NCCL_HOSTID"] = "machine " + std::to_string(agents_.size());
    const auto joined = std::make_shared<Promise<void>>();
    Future<void> future = joined->future();
    ClusterOptions options = options_;
    options.log = [joined](const std::string& /*line*/) { joined->set_value(); };
    agents_.push_back(std::async(std::launch::async, join_cluster, options, machine).share());
    EXPECT_TRUE(future.wait_for(std::chrono::minutes(1)));
    return agents_.back();
  }

 private:
  Pool own_;
  TemporaryDirectory folder_;
  ClusterOptions options_{.address = "127.0.0.1:0", .secret_file = folder_ / "secret"};
  std::vector<std::shared_future<void>> agents_;
  std::shared_ptr<Cluster> cluster_;  ///< Last, since the agents end with it.
};

}  // namespace lockstep::test
