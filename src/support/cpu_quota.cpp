#include "src/support/cpu_quota.hpp"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <locale>
#include <sstream>
#include <string>
#include <vector>

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> fields_in(auto text, char separator) {
  std::vector<std::string> fields;
  for (std::string field; std::getline(text, field, separator);) fields.push_back(field);
  return fields;
}

bool lists_cpu(const std::string& controllers) {
  return std::ranges::count(fields_in(std::istringstream(controllers), ','), "cpu") > 0;
}

/// From lines such as "3:cpu,cpuacct:/a/b". That of version 2 lists no controllers.
fs::path own_group(const fs::path& root, bool version_2) {
  for (const std::string& line : fields_in(std::ifstream(root / "proc/self/cgroup"), '\n')) {
    std::istringstream text(line);
    std::string controllers;
    std::string group;
    std::getline(text.ignore(INT_MAX, ':'), controllers, ':');
    std::getline(text, group);
    if (version_2 ? controllers.empty() : lists_cpu(controllers)) return group;
  }
  return {};
}

/// The list of mounts writes a space as "\040", and a backslash, as in systemd's names, as "\134".
fs::path unescaped(std::string path) {
  for (std::size_t i = 0; (i = path.find('\\', i)) != std::string::npos; ++i) {
    const long code = std::strtol(path.substr(i + 1, 3).c_str(), nullptr, 8);
    path.replace(i, 4, 1, static_cast<char>(code));
  }
  return path;
}

/// The folders of this process's group and of those above it, as far as a mount shows them. A mount
/// is "ID PARENT DEVICE TOP_GROUP FOLDER OPTION... - TYPE SOURCE CONTROLLERS".
std::vector<fs::path> groups_under(const fs::path& root, const std::vector<std::string>& mount) {
  if (mount.size() < 10) return {};
  const std::string& type = mount[mount.size() - 3];
  if (type != "cgroup2" && !(type == "cgroup" && lists_cpu(mount.back()))) return {};
  const fs::path below = own_group(root, type == "cgroup2").lexically_relative(unescaped(mount[3]));
  if (below.empty() || *below.begin() == "..") return {};
  std::vector<fs::path> groups{root / unescaped(mount[4]).relative_path()};
  for (const fs::path& name : below) groups.push_back(groups.back() / name);
  return groups;
}

/// Version 2 has both numbers in one file. With no quota, it has "max" and version 1 has -1.
std::optional<int> quota_of(const fs::path& group) {
  std::stringstream text;
  text.imbue(std::locale::classic());
  for (const char* name : {"cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"}) {
    if (std::string line; std::getline(std::ifstream(group / name), line)) text << line << ' ';
  }
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(text >> quota >> period) || quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::clamp<std::int64_t>(quota / period, 1, INT_MAX));
}

}  // namespace

std::optional<int> cpu_quota(const fs::path& root) {
  std::optional<int> least;
  for (const std::string& line : fields_in(std::ifstream(root / "proc/self/mountinfo"), '\n')) {
    for (const fs::path& group : groups_under(root, fields_in(std::istringstream(line), ' '))) {
      if (const auto cores = quota_of(group)) least = std::min(*cores, least.value_or(INT_MAX));
    }
  }
  return least;
}

}  // namespace lockstep
