#include "replica/sync/mixer.hpp"

namespace lockstep::replica {
namespace {

double one_over(std::size_t count) { return 1 / static_cast<double>(count); }

}  // namespace

Mixer::Mixer(const Workspace& world, Codec codec)
    : world_(world),
      codec_(codec),
      send_buffer_(world, {}),
      gathered_(as<float>(world.communicator.allocate_replicated(world.flat_bytes()))) {}

void Mixer::reserve(std::size_t neighbours) const {
  const Range longest = world_.sharding.buckets.front().elements;
  world_.communicator.reserve_inbox(neighbours * codec_.words(longest).size());
}

void Mixer::combine(float* output, double a, const float* x, double b, const float* y) const {
  world_.device.blend({{{x, a}, {y, b}}, {output}, world_.layout.elements}, Stream::compute);
}

/// Each rank takes the mean of its shards, and the ranks gather those.
void Mixer::average_in(Codec codec, float* array) {
  const int ranks = world_.communicator.size();
  // What is compressed has been scaled by p / K, and stays at p times the mean on its way back.
  const double shard_scale = codec.lossless() ? one_over(ranks) : 1;
  const double final_scale = codec.lossless() ? 1 : one_over(ranks) / codec.scale;

  offer(array, codec);
  for (const Bucket& bucket : world_.sharding.buckets) {
    const auto [stream, parts] = send_buffer_.collect_shard(bucket);
    if (bucket.owned.empty()) continue;
    float* shard = gathered_ + codec.words(bucket.owned).begin;
    world_.device.blend({parts, {shard, shard_scale, codec.encoding}, bucket.owned.size()}, stream);
  }
  world_.communicator.all_gather(
      world_.shards_of(gathered_, sizeof(float) / width_of(codec.encoding)));
  world_.device.blend(
      {{{gathered_, 1, codec.encoding}}, {array, final_scale}, world_.layout.elements},
      Stream::compute);
}

void Mixer::undo_exact_average(float* array) const {
  world_.device.copy(array, send_buffer_.own({}).values, world_.flat_bytes());
}

void Mixer::average(float* array, const Neighbours& neighbours) {
  offer(array, codec_);
  for (const Bucket& bucket : world_.sharding.buckets) {
    BlendOutput output{array + bucket.elements.begin};
    auto [stream, terms] = codec_.lossless() ? send_buffer_.collect(bucket, neighbours)
                                             : collect_correction(bucket, neighbours);
    if (codec_.lossless()) {
      output.scale = one_over(terms.size());
    } else {
      // The array itself is never rounded, so it keeps the steps that are too small to be sent.
      terms.push_back({output.values});
    }
    world_.device.blend({terms, output, bucket.elements.size()}, stream);
  }
  finish();
}

void Mixer::start_correction(const float* array, const Neighbours& neighbours, float* correction) {
  offer(array, codec_);
  for (const Bucket& bucket : world_.sharding.buckets) {
    const auto [stream, terms] = collect_correction(bucket, neighbours);
    world_.device.blend({terms, {correction + bucket.elements.begin}, bucket.elements.size()},
                        stream);
  }
}

void Mixer::offer(const float* array, Codec codec) {
  finish();
  for (const Bucket& bucket : world_.sharding.buckets) {
    send_buffer_.put(array, bucket.elements, codec);
    world_.communicator.offer();
  }
}

/// Operands that add up to the neighbourhood's mean, less what this rank has sent.
SendBuffer::Arrivals Mixer::collect_correction(const Bucket& bucket, const Neighbours& neighbours) {
  SendBuffer::Arrivals arrivals = send_buffer_.collect(bucket, neighbours);
  const double share = one_over(arrivals.operands.size()) / codec_.scale;
  const double others = static_cast<double>(arrivals.operands.size()) - 1;
  const void* own = send_buffer_.own(bucket.elements).values;
  for (Operand& sent : arrivals.operands)
    sent.weight = sent.values == own ? -others * share : share;
  return arrivals;
}

}  // namespace lockstep::replica
