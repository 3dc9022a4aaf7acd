#include "src/coordinator/cluster/meeting.hpp"

#include <fcntl.h>
#include <sys/random.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdlib>

#include "src/support/files.hpp"
#include "src/support/require.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// Whoever overhears a handshake can try guesses at leisure.
constexpr std::size_t least_secret_bytes = 16;
constexpr std::size_t most_secret_bytes = 64 << 10;

std::optional<int> number_in_environment(const char* variable) {
  const char* value = std::getenv(variable);
  const std::string_view text = value != nullptr ? value : "";
  int number = 0;
  const bool parsed = std::from_chars(text.begin(), text.end(), number).ec == std::errc();
  return parsed && number >= 0 ? std::optional(number) : std::nullopt;
}

/// Without what an editor may have put around it.
std::string trimmed(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(spaces) + 1));
}

std::string read_secret(const fs::path& path) {
  const Bytes contents = read_head(path, most_secret_bytes + 1);
  std::string secret = trimmed(text_of(contents));
  require(secret.size() >= least_secret_bytes && contents.size() <= most_secret_bytes,
          "the secret in {} must have from {} to {} bytes; 'openssl rand -hex 32' makes a good one",
          path.string(), least_secret_bytes, most_secret_bytes);
  return secret;
}

/// Nobody else may read it, even for a moment, so `write_file` will not do.
void make_secret(const fs::path& path) {
  std::array<unsigned char, 32> random{};
  if (::getentropy(random.data(), random.size()) != 0) futures::throw_system_error("make a secret");
  const fs::path partial = path.string() + partial_suffix;
  ::unlink(partial.c_str());
  const futures::FileDescriptor file(
      ::open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR),
      "write " + path.string());
  write_all(file, bytes_of(fmt::format("{:02x}\n", fmt::join(random, ""))), path);
  if (::fsync(file.get()) != 0) futures::throw_system_error("write " + path.string());
  move_path(partial, path);
}

fs::path secret_file(const ClusterOptions& options) {
  return options.secret_file.empty() ? options.directory / "cluster.secret" : options.secret_file;
}

fs::path once_written(const fs::path& path) {
  std::error_code absent;
  if (fs::exists(path, absent)) return path;
  throw Error(fmt::format(
      "there is no {} yet, which the coordinator writes if this machine shares its directory",
      path.string()));
}

}  // namespace

/// `mpirun` comes first, since within a Slurm job it starts its own daemons with `srun`. A batch
/// script has SLURM_PROCID too, but is no step.
LaunchedTask launched_task() {
  for (const auto& [index, count] : {std::pair("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
                                     std::pair("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")}) {
    const LaunchedTask task{number_in_environment(index).value_or(0),
                            number_in_environment(count).value_or(0), true};
    if (task.index < task.count) return task;
  }
  return {};
}

ClusterOptions checked(ClusterOptions options) {
  require_at_least("nodes", options.nodes, 0);
  require_at_least("min_nodes", options.min_nodes, 0);
  require_at_least("the join timeout in milliseconds", options.join_timeout.count(), 0);
  require_at_least("the heartbeat timeout in milliseconds", options.heartbeat_timeout.count(),
                   1000);
  if (options.nodes == 0) options.nodes = launched_task().count;
  require(options.min_nodes <= options.nodes, "min_nodes is {}, which is more than the {} nodes",
          options.min_nodes, options.nodes);
  require(!options.directory.empty() || (!options.address.empty() && !options.secret_file.empty()),
          "a cluster needs an address and a secret_file, or a directory that its machines share");
  options.join_timeout =
      std::min<std::chrono::milliseconds>(options.join_timeout, std::chrono::years(10));
  return options;
}

std::string read_or_make_secret(const ClusterOptions& options) {
  const fs::path path = secret_file(options);
  std::error_code absent;
  if (options.secret_file.empty() && !fs::exists(path, absent)) {
    make_directories(options.directory);
    make_secret(path);
  }
  if (options.secret_file.empty() && options.log) options.log("the secret is in " + path.string());
  return read_secret(path);
}

fs::path address_file(const ClusterOptions& options) {
  return options.directory / "cluster.address";
}

futures::Invitation find_coordinator(const ClusterOptions& options) {
  const fs::path path = secret_file(options);
  const std::string secret = read_secret(options.secret_file.empty() ? once_written(path) : path);
  if (!options.address.empty()) {
    const auto address = futures::Address::parse(options.address);
    require(address.port != 0, "{} has port 0; give the one that the coordinator has taken",
            options.address);
    return {address, secret};
  }
  const Bytes written = read_file(once_written(address_file(options)));
  return {futures::Address::parse(trimmed(text_of(written))), secret, /*may_be_stale=*/true};
}

}  // namespace lockstep
