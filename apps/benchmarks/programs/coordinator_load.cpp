// The processor time that a cluster's coordinator needs for an update, for clusters.py. It runs the
// real trainer on the translation model's batches, for replicas that do no work, and prints one
// JSON object with its times in seconds.

#include <cstdio>
#include <random>
#include <sstream>

#include "apps/benchmarks/programs/idle_model.hpp"
#include "apps/nmt/data/corpus_batches.hpp"

namespace {

using namespace lockstep;
using namespace lockstep::benchmarks;

/// Its sentences are as long as those of news text, and it is far larger than a processor's caches.
nmt::Corpus make_corpus() {
  const nmt::Tokens words(44, 1);
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed)
  std::ostringstream out;
  nmt::CorpusWriter writer(out, 0);
  for (int pair = 0; pair < 1'000'000; ++pair) {
    const std::span sentence = std::span(words).subspan(random() % 33);
    writer.add({sentence, sentence});
  }
  writer.finish({});
  const auto bytes = std::make_shared<std::string>(std::move(out).str());
  return nmt::Corpus::parse(bytes_of(*bytes), bytes, 0, 2).value();
}

/// Times one whole epoch, so that the planning of the next is included.
class EpochTimer final : public Callback {
 public:
  void on_epoch_start(std::int64_t /*epoch*/) override {
    marks_.push_back({seconds_on(CLOCK_PROCESS_CPUTIME_ID), seconds_on(CLOCK_THREAD_CPUTIME_ID)});
  }

  void on_update(const UpdateReport& /*report*/) override { updates_ += wants_to_stop() ? 0 : 1; }
  bool wants_to_stop() override { return marks_.size() > 1; }

  [[nodiscard]] int updates() const { return updates_; }
  [[nodiscard]] double all_threads() const { return (marks_[1].all - marks_[0].all) / updates_; }
  [[nodiscard]] double own_thread() const { return (marks_[1].own - marks_[0].own) / updates_; }

 private:
  struct Mark {
    double all;
    double own;
  };

  std::vector<Mark> marks_;
  int updates_ = 0;
};

/// One call to every replica, and their replies. The replicas wait for this between two updates,
/// and for the planning between two epochs. The coordinator does the rest while they compute.
void turn_around(Coordinator& pool, int replicas) {
  std::vector<Future<bool>> replies(replicas);
  for (int rank = 0; rank < replicas; ++rank) {
    replies[rank] = pool.call_async<rpc::CheckOverflow>(rank);
  }
  when_all(std::move(replies)).get();
}

void coordinate(const ClusterOptions& cluster, CoordinatorOptions options, std::size_t tokens) {
  const std::vector corpora{make_corpus()};
  nmt::CorpusBatches batches(corpora, {tokens, 1});
  options.cluster = std::make_shared<Cluster>(cluster);
  Coordinator pool({"idle", "1"}, options);
  const auto replicas = static_cast<int>(pool.replicas().size());

  EpochTimer timer;
  TrainerOptions plan{.directory = cluster.directory, .batches_per_update = replicas};
  plan.max_epochs = 2;
  plan.callbacks = {&timer};
  Trainer(pool, batches, plan).run();
  const double turnaround =
      seconds_each(100, [&] { turn_around(pool, replicas); }, CLOCK_PROCESS_CPUTIME_ID);
  const double planning =
      seconds_each(1, [&] { std::ignore = batches.batch_count(3); }, CLOCK_THREAD_CPUTIME_ID);
  std::printf("{\"trainer\": %g, \"relay\": %g, \"wait\": %g}\n", timer.own_thread(),
              timer.all_threads() - timer.own_thread(), turnaround + planning / timer.updates());
}

}  // namespace

int main(int argc, char** argv) try {
  serve_if_replica(argc, argv, idle_model());
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 6) {
    throw UsageError(
        "give a directory, an address, a machine's number, machines, replicas, tokens");
  }
  const ClusterOptions cluster{
      .address = words[1], .directory = words[0], .nodes = std::stoi(words[3])};
  const CoordinatorOptions machine{.devices = "cpu", .replicas = std::stoi(words[4])};
  if (words[2] == "0") {
    coordinate(cluster, machine, std::stoul(words[5]));
  } else {
    join_cluster(cluster, machine);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
