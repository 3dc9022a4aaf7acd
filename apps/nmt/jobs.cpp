#include "apps/nmt/jobs.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <ranges>
#include <utility>

namespace lockstep::nmt {
namespace {

void pack_side(const std::string& side, const auto& sentences, TensorMap& tensors) {
  std::vector<std::int64_t> lengths;
  std::int64_t total = 0;
  for (const auto& sentence : sentences) total += lengths.emplace_back(std::ssize(sentence));
  HostTensor& tokens = tensors[side] = {DType::i32, {total}};
  tokens.data.reserve(total * sizeof(Token));
  for (const auto& sentence : sentences) {
    const ByteView bytes = std::as_bytes(std::span(sentence));
    tokens.data.insert(tokens.data.end(), bytes.begin(), bytes.end());
  }
  tensors[side + "_lengths"] = HostTensor::of(lengths);
}

/// All batches of a cluster pass through its one coordinator, whose time goes with their bytes.
void narrow_if_possible(HostTensor& tokens) {
  const std::span wide = tokens.values<Token>();
  if (!std::in_range<std::int16_t>(std::reduce(wide.begin(), wide.end(), 0, std::bit_or()))) return;
  const std::vector<std::int16_t> narrow(wide.begin(), wide.end());
  const ByteView bytes = std::as_bytes(std::span(narrow));
  tokens = {DType::i16, tokens.shape, {bytes.begin(), bytes.end()}};
}

std::vector<Tokens> unpack_side(const std::string& side, const TensorMap& tensors) {
  std::vector<Tokens> sentences;
  std::span tokens = tensors.at(side).values<Token>();
  for (const std::int64_t length : tensors.at(side + "_lengths").values<std::int64_t>()) {
    sentences.emplace_back(tokens.begin(), tokens.begin() + length);
    tokens = tokens.subspan(length);
  }
  return sentences;
}

/// Each fits a double.
void for_each_number(auto& job, auto visit) {
  auto& [beam, n_best, penalty, least, most, factor, tag, samples, sampling] = job.options;
  auto& [temperature, top_k, top_p] = sampling;
  const auto each = [&](auto&... numbers) { (visit(numbers), ...); };
  each(job.eos, beam, n_best, penalty, least, most, factor, tag, samples, temperature, top_k,
       top_p);
}

}  // namespace

Batch pack_pairs(std::span<const Corpus::Pair> pairs) {
  TensorMap tensors;
  pack_side("source", std::views::transform(pairs, &Corpus::Pair::source), tensors);
  pack_side("target", std::views::transform(pairs, &Corpus::Pair::target), tensors);
  for (const char* side : {"source", "target"}) narrow_if_possible(tensors[side]);
  return to_safetensors(tensors);
}

Batch SearchJob::pack() const {
  std::vector<double> numbers;
  for_each_number(*this, [&](auto number) { numbers.push_back(static_cast<double>(number)); });
  std::vector<std::int64_t> bits(keys.size());
  std::ranges::transform(keys, bits.begin(), &RandomKey::bits);
  TensorMap tensors{{"options", HostTensor::of(numbers)},
                    {"keys", HostTensor::of(bits)},
                    {"shortlist", HostTensor::of(shortlist)}};
  pack_side("source", sources, tensors);
  return to_safetensors(tensors);
}

SearchJob SearchJob::unpack(const TensorMap& tensors) {
  SearchJob job{.sources = unpack_side("source", tensors), .options = {}};
  auto next = tensors.at("options").values<double>().begin();
  for_each_number(job,
                  [&]<class Number>(Number& number) { number = static_cast<Number>(*next++); });
  for (const std::int64_t bits : tensors.at("keys").values<std::int64_t>()) {
    job.keys.push_back({static_cast<std::uint64_t>(bits)});
  }
  const std::span shortlist = tensors.at("shortlist").values<Token>();
  job.shortlist.assign(shortlist.begin(), shortlist.end());
  return job;
}

std::vector<NBest> SearchJob::run(Decoder& decoder) const {
  return options.samples ? sample(decoder, sources, keys, eos, options)
                         : beam_search(decoder, sources, eos, options);
}

TensorMap SearchJob::pack_answer(std::span<const NBest> lists) {
  std::vector<std::int64_t> counts;
  std::vector<double> log_probabilities;
  for (const NBest& list : lists) {
    counts.push_back(std::ssize(list));
    for (const Hypothesis& each : list) log_probabilities.push_back(each.log_probability);
  }
  TensorMap tensors{{"counts", HostTensor::of(counts)},
                    {"log_probabilities", HostTensor::of(log_probabilities)}};
  pack_side("target", lists | std::views::join | std::views::transform(&Hypothesis::tokens),
            tensors);
  return tensors;
}

std::vector<NBest> SearchJob::unpack_answer(ByteView answer) {
  const TensorMap tensors = from_safetensors(answer);
  std::vector<Tokens> targets = unpack_side("target", tensors);
  const std::span log_probabilities = tensors.at("log_probabilities").values<double>();
  std::vector<NBest> lists;
  std::size_t next = 0;
  for (const std::int64_t count : tensors.at("counts").values<std::int64_t>()) {
    for (Hypothesis& each : lists.emplace_back(count)) {
      each = {std::move(targets[next]), log_probabilities[next]};
      ++next;
    }
  }
  return lists;
}

}  // namespace lockstep::nmt
