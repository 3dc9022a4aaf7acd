#include "replica/calls/call_peers.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "futures/wire.hpp"

namespace lockstep::replica {
namespace {

template <class T>
HostTensor add_tensors(const std::vector<HostTensor>& all, Combine combine) {
  std::vector<T> sum(all.front().values<T>().size());
  for (const HostTensor& tensor : all) {
    std::ranges::transform(sum, tensor.values<T>(), sum.begin(), std::plus());
  }
  if (combine == Combine::mean) {
    for (T& value : sum) value /= static_cast<T>(all.size());
  }
  HostTensor result = HostTensor::of(sum);
  result.shape = all.front().shape;
  return result;
}

HostTensor combined(const std::string& name, const std::vector<HostTensor>& all, Combine combine) {
  const HostTensor& first = all.front();
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank].shape == first.shape && all[rank].dtype == first.dtype) continue;
    throw UsageError(
        fmt::format("'{}' has another shape or type on replica {}, [{}], than on replica 0, [{}]",
                    name, rank, fmt::join(all[rank].shape, ", "), fmt::join(first.shape, ", ")));
  }
  if (first.dtype == DType::f32) return add_tensors<float>(all, combine);
  if (first.dtype == DType::f64) return add_tensors<double>(all, combine);
  if (combine == Combine::sum) {
    if (first.dtype == DType::i32) return add_tensors<std::int32_t>(all, combine);
    if (first.dtype == DType::i64) return add_tensors<std::int64_t>(all, combine);
  }
  throw UsageError(fmt::format("'{}' must be f32 or f64, or for a sum i32 or i64", name));
}

}  // namespace

Future<std::vector<HostTensor>> CallPeers::all_gather(std::string name, HostTensor tensor) {
  return start(fmt::format("all_gather of '{}'", name), std::move(tensor));
}

Future<HostTensor> CallPeers::broadcast(std::string name, HostTensor tensor, int root) {
  if (root < 0 || root >= size()) {
    throw UsageError(fmt::format("there is no replica {} to broadcast '{}' from", root, name));
  }
  if (root != rank()) tensor = HostTensor::of(std::vector<float>());
  return start(fmt::format("broadcast of '{}' from replica {}", name, root), std::move(tensor))
      .then([root](std::vector<HostTensor> all) { return std::move(all[root]); });
}

Future<HostTensor> CallPeers::push_pull(std::string name, HostTensor tensor, Combine combine) {
  const char* kind = combine == Combine::sum ? "sum" : "mean";
  return start(fmt::format("push_pull of the {} of '{}'", kind, name), std::move(tensor))
      .then([name, combine](const std::vector<HostTensor>& all) {
        return combined(name, all, combine);
      });
}

void CallPeers::leave(const std::optional<std::string>& failure) {
  if (exchange_ == nullptr) return;
  if (last_.valid()) last_.wait();
  const Message mine{true, failure ? "has failed: " + *failure : "has left the call"};
  while (!std::ranges::all_of(round(mine), &Message::has_left)) {
  }
}

Future<std::vector<HostTensor>> CallPeers::start(std::string doing, HostTensor tensor) {
  if (exchange_ == nullptr) {
    throw UsageError(fmt::format("the {} needs all replicas; use call_all", doing));
  }
  if (std::this_thread::get_id() != thread_) {
    throw UsageError(fmt::format("the {} must start on the call's own thread", doing));
  }
  if (tensor.data.size() != byte_size(tensor.dtype, tensor.shape)) {
    throw UsageError(fmt::format("in the {}, the data does not fit the shape", doing));
  }
  Promise<std::vector<HostTensor>> promise;
  Future<std::vector<HostTensor>> future = promise.future();
  last_ = std::async(std::launch::async,
                     [this, before = std::move(last_), promise = std::move(promise),
                      message = Message{false, std::move(doing), std::move(tensor)}]() mutable {
                       if (before.valid()) before.get();
                       promise.set_from([&] { return agree(message); });
                     });
  return future;
}

std::vector<HostTensor> CallPeers::agree(const Message& mine) {
  std::vector<HostTensor> tensors;
  for (Message& theirs : round(mine)) {
    if (theirs.has_left || theirs.doing != mine.doing) {
      throw UsageError(fmt::format("replica {} is at the {}, but replica {} {}{}", rank(),
                                   mine.doing, tensors.size(), theirs.has_left ? "" : "is at the ",
                                   theirs.doing));
    }
    tensors.push_back(std::move(theirs.tensor));
  }
  return tensors;
}

std::vector<CallPeers::Message> CallPeers::round(const Message& mine) {
  if (broken_) std::rethrow_exception(broken_);
  try {
    std::vector<Message> all;
    for (const Bytes& bytes : exchange_->all_gather(futures::encode(mine))) {
      all.push_back(futures::decode<Message>(bytes));
    }
    return all;
  } catch (...) {
    broken_ = std::current_exception();
    throw;
  }
}

}  // namespace lockstep::replica
