#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "replica/backend/network/network.hpp"

namespace lockstep::replica {

/// A queue of messages to and from other machines, which travel while its user computes. Two ranks'
/// lanes of the same number match their messages in the order that they were posted. One thread may
/// use it at a time, and the messages' memory must outlive it.
class Lane {
 public:
  struct Message {
    int peer = 0;
    void* data = nullptr;
    std::size_t bytes = 0;
  };

  using Ticket = std::uint32_t;

  enum class Number : std::uint8_t { collectives, weight_server };

  Lane(const ProcessGroup& group, Number number);
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  ~Lane();

  /// It never waits. Once these and all earlier ones have arrived or left, `then` runs on another
  /// thread.
  Ticket post(const std::vector<Message>& sends, const std::vector<Message>& receives,
              std::function<void()> then = {});

  [[nodiscard]] bool is_done(Ticket ticket) const { return done_.reached(ticket); }

  /// Throws as `SharedCounter::wait` does.
  void wait(Ticket ticket);
  void wait_for_all() { wait(posted_); }

 private:
  /// An operation, or else the end of what one call has posted.
  struct Step {
    std::optional<int> peer;
    std::unique_ptr<Network::Operation> operation;  ///< With a peer, null if it could not begin.
    std::function<void()> then;
  };

  void follow();

  ProcessGroup group_;
  std::vector<std::uint64_t> send_tags_;  ///< The next for each peer.
  std::vector<std::uint64_t> receive_tags_;
  Ticket posted_ = 0;
  SharedCounter done_{};

  std::mutex mutex_;  ///< Guards the three below.
  std::deque<Step> steps_;
  std::optional<std::chrono::steady_clock::time_point> broken_since_;
  bool closing_ = false;
  std::condition_variable changed_;
  std::jthread follower_{[this] { follow(); }};
};

}  // namespace lockstep::replica
