#include "tests/stand_in/rank.hpp"

#include <algorithm>
#include <cstring>
#include <deque>

#include "futures/wire.hpp"
#include "tests/stand_in/gpu.hpp"

namespace lockstep::test::stand_in {
namespace {

struct Message {
  std::string signature;
  Bytes payload;
};

}  // namespace

Rank::Rank(const ncclUniqueId& id, int rank_number, int rank_count, const std::string& place)
    : rank(rank_number), size(rank_count), fabric_(id, rank, size, place) {
  in_progress_ = [this] {
    const bool complete = fabric_.all_have_come();
    if (const std::string problem = fabric_.problem(); !problem.empty()) fail(problem);
    return complete;
  };
}

ncclResult_t Rank::poll() {
  if (in_progress_ && !failed_ && in_progress_()) in_progress_ = nullptr;
  if (failed_) return ncclInvalidUsage;
  return in_progress_ ? ncclInProgress : ncclSuccess;
}

ncclResult_t Rank::require_ready() {
  if (failed_) return ncclInvalidUsage;
  if (in_progress_) return refuse("the call before is still in progress");
  return finalized_ ? refuse("the communicator has been finalized") : ncclSuccess;
}

ncclResult_t Rank::refuse(const std::string& reason) {
  last_error_ = reason;
  return ncclInvalidArgument;
}

ncclResult_t Rank::start(const std::vector<Operation>& group) {
  if (std::ranges::count(group, group.front().stream, &Operation::stream) < std::ssize(group)) {
    return refuse("a group on several streams would make them wait for each other");
  }
  note("group");
  for (const Operation& operation : group) {
    const bool sends = operation.signature.starts_with("transfer") && !operation.sends.empty();
    if (sends && connected_.insert(operation.sends[0].to).second) note("first send to a peer");
  }
  return begin([this, group] {
    enqueue(group);
    return true;
  });
}

ncclResult_t Rank::finalize() {
  if (const ncclResult_t status = require_ready(); status != ncclSuccess) return status;
  finalized_ = true;
  return begin([this] { return running_ == 0; });
}

ncclResult_t Rank::begin(const std::function<bool()>& call) {
  in_progress_ = [call, polls = ++calls_ % 3 * 2]() mutable { return polls-- <= 0 && call(); };
  return poll();
}

/// A group sends when it first gets its turn. It is over once it has all its messages and the peers
/// have taken its own, or once the communicator is aborted.
void Rank::enqueue(const std::vector<Operation>& group) {
  std::deque<std::pair<std::string, Operation::Receive>> awaited;
  for (const Operation& operation : group) {
    for (const auto& each : operation.receives) awaited.emplace_back(operation.signature, each);
  }
  ++running_;
  Gpu::Call()->enqueue(
      group.front().stream, [this, alive = shared_from_this(), unsent = group, awaited]() mutable {
        if (aborted_) return true;
        for (const Operation& operation : std::exchange(unsent, {})) {
          for (const auto& [to, data, bytes] : operation.sends) {
            const auto* begin = static_cast<const std::byte*>(data);
            fabric_.post(to, futures::encode(Message{operation.signature, {begin, begin + bytes}}));
          }
        }
        while (!awaited.empty() && receive(awaited.front().first, awaited.front().second)) {
          awaited.pop_front();
        }
        if (!awaited.empty() || !fabric_.delivered()) return false;
        --running_;
        return true;
      });
}

bool Rank::receive(const std::string& signature, const Operation::Receive& expected) {
  const std::optional<Bytes> bytes = failed_ ? std::nullopt : fabric_.take(expected.from);
  if (!bytes) return false;
  auto [theirs, payload] = futures::decode<Message>(*bytes);
  if (theirs != signature) {
    fail("rank " + std::to_string(expected.from) + " is at " + theirs + ", and this one at " +
         signature);
    return false;
  }
  if (payload.empty()) return true;
  if (has_fault("flipped-bit") && expected.from != rank) payload.back() ^= std::byte{1};
  if (!expected.add) {
    std::memcpy(expected.data, payload.data(), payload.size());
    return true;
  }
  const auto* values = reinterpret_cast<const float*>(payload.data());
  auto* sums = static_cast<float*>(expected.data);
  for (std::size_t i = 0; i < payload.size() / sizeof(float); ++i) sums[i] += values[i];
  return true;
}

void Rank::fail(const std::string& reason) {
  failed_ = true;
  last_error_ = reason;
}

}  // namespace lockstep::test::stand_in
