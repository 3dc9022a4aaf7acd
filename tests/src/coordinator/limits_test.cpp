// What the system allows a process: its CPU quota and its resource limits.

#include <sys/resource.h>

#include "lockstep/files.hpp"
#include "src/support/cpu_quota.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/regression.hpp"

namespace lockstep::test {
namespace {

std::optional<int> quota_with(const std::map<std::string, std::string>& files) {
  const TemporaryDirectory root;
  for (const auto& [name, text] : files) write_file(root / name, bytes_of(text));
  return cpu_quota(root / "");
}

TEST(CpuQuota, OfVersion2IsTheLeastOfAGroupAndThoseAboveIt) {
  const auto quota = [](const char* outer, const char* inner) {
    return quota_with(
        {{"proc/self/mountinfo",
          "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
          "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"},
         {"proc/self/cgroup", "0::/pod/job:1\n"},
         {"sys/fs/cgroup/other/cpu.max", "100000 100000\n"},
         {"sys/fs/cgroup/pod/cpu.max", outer},
         {"sys/fs/cgroup/pod/job:1/cpu.max", inner}});
  };
  EXPECT_EQ(quota("max 100000\n", "max 100000\n"), std::nullopt);
  EXPECT_EQ(quota("max 100000\n", "400000 100000\n"), 4);
  EXPECT_EQ(quota("150000 50000\n", "800000 100000\n"), 3);
  EXPECT_EQ(quota("800000 100000\n", "290000 100000\n"), 2);
  EXPECT_EQ(quota("20000 100000\n", "max 100000\n"), 1);
  EXPECT_EQ(quota("", "5 0\n"), std::nullopt);
}

TEST(CpuQuota, OfVersion1IsFoundWhereAContainerHasItsGroupMounted) {
  const auto quota = [](const std::string& group, const char* microseconds) {
    return quota_with({{"proc/self/mountinfo",
                        "31 22 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
                        "32 22 0:28 /box\\134x2d1 /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
                        "33 22 0:29 / /cg/unified rw - cgroup2 cgroup2 rw\n"},
                       {"proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:" + group + "\n0::/\n"},
                       {"cg/cpu/cpu.cfs_quota_us", microseconds},
                       {"cg/cpu/cpu.cfs_period_us", "100000\n"},
                       {"cg/cpu/job/cpu.cfs_quota_us", "200000\n"},
                       {"cg/cpu/job/cpu.cfs_period_us", "100000\n"}});
  };
  EXPECT_EQ(quota("/box\\x2d1", "600000\n"), 6);
  EXPECT_EQ(quota("/box\\x2d1", "-1\n"), std::nullopt);
  EXPECT_EQ(quota("/box\\x2d1/job", "600000\n"), 2);
  EXPECT_EQ(quota("/outside", "600000\n"), std::nullopt);
  EXPECT_EQ(quota_with({}), std::nullopt);
}

/// This program does not ignore SIGXFSZ, as a user's need not.
TEST(ResourceLimit, OnFileSizeIsNamedAndIsNoLossToRecoverFrom) {
  rlimit before{};
  ::getrlimit(RLIMIT_FSIZE, &before);
  const rlimit low{2048, before.rlim_max};
  std::string message;
  ::setrlimit(RLIMIT_FSIZE, &low);
  try {
    start({.replicas = 2});
  } catch (const ReplicaLost&) {
    message = "a loss";
  } catch (const Error& error) {
    message = error.what();
  }
  ::setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_THAT(message, testing::HasSubstr("the limit on file size (ulimit -f) is 2048 bytes"));
}

}  // namespace
}  // namespace lockstep::test
