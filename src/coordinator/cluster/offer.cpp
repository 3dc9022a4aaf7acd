#include "src/coordinator/cluster/offer.hpp"

#include <sys/utsname.h>

#include "lockstep/version.hpp"

namespace lockstep {

std::vector<int> allot(const std::vector<Offer>& offers, int most) {
  std::vector<int> counts;
  int total = 0;
  for (const Offer& offer : offers) {
    const int least = counts.empty() ? 1 : 0;
    const bool all = offer.all_or_none || most == 0;
    total += counts.emplace_back(all ? static_cast<int>(offer.seats.size()) : least);
  }
  for (; total < most; ++total) {
    std::optional<std::size_t> next;
    for (std::size_t i = 0; i < offers.size(); ++i) {
      if (counts[i] < std::ssize(offers[i].seats) && (!next || counts[i] < counts[*next])) next = i;
    }
    if (!next) break;
    ++counts[*next];
  }
  return counts;
}

futures::agent::Identity build_identity() {
  return {{"version", std::string(version())}, {"build", std::string(build_digest())}};
}

std::string host_name() {
  utsname system{};
  ::uname(&system);
  return system.nodename;
}

}  // namespace lockstep
