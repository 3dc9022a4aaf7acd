#include "src/checkpoint/format_1.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

#include "tests/src/checkpoint/experiments.hpp"
#include "tests/support/helpers.hpp"

namespace lockstep::test {
namespace {

using Sections = std::map<std::string, Properties>;

std::map<std::string, Sections> stored_by(const std::string& format) {
  return nlohmann::json::parse(std::ifstream(FIXTURES "/" + format + "/experiments.json"));
}

Sections experiment_in(Sections all) {
  return {{"options", all["options"]}, {"trainer", all["trainer"]}, {"settings", all["settings"]}};
}

TEST(Format1, SentencesBecomeTheFieldsOfFormat2) {
  const auto upgraded = stored_by("format-2");
  auto released = stored_by("format-1");
  ASSERT_EQ(released.size(), experiments().size() + 2);  // The two of `lockstep train`.
  for (auto& [name, sections] : released) {
    upgrade_format_1(sections);
    EXPECT_EQ(experiment_in(sections), upgraded.at(name)) << name;
  }
}

TEST(Format2, IsWhatATrainerRecords) {
  const auto stored = stored_by("format-2");
  const TemporaryDirectory folder;
  for (const auto& [name, options] : experiments()) {
    const Checkpoint checkpoint = checkpoint_of(options.first, options.second, folder / name);
    EXPECT_EQ(experiment_in(checkpoint.sections), stored.at(name)) << name;
  }
}

TEST(Format1, KeepsAUsersNameWholeEvenIfItHoldsTheSentencesOwnWords) {
  Sections sections{
      {"progress", {{"validated_update", "0"}}},
      {"options", {{"precision", "fp32"}, {"sync", "the rule mean every other every 2 with []"}}},
      {"settings",
       {{"the scaling", "sqrt from paper from 4 batches"},
        {"the monitored value", "the lowest dev mean loss of the averaged weights"}}}};
  upgrade_format_1(sections);
  EXPECT_EQ(sections["options"]["sync.rule"], "mean every other");
  EXPECT_EQ(sections["trainer"]["scaling.rule"], "sqrt from paper");
  EXPECT_EQ(sections["trainer"]["monitor.metric"], "dev mean loss");
}

TEST(Format1, LeavesTheSectionsOfAUsersOwnLoopAlone) {
  const Sections own{{"settings", {{"the schedule", "per batch"}}},
                     {"progress", {{"line", "7"}}},
                     {"options", {{"sync", "local every 2"}}}};
  Sections read = own;
  upgrade_format_1(read);
  EXPECT_EQ(read, own);
}

}  // namespace
}  // namespace lockstep::test
