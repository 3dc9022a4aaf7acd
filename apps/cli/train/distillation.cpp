#include "apps/cli/train/distillation.hpp"

#include <fmt/core.h>
#include <xxhash.h>

#include "apps/cli/translate/output.hpp"
#include "apps/nmt/data/splicing.hpp"
#include "apps/text/printable.hpp"
#include "lockstep/lockstep.hpp"

namespace lockstep::cli {
namespace {

/// A translation that is cut off has mostly gone round in circles. It is left empty, so that the
/// student skips the pair.
std::string table_of(const text::Lines& sources, const nmt::Translator& translator,
                     std::size_t& cut_off) {
  std::string table;
  const auto lists = translator.translate(sources);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const nmt::Translation& best = lists[i].front();
    if (best.cut_off) ++cut_off;
    table += fmt::format("{}\t{}\n", sources[i], best.cut_off ? "" : best.text);
  }
  return table;
}

/// Hands on what it is given, whenever that reaches so many lines or bytes.
class Blocks {
 public:
  Blocks(std::size_t lines, std::size_t bytes, std::function<void(const text::Lines&)> take)
      : most_lines_(lines), most_bytes_(bytes), take_(std::move(take)) {}

  void add(std::string line) {
    bytes_ += lines_.emplace_back(std::move(line)).size();
    if (lines_.size() == most_lines_ || bytes_ >= most_bytes_) flush();
  }

  void flush() {
    if (!lines_.empty()) take_(lines_);
    lines_.clear();
    bytes_ = 0;
  }

 private:
  std::size_t most_lines_;
  std::size_t most_bytes_;
  std::function<void(const text::Lines&)> take_;
  text::Lines lines_;
  std::size_t bytes_ = 0;
};

/// Lines are spliced with those of their own block, which bounds the memory for any corpus.
void for_each_source(const text::ParallelText& corpus, const TrainFlags& options,
                     const std::function<void(std::string)>& visit) {
  // The data's order and its augmentation take the children from 0 up.
  const RandomKey key = random_key(*options.seed, Purpose::data).child(UINT64_MAX);
  std::uint64_t block = 0;
  Blocks blocks(65'536, 16 << 20, [&](const text::Lines& lines) {
    std::ranges::for_each(lines, visit);
    if (*options.splices > 0) nmt::splice(lines, *options.splices, key.child(block++), visit);
  });
  corpus.for_each_pair(
      [&](std::string source, const std::string& /*target*/) { blocks.add(std::move(source)); });
  blocks.flush();
}

std::size_t count_sources(const text::ParallelText& corpus, const TrainFlags& options) {
  if (*options.splices == 0) return corpus.size();
  std::size_t count = 0;
  for_each_source(corpus, options, [&count](const std::string& /*source*/) { ++count; });
  return count;
}

void translate_into(Output& output, const text::ParallelText& corpus, const Models& teacher,
                    const TrainFlags& options) {
  CoordinatorOptions machine{.precision = *options.numerics.precision};
  options.machine.apply(machine);
  ModelReplicas replicas(teacher, machine);
  const nmt::Translator translator = replicas.translator(
      {.beam = *options.teacher_beam, .length_penalty = *options.teacher_length_penalty});
  std::size_t cut_off = 0;
  Blocks blocks(nmt::lines_at_a_time, nmt::bytes_of_lines_at_a_time, [&](const text::Lines& lines) {
    output.write(lines, {}, [&] { return table_of(lines, translator, cut_off); });
  });
  for_each_source(corpus, options, [&](std::string source) { blocks.add(std::move(source)); });
  blocks.flush();
  output.finish();
  if (cut_off > 0) {
    fmt::print(stderr,
               "warning: {} of the teacher's translations were cut off, and are left empty\n",
               text::with_commas(cut_off));
  }
}

/// Stored runs find their files by these very bytes, so a new part is left out at its default.
std::string job_of(const text::ParallelText& corpus, const Models& teacher,
                   const TrainFlags& options) {
  std::string job =
      fmt::format("{} {} {} {} {}", corpus.hash(), teacher.fingerprint(), *options.teacher_beam,
                  *options.numerics.fused, static_cast<int>(*options.numerics.precision));
  if (*options.teacher_length_penalty != 1)
    job += fmt::format(" penalty {}", *options.teacher_length_penalty);
  if (*options.splices > 0) job += fmt::format(" splices {} {}", *options.splices, *options.seed);
  return job;
}

/// The trainer would refuse these too, but only after the teacher had translated all the text.
void require_same_teaching(const std::filesystem::path& checkpoint, const Models& teacher,
                           const TrainFlags& options) try {
  Checkpoint last = read_checkpoint(checkpoint);
  Properties& was = last.sections["settings"];
  refuse_if(
      was["teacher.hash"] != fingerprint(teacher.weights),
      "cannot resume: the run did not learn from this --teacher, or its weights have changed");
  Properties now = options.flags.recorded();
  was["--seed"] = std::to_string(last.seed);
  now["--seed"] = std::to_string(*options.seed);
  for (const char* flag : {"--distill", "--teacher-beam", "--teacher-length-penalty", "--splices",
                           "--seed", "--kernels"}) {
    const std::string& before = was.emplace(flag, "not set").first->second;
    const std::string& after = now.emplace(flag, "not set").first->second;
    refuse_if(
        before != after,
        fmt::format("cannot resume: {} was '{}' and is now '{}'; give another --out for a new run",
                    flag, before, after));
  }
} catch (const DamagedCheckpoint&) {
  return;  // The trainer reports it, and checks an earlier one.
}

}  // namespace

std::optional<Models> read_teacher(const TrainFlags& options) {
  if (options.teacher->empty()) return std::nullopt;
  Models teacher = Models::read(*options.teacher, *options.numerics.fused);
  if (teacher.vocabulary.multilingual() != nullptr)
    teacher.vocabulary = options.languages.applied_to(teacher.vocabulary);
  return teacher;
}

nmt::Teacher word_teacher(const TrainFlags& options, const Models& teacher) {
  if (!options.distills("word")) return {};
  return {teacher.networks.members, *options.teacher, *options.teacher_top_k,
          *options.teacher_weight};
}

text::ParallelText distilled(const text::ParallelText& corpus, const Models& teacher,
                             const TrainFlags& options, Access access) {
  const std::string job = job_of(corpus, teacher, options);
  const std::filesystem::path path =
      std::filesystem::path(*options.out) / "distilled" /
      fmt::format("{:016x}.tsv", XXH3_64bits(job.data(), job.size()));
  if (!exists(path)) {
    const std::vector checkpoints = Trainer::checkpoints_in(*options.out);
    const bool resumes = access == Access::write && !checkpoints.empty();
    if (resumes) require_same_teaching(checkpoints.back(), teacher, options);
    const std::string missing = fmt::format(
        "the run has no translation of {} by this teacher, so the text, the teacher or --precision "
        "has changed, or {} was removed",
        corpus.names(), path.string());
    refuse_if(access == Access::read, missing);
    // That would take long, and the run would most likely refuse to resume on the result.
    refuse_if(resumes && !*options.allow_change,
              fmt::format("cannot resume: {}; for new text or a lost file, --allow-change "
                          "translates again",
                          missing));
    const std::size_t lines = count_sources(corpus, options);
    const std::string spliced = fmt::format(", and {} more sources spliced from them",
                                            text::with_commas(lines - corpus.size()));
    fmt::print(stderr, "the teacher translates the sources of {}{}\n",
               text::printable(corpus.names()), *options.splices > 0 ? spliced : "");
    create_directories(path.parent_path());
    translate_into(*resumable_output(path, {job}, lines), corpus, teacher, options);
  }
  return text::ParallelText({path});
}

}  // namespace lockstep::cli
