#include <fmt/core.h>

#include "apps/cli/commands/commands.hpp"
#include "apps/cli/train/own_files.hpp"
#include "apps/text/printable.hpp"
#include "apps/watch/report_page.hpp"
#include "lockstep/files.hpp"

namespace lockstep::cli {

int report(Arguments arguments) {
  Flags flags("report", "Write one HTML page, which needs no other file, about one or more runs.",
              "RUN... [OPTION...]");
  const Words& paths = flags.operands("a run");
  const std::string& out = *flags.text("out", "FILE", "report.html",
                                       "Where the page goes, or - for the standard output");
  if (!flags.parse(arguments)) return 0;
  if (out != "-" && !is_own_report(out)) {
    throw UsageError(fmt::format(
        "--out {} exists, and is no HTML page that Lockstep wrote; give another --out", out));
  }

  std::vector<watch::RunHistory> runs;
  runs.reserve(paths.size());
  for (const std::string& path : paths) runs.push_back(watch::RunHistory::read(path));
  const std::string page = watch::report_page(runs);
  if (out == "-") {
    fmt::print("{}", page);
  } else {
    write_file(out, bytes_of(page));
    fmt::print(stderr, "the report is in {}\n", text::printable(out));
  }
  return 0;
}

}  // namespace lockstep::cli
