#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "futures/call.hpp"
#include "futures/host.hpp"
#include "futures/wire.hpp"
#include "lockstep/future.hpp"

namespace lockstep::futures {

struct WorkerOptions {
  std::string label;  ///< For messages: "GPU 2".
  Environment environment;
};

struct PoolOptions {
  std::vector<WorkerOptions> workers;
  std::shared_ptr<Host> host = local_host();  ///< No other pool may have used it.
  /// A worker that takes longer over one call is killed.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
};

/// Worker processes that answer typed calls. Each runs its calls in order, and any number may be in
/// flight. A future fails with `ReplicaError` if its call threw and with `ReplicaLost` if its
/// worker is gone. The workers end with the pool, and with the process that holds it.
class ProcessPool {
 public:
  explicit ProcessPool(const PoolOptions& options);
  ProcessPool(const ProcessPool&) = delete;
  ProcessPool& operator=(const ProcessPool&) = delete;
  ~ProcessPool();

  [[nodiscard]] int size() const;
  [[nodiscard]] int pid(int rank) const;

  /// In place of `PoolOptions::timeout`, for later calls.
  void set_timeout(std::chrono::milliseconds timeout);

  template <SingleCall C>
  Future<typename C::Reply> call(int rank, const C& request) {
    return typed_reply<C>(send(rank, C::name, encode(std::string(C::name), request)));
  }

  /// Sends one call to every worker. The replies come in rank order.
  template <Call C>
  auto call_all(const C& request) {
    const Bytes payload = encode(std::string(C::name), request);
    std::vector<Future<typename C::Reply>> replies;
    replies.reserve(size());
    for (int rank = 0; rank < size(); ++rank) {
      replies.push_back(typed_reply<C>(send(rank, C::name, payload)));
    }
    return when_all(std::move(replies));
  }

 private:
  class Impl;

  Future<Bytes> send(int rank, std::string_view name, Bytes payload);

  std::unique_ptr<Impl> impl_;
};

}  // namespace lockstep::futures
