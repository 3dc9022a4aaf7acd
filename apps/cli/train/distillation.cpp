#include "apps/cli/train/distillation.hpp"

#include <fmt/core.h>
#include <xxhash.h>

#include "apps/cli/translate/output.hpp"
#include "apps/text/printable.hpp"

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

void translate_into(Output& output, const text::ParallelText& corpus, const Models& teacher,
                    const TrainFlags& options) {
  CoordinatorOptions machine{.precision = *options.numerics.precision};
  options.machine.apply(machine);
  ModelReplicas replicas(teacher, machine);
  const nmt::Translator translator = replicas.translator({.beam = *options.teacher_beam});
  text::Lines sources;
  std::size_t bytes = 0;
  std::size_t cut_off = 0;
  const auto flush = [&] {
    output.write(sources, {}, [&] { return table_of(sources, translator, cut_off); });
    sources.clear();
    bytes = 0;
  };
  corpus.for_each_pair([&](std::string source, const std::string& /*target*/) {
    bytes += sources.emplace_back(std::move(source)).size();
    if (sources.size() == nmt::lines_at_a_time || bytes >= nmt::bytes_of_lines_at_a_time) flush();
  });
  if (!sources.empty()) flush();
  output.finish();
  if (cut_off > 0) {
    fmt::print(stderr,
               "warning: {} of the teacher's translations were cut off, and are left empty\n",
               text::with_commas(cut_off));
  }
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
  // Stored runs find their files by these very bytes.
  const std::string job =
      fmt::format("{} {} {} {} {}", corpus.hash(), teacher.fingerprint(), *options.teacher_beam,
                  *options.numerics.fused, static_cast<int>(*options.numerics.precision));
  const std::filesystem::path path =
      std::filesystem::path(*options.out) / "distilled" /
      fmt::format("{:016x}.tsv", XXH3_64bits(job.data(), job.size()));
  if (!exists(path)) {
    const std::string missing = fmt::format(
        "the run has no translation of {} by this --teacher and --teacher-beam, so one of them has "
        "changed, or {} was removed",
        corpus.names(), path.string());
    refuse_if(access == Access::read, missing);
    // That would take long, and the run would most likely refuse to resume on the result.
    refuse_if(!*options.allow_change && !Trainer::checkpoints_in(*options.out).empty(),
              fmt::format("cannot resume: {}; unless it is the teacher or its beam, --allow-change "
                          "translates again",
                          missing));
    fmt::print(stderr, "the teacher translates the sources of {}\n",
               text::printable(corpus.names()));
    create_directories(path.parent_path());
    translate_into(*resumable_output(path, {job}, corpus.size()), corpus, teacher, options);
  }
  return text::ParallelText({path});
}

}  // namespace lockstep::cli
