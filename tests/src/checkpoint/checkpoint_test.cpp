#include "lockstep/checkpoint.hpp"

#include "lockstep/files.hpp"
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
  std::string file(8, '\0');
  file[0] = static_cast<char>(header.size());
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
