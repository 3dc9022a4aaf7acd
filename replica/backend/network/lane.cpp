#include "replica/backend/network/lane.hpp"

#include <algorithm>

namespace lockstep::replica {
namespace {

/// A connection mostly breaks because its peer has died. The coordinator can say how, so it gets
/// this long to raise the abort flag.
constexpr std::chrono::seconds time_to_hear_of_a_loss{3};

}  // namespace

Lane::Lane(const ProcessGroup& group, Number number)
    : group_(group),
      send_tags_(group.size, static_cast<std::uint64_t>(number) << 56),
      receive_tags_(send_tags_) {}

Lane::~Lane() {
  const std::scoped_lock lock(mutex_);
  closing_ = true;
  if (!steps_.empty() && steps_.front().operation) steps_.front().operation->cancel();
  changed_.notify_one();
}

Lane::Ticket Lane::post(const std::vector<Message>& sends, const std::vector<Message>& receives,
                        std::function<void()> then) {
  // Receives come first, since a peer sends nothing before it has heard of them.
  std::vector<Step> begun;
  for (const auto& [peer, data, bytes] : receives) {
    if (bytes == 0) continue;
    begun.push_back({peer, group_.network->receive(peer, receive_tags_[peer]++, data, bytes)});
  }
  for (const auto& [peer, data, bytes] : sends) {
    if (bytes == 0) continue;
    begun.push_back({peer, group_.network->send(peer, send_tags_[peer]++, data, bytes)});
  }
  begun.push_back({.then = std::move(then)});

  const std::scoped_lock lock(mutex_);
  std::ranges::move(begun, std::back_inserter(steps_));
  changed_.notify_one();
  return ++posted_;
}

void Lane::wait(Ticket ticket) {
  done_.wait(group_, std::chrono::steady_clock::now(), [&]() -> std::optional<int> {
    const std::scoped_lock lock(mutex_);
    if (is_done(ticket)) return std::nullopt;
    const int peer = steps_.front().peer.value_or(group_.rank);
    if (broken_since_ &&
        std::chrono::steady_clock::now() - *broken_since_ > time_to_hear_of_a_loss) {
      group_.abort_flag->throw_if_raised();
      throw futures::Stalled(peer);
    }
    return peer;
  });
}

void Lane::follow() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return closing_ || !steps_.empty(); });
    if (closing_) return;
    const Step& step = steps_.front();
    if (step.peer) {
      lock.unlock();
      const bool ended_well = step.operation && step.operation->wait();
      lock.lock();
      if (!ended_well) {
        broken_since_ = std::chrono::steady_clock::now();
        return;
      }
    } else {
      if (step.then) step.then();
      done_.advance();
    }
    steps_.pop_front();
  }
}

}  // namespace lockstep::replica
