#include "tests/fuzz/targets.hpp"

#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <sstream>

#include "apps/nmt/data/corpus.hpp"
#include "apps/text/table.hpp"
#include "apps/text/unicode.hpp"
#include "futures/channel.hpp"
#include "futures/server.hpp"
#include "lockstep/files.hpp"
#include "replica/calls/protocol.hpp"
#include "src/scaling/batch_journal.hpp"
#include "src/support/cpu_quota.hpp"
#include "src/support/json.hpp"
#include "src/support/temporary_directory.hpp"
#include "src/trainer/trainer_state.hpp"
#include "tests/support/text_files.hpp"

namespace lockstep::test {
namespace {

using namespace std::string_view_literals;
using futures::FrameKind;

std::array<int, 2> socket_pair() {
  std::array<int, 2> ends{};
  promise(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  return ends;
}

/// A socket that gives `input` and then its end. What is written to it stays in its buffer.
struct Replay {
  explicit Replay(ByteView input, std::array<int, 2> ends = socket_pair())
      : near(ends[0], {}), far(ends[1], {}) {
    // So little that the replies to it cannot fill the buffer.
    ::send(far.get(), input.data(), std::min<std::size_t>(input.size(), 1024), 0);
    ::shutdown(far.get(), SHUT_WR);
  }

  futures::FileDescriptor near;
  futures::FileDescriptor far;
};

template <class... Calls>
int serve(ByteView input) {
  int understood = 0;
  futures::Server server;
  (server.on<Calls>([&](const Calls&) {
    ++understood;
    return typename Calls::Reply();
  }),
   ...);
  Replay socket(input);
  server.serve(std::move(socket.near));
  return understood;
}

template <class... Replies>
int receive(ByteView input) {
  boost::asio::io_context io;
  Replay socket(input);
  const auto error = [](auto&&...) { return std::make_exception_ptr(Error("")); };
  futures::Channel channel(io, std::move(socket.near), std::chrono::hours(1),
                           {error, error, error});
  std::vector<Future<void>> replies;
  const auto call = [&]<class Reply>(std::type_identity<Reply>) {
    Promise<Bytes> reply;
    replies.push_back(
        reply.future().then([](const Bytes& bytes) { futures::decode<Reply>(bytes); }));
    channel.send("call", {}, std::move(reply));
  };
  (call(std::type_identity<Replies>()), ...);
  io.run();

  int understood = 0;
  for (Future<void>& reply : replies) {
    promise(reply.ready());
    try {
      reply.get();
      ++understood;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    }
  }
  return understood;
}

/// Both ends of the socket get the same bytes.
bool frames(ByteView input) {
  return serve<rpc::Init, rpc::Join, rpc::PrepareBatch, rpc::Update, rpc::LoadCheckpoint>(input) +
             receive<rpc::ForwardReply, replica::SnapshotIndex, Machine>(input) >
         0;
}

std::vector<Bytes> frame_seeds() {
  const auto frame = [](FrameKind kind, const auto&... messages) {
    const Bytes payload = futures::encode(messages...);
    Bytes bytes = futures::encode(kind, static_cast<std::uint32_t>(payload.size()));
    std::ranges::copy(payload, std::back_inserter(bytes));
    return bytes;
  };
  const auto call = [&]<class Call>(const Call& request) {
    return frame(FrameKind::call, std::string(Call::name), request);
  };
  return {
      call(rpc::Init{"model", {"config", 1}}),
      call(rpc::Join{{2, {Bytes(8)}}, {{{Adam{}}, {Sgd{}}}, {0, 1}}, {Gossip{}}, LossScaling{}}),
      call(rpc::Update{{0.1, std::nullopt}, 2}),
      frame(FrameKind::reply, rpc::ForwardReply{{{1, 2, {{"nll", 3}}}}, "no memory"})};
}

bool safetensors(ByteView input) try {
  const TensorMap tensors = from_safetensors(input);
  promise(from_safetensors(to_safetensors(tensors)) == tensors);
  return true;
} catch (const UsageError&) {
  return false;
}

std::vector<Bytes> safetensors_seeds() {
  return {to_safetensors({{"a", HostTensor::of<float>({1, 2})}, {"b", {DType::f16, {2, 0}}}})};
}

const std::filesystem::path& checkpoint_folder() {
  static const TemporaryDirectory folder;
  static const std::filesystem::path path = [] {
    Checkpoint checkpoint;
    TrainerState{.best = {{0.5, 1}}}.save(checkpoint);
    write_checkpoint(folder / "checkpoint", checkpoint);
    return folder / "checkpoint";
  }();
  return path;
}

/// No mutation would get past the checksum, so that is put right first.
bool manifest(ByteView input) try {
  std::string text(text_of(input));
  try {
    nlohmann::json fields = parse_json(text);
    fields.erase("checksum");
    const std::string rest = fields.dump();
    fields["checksum"] = fmt::format("xxh3:{:016x}", XXH3_64bits(rest.data(), rest.size()));
    text = fields.dump();
  } catch (const nlohmann::json::exception&) {  // NOLINT(bugprone-empty-catch): it goes as it is.
  }
  std::ofstream(checkpoint_folder() / "manifest.json") << text;
  const TrainerState progress = TrainerState::from(read_checkpoint(checkpoint_folder()));
  promise(progress.next.epoch >= 1 && progress.next.batch >= 0);
  return true;
} catch (const UsageError&) {
  return false;
}

std::vector<Bytes> manifest_seeds() { return {read_file(checkpoint_folder() / "manifest.json")}; }

/// What it has taken, it must also write and take again.
bool journal(ByteView input) try {
  static const TemporaryDirectory folder;
  std::ofstream(folder / "given") << text_of(input);
  const auto replay = [](const char* name) {
    return BatchJournal({.directory = folder / "run", .scaling = {.replay = folder / name}});
  };
  BatchJournal given = replay("given");
  given.rewrite();
  const BatchJournal again = replay("run/batch-sizes.jsonl");
  promise(again.open_from() == given.open_from());
  for (const std::int64_t update : {std::int64_t{1}, std::int64_t{500}, given.open_from()}) {
    promise(given.batches_in(update) > 0 && again.batches_in(update) == given.batches_in(update));
  }
  return true;
} catch (const UsageError&) {
  return false;
}

std::vector<Bytes> journal_seeds() {
  return {
      copy_of("\ufeff{\"update\": 1, \"batches\": 8}\r\n\n"
              R"({"event":"batch_size","update":500,"batches":32,"why":[{}]})")};
}

/// The input is the list of mounts, the list of groups and a quota, with a bar after each.
bool cgroup(ByteView input) {
  static const TemporaryDirectory root;
  std::istringstream parts{std::string(text_of(input))};
  for (const char* name : {"proc/self/mountinfo", "proc/self/cgroup", "c g/b/cpu.max"}) {
    std::string part;
    std::getline(parts, part, '|');
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << part;
  }
  const std::optional<int> cores = cpu_quota(root / "");
  promise(cores.value_or(1) >= 1);
  return cores.has_value();
}

std::vector<Bytes> cgroup_seeds() {
  return {copy_of("4 3 0:4 /a /c\\040g rw - cgroup2 none rw\n|0::/a/b/c\n|250000 100000\n|"),
          copy_of("4 3 0:4 / /c\\040g rw - cgroup none rw,cpu\n|2:cpu,cpuacct:/b\n|5 10\n|")};
}

void promise_clean(const std::string& line) {
  promise(line.find_first_of("\n\r\t\0"sv) == std::string::npos && text::clean(line) == line);
}

/// It is read under several values of --encoding. The result is that without one.
bool corpus(ByteView input) {
  const auto read = [input](const std::string& encoding) {
    try {
      text::LineReader reader(in_steps(text_of(input), input.size() % 5 == 0 ? 3 : 4096), "input",
                              encoding);
      std::ranges::for_each(reader.read(10'000, 1 << 20), promise_clean);
      return true;
    } catch (const UsageError&) {
      return false;
    }
  };
  read(
      std::array{"utf-16be", "utf-32le", "cp1250", "gb18030", "iso-2022-jp"}[input.size() / 5 % 5]);
  return read("");
}

std::vector<Bytes> corpus_seeds() {
  std::vector seeds{copy_of("\ufeffZwo\u0308lf \t Bären\r\n\u2028\n😀 \u1112\u1161"),
                    copy_of("\xff\xfe"
                            "a\0\n\0\x3d\xd8\x00\xde"sv)};
  for (const char* format : compressions) seeds.push_back(copy_of(packed("a\n", format)));
  return seeds;
}

/// It is read in every format, of which one must take it.
bool table(ByteView input) {
  bool taken = false;
  for (int bits = 0; bits < 8; ++bits) {
    text::TableFormat format{.header = (bits & 1) != 0, .quoted = (bits & 2) != 0};
    if ((bits & 4) != 0) format.fields = "3,1";
    try {
      text::TableReader reader({in_steps(text_of(input), 4096), "input"}, format);
      for (int row = 0; row < 10'000; ++row) {
        if (const auto pair = reader.next()) {
          std::ranges::for_each(*pair, promise_clean);
        } else {
          break;
        }
      }
      taken = true;
    } catch (const UsageError&) {  // NOLINT(bugprone-empty-catch)
    }
  }
  return taken;
}

std::vector<Bytes> table_seeds() {
  return {copy_of("en\tde\t\r\n\none\teins\n"),
          copy_of("\"a \"\"b\"\"\"\t1\t\"c\td\n\ne\"\n\"\"\t2\tü\n")};
}

constexpr int cache_vocabulary = 100;

/// The input is a cache without its checksum.
bool cache(ByteView input) {
  Bytes file(input.begin(), input.end());
  std::ranges::copy(futures::encode(XXH3_64bits(file.data(), file.size())),
                    std::back_inserter(file));
  const auto parsed = nmt::Corpus::parse(file, nullptr, 0, cache_vocabulary);
  for (std::size_t i = 0; parsed && i < parsed->size(); ++i) {
    for (const std::span side : {(*parsed)[i].source, (*parsed)[i].target}) {
      promise(!side.empty() && std::ranges::min(side) >= 0 &&
              std::ranges::max(side) < cache_vocabulary);
    }
  }
  return parsed.has_value();
}

std::vector<Bytes> cache_seeds() {
  std::ostringstream out;
  nmt::CorpusWriter writer(out, 0);
  for (const nmt::Tokens& tokens : {nmt::Tokens{0}, {7, 99, 0}}) writer.add({tokens, tokens});
  writer.finish({1, 2, 3});
  return {copy_of(out.view().substr(0, out.view().size() - sizeof(std::uint64_t)))};
}

}  // namespace

const std::map<std::string, FuzzTarget>& fuzz_targets() {
  static const std::map<std::string, FuzzTarget> all{
      {"config", config_target},
      {"model", model_target},
      {"metrics", metrics_target},
      {"tokenizers", tokenizers_target},
      {"frames", {frames, frame_seeds}},
      {"safetensors", {safetensors, safetensors_seeds}},
      {"manifest", {manifest, manifest_seeds}},
      {"corpus", {corpus, corpus_seeds}},
      {"journal", {journal, journal_seeds}},
      {"cgroup", {cgroup, cgroup_seeds}},
      {"table", {table, table_seeds}},
      {"cache", {cache, cache_seeds}}};
  return all;
}

}  // namespace lockstep::test
