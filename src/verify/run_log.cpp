#include "src/verify/run_log.hpp"

#include <fstream>

#include "src/support/json.hpp"

namespace lockstep {

RunLog RunLog::read(const std::filesystem::path& run) {
  const std::filesystem::path path = run / "metrics.jsonl";
  RunLog log;
  std::error_code absent;
  if (!std::filesystem::is_regular_file(path, absent)) return log;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const bool resumes = line.starts_with(R"({"event":"resume",)");
    if (!resumes && !line.starts_with(R"({"event":"validation",)")) continue;
    try {
      const nlohmann::json event = parse_json(line);
      const auto update = event.at("update").get<std::int64_t>();
      if (resumes) {
        log.resumes[update] = event.value("platform_change", "");
        log.resumes.erase(log.resumes.upper_bound(update), log.resumes.end());
        log.validations.erase(log.validations.upper_bound(update), log.validations.end());
      } else {
        log.validations.insert(update);
      }
    } catch (const nlohmann::json::exception&) {
      continue;  // A crash can cut a line short.
    }
  }
  return log;
}

}  // namespace lockstep
