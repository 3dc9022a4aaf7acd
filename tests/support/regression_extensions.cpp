#include "tests/support/regression_extensions.hpp"

#include <array>
#include <csignal>
#include <fstream>
#include <future>

#include "futures/wire.hpp"
#include "tests/support/regression.hpp"

namespace lockstep::test {
namespace {

/// `count` floats that tell the rank and the place.
HostTensor ramp(std::size_t rank, std::size_t count) {
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<float>(i + 1000 * rank);
  return HostTensor::of(values);
}

/// All four are under way at once. The first takes several rounds through the communicator.
Bytes exchange_tensors(ByteView /*arguments*/, Peers& peers) {
  const int rank = peers.rank();
  auto mean = peers.push_pull("mean", ramp(rank, 150'000), Combine::mean);
  auto sum = peers.push_pull("sum", HostTensor::of(std::vector<std::int64_t>{rank}), Combine::sum);
  auto last = peers.broadcast("last", ramp(rank, 2), peers.size() - 1);
  std::vector<HostTensor> all = peers.all_gather("all", ramp(rank, rank)).get();
  all.insert(all.begin(), {mean.get(), sum.get(), last.get()});
  return futures::encode(all);
}

/// Rank 1 does as the argument says.
Bytes misbehave(ByteView arguments, Peers& peers) {
  const std::string_view how = peers.rank() == 1 ? text_of(arguments) : "";
  if (how == "leaves") return {};
  if (how == "throws") throw std::runtime_error("a bad call");
  if (how == "strays") std::async(std::launch::async, [&] { peers.all_gather("a", {}); }).get();
  if (how == "dies") std::raise(SIGKILL);
  const HostTensor mine = ramp(0, how == "reshapes" ? 3 : 2);
  return peers.push_pull(how == "renames" ? "b" : "a", mine, Combine::sum).get().data;
}

Metrics look_at(const DeviceAccess& device, const ReducedGradient& gradient) {
  constexpr std::array<std::size_t, 3> sizes{1, head_size, tail_size};
  double squares = 0;
  double tensors = 0;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (gradient.parameters[i] == nullptr) continue;
    ++tensors;
    for (const double value : device.fetch(gradient.parameters[i], sizes[i]))
      squares += value * value;
  }
  const double norm = std::sqrt(squares) * gradient.scale;
  if (norm > 1e6) throw std::runtime_error("the hook objects");
  return {{"norm", norm}, {"tensors", tensors}};
}

/// As `Sgd` with momentum, so that the two can be compared.
void heavy_ball(const DeviceAccess& device, const OptimizerSlice& slice) {
  std::vector<float> weights = device.fetch(slice.weights, slice.count);
  std::vector<float> velocity = device.fetch(slice.state.at(3), slice.count);
  const std::vector<float> gradient = device.fetch(slice.gradient, slice.count);
  const auto momentum = static_cast<float>(slice.options.at("momentum"));
  for (std::size_t i = 0; i < slice.count; ++i) {
    velocity[i] = momentum * velocity[i] + gradient[i] * static_cast<float>(slice.gradient_scale);
    weights[i] -= static_cast<float>(slice.lr) * velocity[i];
  }
  device.store(slice.weights, weights);
  device.store(slice.state[3], velocity);
  device.store(slice.state[0], std::vector(slice.count, static_cast<float>(slice.step)));
}

/// The replicas' mean progress is the gradient of a step with momentum.
void outer_momentum(SyncRound& round) {
  float* weights = round.weights();
  float* velocity = round.state("velocity");
  round.combine(weights, 1, weights, -1, round.origin());
  round.average(weights);
  round.combine(velocity, round.options().at("momentum"), velocity, 1, weights);
  round.combine(weights, 1, round.origin(), 1, velocity);
}

/// In round n, every other rank takes the mean with rank n + `shift`.
void follow_one(SyncRound& round) {
  const int leader =
      static_cast<int>(round.number()) + static_cast<int>(round.options().at("shift"));
  Neighbours neighbours(round.size(), {leader});
  if (leader < round.size()) neighbours[leader].clear();
  round.average(round.weights(), neighbours);
}

}  // namespace

Extensions regression_extensions(const std::string& config, const ModelMemory& memory,
                                 const DeviceAccess& device) {
  Extensions all{.calls = {{"exchange", exchange_tensors}, {"misbehave", misbehave}},
                 .optimizers = {{"heavy_ball", std::bind_front(heavy_ball, device)}}};
  all.sync_rules = {{"outer_momentum", outer_momentum},
                    {"follow_one", follow_one},
                    {"stray", [](SyncRound& round) { round.average(round.weights() + 1); }}};
  all.calls["greet"] = [](ByteView arguments, Peers& peers) {
    return futures::encode(std::string(text_of(arguments)) + std::to_string(peers.rank()));
  };
  // Its argument is a file, and each time that the replica finds a mark in it, it takes one and
  // dies.
  all.calls["risky"] = [](ByteView arguments, Peers& /*peers*/) {
    const std::filesystem::path fuse = text_of(arguments);
    std::ofstream(fuse.string() + ".calls", std::ios::app) << '.';
    if (exists(fuse) && file_size(fuse) > 0) {
      resize_file(fuse, file_size(fuse) - 1);
      std::raise(SIGKILL);
    }
    return Bytes(arguments.begin(), arguments.end());
  };
  all.calls["tail"] = [&memory, device](ByteView /*arguments*/, Peers& /*peers*/) {
    return HostTensor::of(device.fetch(memory.parameters[2], tail_size)).data;
  };
  if (config.find("hook") != std::string::npos) all.before_step = std::bind_front(look_at, device);
  if (config.find("whole_set") != std::string::npos) {
    all.evaluate_set = [](std::span<const std::any> batches, RandomKey /*key*/) {
      BatchResult result{.metrics = {{"rank_0_saw", static_cast<double>(batches.size())}}};
      result.gathered["samples"] = {1, 5, 2};
      for (const std::any& batch : batches)
        result.sample_size += std::any_cast<Samples>(batch).count;
      return result;
    };
  }
  return all;
}

}  // namespace lockstep::test
