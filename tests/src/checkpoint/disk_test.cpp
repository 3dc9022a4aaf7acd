// The linker sends the library's write, fsync and rename through this file.

#include <unistd.h>

#include <atomic>
#include <thread>

#include "tests/support/training.hpp"

namespace {

namespace fs = std::filesystem;

/// Runs before each of those calls on a checkpoint, and returns the `errno` to fail with, or 0.
std::function<int()> before_call;

/// Those that it has run before, each with the name of its file.
std::vector<std::string> calls_seen;

bool fails(const std::string& call, const fs::path& path) {
  if (!before_call || path.string().find("/checkpoints") == std::string::npos) return false;
  calls_seen.push_back(call + " " + path.filename().string());
  const int code = before_call();
  if (code != 0) errno = code;
  return code != 0;
}

bool fails(const std::string& call, int file) {
  std::error_code ignored;
  return fails(call, fs::read_symlink("/proc/self/fd/" + std::to_string(file), ignored));
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
ssize_t __real_write(int file, const void* data, std::size_t size);
int __real_fsync(int file);
int __real_rename(const char* from, const char* to);

/// In pieces, so that a fault can fall in the middle of a file.
ssize_t __wrap_write(int file, const void* data, std::size_t size) {
  return fails("write", file) ? -1 : __real_write(file, data, std::min<std::size_t>(size, 1 << 15));
}
int __wrap_fsync(int file) { return fails("fsync", file) ? -1 : __real_fsync(file); }
int __wrap_rename(const char* from, const char* to) {
  return fails("rename", from) ? -1 : __real_rename(from, to);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace lockstep::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Disk : public testing::Test, protected Runs {
 protected:
  ~Disk() override { before_call = nullptr; }

  std::set<std::string> checkpoints(const std::string& name) {
    std::set<std::string> names;
    for (const fs::path& path : fs::directory_iterator(folder_ / name / "checkpoints")) {
      names.insert(path.filename());
    }
    return names;
  }

  void copy_run(const std::string& from, const std::string& to) {
    fs::create_directory(folder_ / to);
    fs::copy(folder_ / from / "checkpoints", folder_ / to / "checkpoints",
             fs::copy_options::recursive);
  }

  const CoordinatorOptions one_{.replicas = 1};
};

TEST_F(Disk, HoldsACheckpointThatLoadsAtEveryStageOfASave) {
  run("a", {.max_updates = 1}, one_);
  int stages = 0;
  before_call = [&] {
    copy_run("a", std::to_string(stages++));  // What a kill would leave.
    return 0;
  };
  run("a", {.max_updates = 2, .keep_last = 1}, one_);
  before_call = nullptr;

  const TensorMap expected = undisturbed({.max_updates = 3});
  std::set<double> resumed_from;
  for (int stage = 0; stage < stages; ++stage) {
    const std::string name = std::to_string(stage);
    run(name, {.max_updates = 3, .keep_last = 1}, one_);
    EXPECT_TRUE(weights_ == expected) << stage;
    EXPECT_THAT(checkpoints(name), ElementsAre("update-00000003"));
    resumed_from.insert(logged(name, "resume", "update").at(0));
  }
  EXPECT_THAT(resumed_from, ElementsAre(1, 2));
}

/// A kill cannot show a missing fsync. Only a power cut would.
TEST_F(Disk, HasAllOfACheckpointSyncedBeforeItGetsItsName) {
  calls_seen.clear();
  before_call = [] { return 0; };
  run("a", {.max_updates = 1}, one_);
  calls_seen.erase(std::ranges::unique(calls_seen).begin(), calls_seen.end());
  EXPECT_THAT(calls_seen,
              ElementsAre("write manifest.json", "fsync manifest.json", "write model.safetensors",
                          "fsync model.safetensors", "write optimizer.safetensors",
                          "fsync optimizer.safetensors", "fsync update-00000001.lockstep.partial",
                          "rename update-00000001.lockstep.partial", "fsync checkpoints"));
}

TEST_F(Disk, KeepsEveryCheckpointWithAKeepLastOfZero) {
  run("a", {.max_updates = 4, .save_interval_updates = 1, .keep_last = 0}, one_);
  EXPECT_EQ(checkpoints("a").size(), 4);
}

TEST_F(Disk, ThatIsFullKeepsTheEarlierCheckpointsAndFailsTheRun) {
  run("a", {.max_updates = 1}, one_);
  // The writes and syncs of the three files and their directory, and the rename.
  for (int good_calls = 0; good_calls < 9; ++good_calls) {
    before_call = [left = good_calls]() mutable { return left-- > 0 ? 0 : ENOSPC; };
    EXPECT_THAT([&] { run("a", {.max_updates = 2, .keep_last = 1}, one_); },
                fails_with<Error>("a/checkpoints/update-00000002", "No space left"));
    EXPECT_THAT(checkpoints("a"), ElementsAre("update-00000001"));
  }
  EXPECT_THAT(logged("a", "checkpoint", "update"), ElementsAre(1));
}

TEST_F(Disk, ThatIsSlowButAliveTripsNoTimeout) {
  before_call = [calls = 0]() mutable {
    if (calls++ == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1500));
    return 0;
  };
  run("a", {.max_updates = 3, .save_interval_updates = 1, .max_restarts = 0},
      {.replicas = 2, .timeout = std::chrono::seconds(1)});
  EXPECT_THAT(logged("a", "checkpoint", "update"), ElementsAre(1, 2, 3));
}

TEST_F(Disk, WithADamagedCheckpointResumesFromTheOneBefore) {
  run("whole", {.max_updates = 4}, one_);
  const TensorMap expected = undisturbed({.max_updates = 5});
  const std::map<std::string, std::function<void(const fs::path&)>> kinds{
      {"cut", [](const fs::path& path) { fs::resize_file(path, fs::file_size(path) / 2); }},
      {"gone", [](const fs::path& path) { fs::remove(path); }},
      {"flipped", [](const fs::path& path) {
         Bytes contents = read_file(path);
         contents[contents.size() - 30] ^= std::byte{4};
         write_file(path, contents);
       }}};
  for (const auto& [kind, spoil] : kinds) {
    for (const std::string file : {"manifest.json", "model.safetensors", "optimizer.safetensors"}) {
      const std::string name = kind + file;
      copy_run("whole", name);
      spoil(folder_ / name / "checkpoints/update-00000004" / file);
      run(name, {.max_updates = 5}, one_);
      EXPECT_TRUE(weights_ == expected) << name;
      EXPECT_THAT(logged<std::string>(name, "damaged_checkpoint", "cause"),
                  ElementsAre(HasSubstr("update-00000004/" + file + " is damaged")));
      EXPECT_THAT(checkpoints(name),
                  ElementsAre("update-00000003", "update-00000004.damaged", "update-00000005"));
    }
  }
}

TEST_F(Disk, KeepsAllThatAUserHasPutAmongTheCheckpoints) {
  run("a", {.max_updates = 3, .save_interval_updates = 1, .keep_last = 0}, one_);
  const fs::path all = folder_ / "a/checkpoints";
  fs::copy(all / "update-00000002", all / "update-2");
  fs::rename(all / "update-00000001", folder_ / "elsewhere");
  fs::create_directory_symlink(folder_ / "elsewhere", all / "update-00000001");
  const std::vector<std::string> mine{"update-00000000/model.safetensors",
                                      "update-00000002/notes",
                                      "update-00000099/notes",
                                      "update-00000003.damaged/notes",
                                      "update-00000004.partial/notes",
                                      "removed.partial/notes",
                                      "download.partial",
                                      "update-00000003.old/notes"};
  for (const std::string& name : mine) write_file(all / name, bytes_of("mine"));
  write_file(all / "update-00000000/manifest.json", bytes_of("{}"));
  write_file(all / "update-00000004/notes", bytes_of("in the way"));
  write_file(all / "update-00000007.partial/manifest.json", {});  // The first release's crash.
  fs::resize_file(all / "update-00000003/model.safetensors", 1);

  run("a", {.max_updates = 5, .save_interval_updates = 1, .keep_last = 1}, one_);
  EXPECT_TRUE(weights_ == undisturbed({.max_updates = 5}));
  for (const std::string& name : mine) EXPECT_EQ(text_of(read_file(all / name)), "mine");
  EXPECT_EQ(text_of(read_file(all / "update-00000004.kept/notes")), "in the way");
  for (const char* name : {"update-00000001", "update-00000002", "update-2"}) {
    EXPECT_NO_THROW(read_checkpoint(all / name));
  }
  EXPECT_TRUE(fs::exists(all / "update-00000003.damaged-2/manifest.json"));
  for (const char* gone : {"update-00000003", "update-00000004", "update-00000007.partial"}) {
    EXPECT_FALSE(fs::exists(all / gone)) << gone;
  }
}

TEST_F(Disk, WithNoWholeCheckpointIsRefusedAndLeftAsItIs) {
  run("a", {.max_updates = 1}, one_);
  fs::resize_file(folder_ / "a/checkpoints/update-00000001/model.safetensors", 0);
  EXPECT_THAT([&] { run("a", {.max_updates = 2}, one_); },
              fails_with<UsageError>("no checkpoint is whole", "model.safetensors"));
  EXPECT_THAT(checkpoints("a"), ElementsAre("update-00000001"));
}

TEST_F(Disk, WithACheckpointOfANewerFormatIsRefusedAndNotPassedOver) {
  run("a", {.max_updates = 4}, one_);
  write_file(folder_ / "a/checkpoints/update-00000004/manifest.json",
             bytes_of(R"({"format_version": 3})"));
  EXPECT_THAT([&] { run("a", {.max_updates = 5}, one_); }, fails_with<UsageError>("has format 3"));
  EXPECT_THAT(checkpoints("a"), ElementsAre("update-00000003", "update-00000004"));
}

}  // namespace
}  // namespace lockstep::test
