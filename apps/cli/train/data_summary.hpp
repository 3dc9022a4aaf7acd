#pragma once

#include <vector>

#include "apps/cli/train/starting_model.hpp"
#include "apps/nmt/data/filters.hpp"

namespace lockstep::cli {

/// The count of each filter that is in use, or empty if none is.
std::string in_words(const nmt::Filtered& removed, const TrainFlags& options);

/// Tells the user what a run will train on, and how well its vocabulary holds that. Where too much
/// is unknown, it throws `UsageError` for a new run, and only warns one that resumes.
class DataSummary {
 public:
  /// Both must outlive it.
  DataSummary(const TrainFlags& options, const nmt::Vocabulary& vocabulary);

  void training(const std::vector<text::ParallelText>& texts,
                const std::vector<nmt::Corpus>& corpora, const std::vector<nmt::Filtered>& removed,
                int max_length) const;
  void tags(const TagCounts& tags, const std::vector<text::ParallelText>& texts) const;
  void validation(const std::string& name, const text::ParallelText& text,
                  const nmt::Corpus& corpus) const;

 private:
  [[nodiscard]] bool can_extend() const;
  void report_unknown(const std::string& problem, double share) const;

  const TrainFlags& options_;
  const nmt::Vocabulary& vocabulary_;
  bool resumes_;
};

}  // namespace lockstep::cli
