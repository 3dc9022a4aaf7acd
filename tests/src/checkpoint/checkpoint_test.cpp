#include "lockstep/checkpoint.hpp"

#include <sys/stat.h>

#include "lockstep/files.hpp"
#include "lockstep/profiler.hpp"
#include "tests/support/helpers.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

Checkpoint example() {
  return {.model = {{"w", HostTensor::of<float>({1, 2, 3})},
                    {"flags", {DType::boolean, {3}, Bytes(3)}},
                    {"nothing", {DType::f16, {0, 4}}}},
          .optimizer = {{"w.step", HostTensor::of<std::int64_t>({9})}},
          .seed = ~std::uint64_t{0},
          .updates = {12, 11},
          .loss_scale = {0x1p-13, 5},
          .sections = {{"mine", {{"position", "7"}}}}};
}

Bytes safetensors_of(const std::string& header, std::size_t data_bytes) {
  std::string file;
  for (int shift = 0; shift < 64; shift += 8) file += static_cast<char>(header.size() >> shift);
  file += header + std::string(data_bytes, '\0');
  return {bytes_of(file).begin(), bytes_of(file).end()};
}

TEST(Safetensors, RefusesAFileOfAnyOtherLength) {
  Bytes file = to_safetensors(example().model);
  EXPECT_TRUE(from_safetensors(file) == example().model);
  for (std::size_t length = 0; length < file.size(); ++length) {
    EXPECT_THROW(from_safetensors(ByteView(file).first(length)), UsageError) << length;
  }
  file.emplace_back();
  EXPECT_THAT([&] { from_safetensors(file); }, fails_with<UsageError>("follow the last tensor"));
}

TEST(Safetensors, RefusesAHeaderThatLies) {
  const auto read = [](const std::string& fields) {
    return from_safetensors(safetensors_of(R"({"t":{)" + fields + "}}", 8));
  };
  EXPECT_EQ(read(R"("dtype":"F32","shape":[2],"data_offsets":[0,8])").size(), 1);
  for (const char* fields :
       {R"("dtype":"F32","shape":[3],"data_offsets":[0,8])",
        R"("dtype":"F32","shape":[1],"data_offsets":[4,8])",
        R"("dtype":"F32","shape":[-2,-1],"data_offsets":[0,8])",
        R"("dtype":"F32","shape":[4611686018427387906],"data_offsets":[0,8])",
        R"("dtype":"C64","shape":[1],"data_offsets":[0,8])", R"("dtype":"F32","shape":[2])"}) {
    EXPECT_THROW(read(fields), UsageError) << fields;
  }
}

TEST(Safetensors, RefusesAHeaderPastALimitInAFewWords) {
  std::string zeros = "[";
  while (zeros.size() < 2'000'100) zeros += "0,";
  const std::string tensor = R"(":{"dtype":"U8","data_offsets":[0,0],"shape":)";
  const std::map<std::string, std::string> causes{
      {std::string((16 << 20) + 1, ' '), "over 16777216 bytes"},
      {zeros + "0]", "over 1,000,000 keys"},
      {std::string(17, '[') + std::string(17, ']'), "over 16 levels"},
      {'"' + std::string(50'000, 'x'), "missing closing quote"},
      {"{\"" + std::string(1025, 'x') + tensor + "[0]}}", "a name of over 1024 bytes"},
      {"{\"t" + tensor + zeros.substr(0, 129) + "0]}}", "over 64 dimensions"}};
  for (const auto& [header, cause] : causes) {
    const Bytes file = safetensors_of(header, 0);
    EXPECT_THAT([&] { from_safetensors(file); },
                testing::ThrowsMessage<UsageError>(
                    testing::AllOf(testing::HasSubstr(cause), testing::SizeIs(testing::Lt(300U)))));
  }
}

TEST(Safetensors, CountsNothingInsideAString) {
  const TensorMap tensors{{R"(\"[[[[[[[[[[[[[[[[[[\)", HostTensor::of<float>({1})}};
  EXPECT_TRUE(from_safetensors(to_safetensors(tensors)) == tensors);
}

TEST(Checkpoint, ReplacesNothingButACheckpoint) {
  const TemporaryDirectory folder;
  write_checkpoint(folder / "run/checkpoints/update-00000001", example());
  write_checkpoint(folder / "noted", example());
  for (const char* name : {"noted/notes.txt", "notes/notes.txt", "model/model.safetensors",
                           "site/manifest.json", "file"}) {
    write_file(folder / name, bytes_of("mine"));
    EXPECT_THAT([&] { write_checkpoint(folder / *fs::path(name).begin(), {}); },
                fails_with<UsageError>("would be lost"));
    EXPECT_EQ(text_of(read_file(folder / name)), "mine");
  }
  EXPECT_THROW(write_checkpoint(folder / "run", {}), UsageError);
  EXPECT_EQ(read_checkpoint(folder / "run/checkpoints/update-00000001").seed, example().seed);

  fs::create_directory(folder / "empty");
  write_checkpoint(folder / "empty", {.replicas = {{}, {}}, .noise = example().model});
  fs::remove(folder / "empty/model.safetensors");
  write_checkpoint(folder / "empty", example());
  EXPECT_EQ(read_checkpoint(folder / "empty").seed, example().seed);
}

TEST(Checkpoint, ReadsBackWhatWasWrittenLast) {
  const TemporaryDirectory folder;
  write_checkpoint(folder / "a/b", {});
  write_checkpoint(folder / "a/b/", example());
  const Checkpoint read = read_checkpoint(folder / "a/b");
  EXPECT_TRUE(read.model == example().model && read.optimizer == example().optimizer);
  EXPECT_EQ(read.seed, example().seed);
  EXPECT_EQ(read.updates.attempted, 12);
  EXPECT_EQ(read.updates.applied, 11);
  EXPECT_EQ(read.loss_scale, example().loss_scale);
  EXPECT_EQ(read.sections, example().sections);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / "a"), {}), 1);
}

/// Writes the example, replaces some text in one of its files, and reads it.
Checkpoint read_edited(const std::string& file, const std::string& from, const std::string& to) {
  const TemporaryDirectory folder;
  write_checkpoint(folder / "c", example());
  std::string text(text_of(read_file(folder / "c" / file)));
  write_file(folder / "c" / file, bytes_of(text.replace(text.find(from), from.size(), to)));
  return read_checkpoint(folder / "c");
}

TEST(Checkpoint, NamesADamagedFile) {
  EXPECT_THAT([] { read_edited("model.safetensors", "\x80\x3f", "\x81\x3f"); },
              fails_with<UsageError>("model.safetensors is damaged"));
  EXPECT_THAT([] { read_edited("manifest.json", R"("7")", R"("8")"); },
              fails_with<UsageError>("manifest.json is damaged"));
  EXPECT_THAT([] { read_edited("manifest.json", "{", ""); },
              fails_with<UsageError>("manifest.json is damaged"));
}

TEST(Checkpoint, IsToldFromTheOtherDirectoriesOfARun) {
  const TemporaryDirectory folder;
  write_checkpoint(folder / "run/checkpoints/update-00000001", example());
  write_directory(folder / "run/model", {{"model.safetensors", {}}});
  const std::string list = folder / "run/checkpoints/";
  for (const char* name : {"run", "run/", "run/checkpoints", "run/checkpoints/"}) {
    EXPECT_THAT([&] { read_checkpoint(folder / name); },
                fails_with<UsageError>("is not a checkpoint", "directories in " + list));
  }
  EXPECT_THAT([&] { read_checkpoint(folder / "run/model"); },
              fails_with<UsageError>("run/model is not a checkpoint"));
}

TEST(Checkpoint, RefusesANewerFormat) {
  EXPECT_THAT(
      [] { read_edited("manifest.json", R"("format_version": 2)", R"("format_version": 3)"); },
      fails_with<UsageError>("has format 3"));
}

TEST(Files, LeaveAloneWhatAUserKeepsBesideThem) {
  const TemporaryDirectory folder;
  const std::vector<std::string> mine{"f.partial", "d.partial/notes", "d.old/notes"};
  for (const std::string& name : mine) write_file(folder / name, bytes_of("mine"));
  for (int round = 0; round < 2; ++round) {
    write_file(folder / "f", {});
    write_directory(folder / "d", {{"a", {}}});
  }
  for (const std::string& name : mine) EXPECT_EQ(text_of(read_file(folder / name)), "mine");

  ASSERT_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THROW(write_file(folder / "pipe", {}), UsageError);
  EXPECT_TRUE(fs::is_fifo(folder / "pipe"));
}

TEST(Files, ATraceReplacesOnlyATrace) {
  const TemporaryDirectory folder;
  Profiler profiler;
  profiler.write_trace(folder / "ours.json");
  profiler.add({.phase = "later"});
  profiler.write_trace(folder / "ours.json");
  EXPECT_THAT(text_of(read_file(folder / "ours.json")), testing::HasSubstr("later"));

  write_file(folder / "theirs.json", bytes_of(R"({"traceEvents": []})"));
  EXPECT_THAT([&] { profiler.write_trace(folder / "theirs.json"); },
              fails_with<UsageError>("theirs.json is no trace that Lockstep wrote"));
}

TEST(Files, AFailedWriteKeepsTheOldDirectoryAndLeavesNothingElse) {
  const TemporaryDirectory folder;
  write_directory(folder / "d", {{"a", bytes_of("old")}});
  EXPECT_THAT([&] { write_directory(folder / "d", {{"a", bytes_of("new")}, {"no/such", {}}}); },
              fails_with<Error>("no/such"));
  EXPECT_EQ(text_of(read_file(folder / "d/a")), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / ""), {}), 1);
}

}  // namespace
}  // namespace lockstep::test
