#include "apps/watch/report_page.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "apps/text/lines.hpp"
#include "apps/watch/chart.hpp"
#include "apps/watch/html.hpp"

namespace lockstep::watch {
namespace {

using Runs = std::span<const RunHistory>;
using Cells = std::vector<std::string>;

constexpr std::string_view page_head = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Lockstep report</title>
<style>
:root { color-scheme: light dark; --rule: #8884; }
body { font: 15px/1.4 system-ui, sans-serif; max-width: 1200px; margin: 1.5em auto; padding: 0 1em; }
h1 { font-size: 1.5em; }
h2 { font-size: 1.1em; margin: 1.4em 0 .4em; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; vertical-align: top; padding: .25em .8em .25em 0; }
td { border-top: 1px solid var(--rule); overflow-wrap: break-word; }
th, text, .note { color: light-dark(#555, #aaa); font-weight: normal; }
.scroll { overflow-x: auto; }
.key { display: inline-block; width: .7em; height: .7em; margin-right: .4em; border-radius: 2px; }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(300px, 1fr)); gap: 0 1em; }
.bar { display: flex; min-width: 40vw; height: 1.3em; }
svg { width: 100%; }
text { font-size: 12px; fill: currentColor; }
polyline { fill: none; stroke-width: 1.8; stroke-linejoin: round; }
.grid { stroke: var(--rule); }
</style>
<h1>Lockstep report</h1>
)";

std::string keyed(std::size_t number, std::string_view name) {
  return fmt::format(R"(<span class="key" style="background:{}"></span>{})", colour(number),
                     escaped(name));
}

/// The cells are HTML.
std::string table(const Cells& headings, const std::vector<Cells>& rows) {
  std::string html =
      fmt::format(R"(<div class="scroll"><table><tr><th>{})", fmt::join(headings, "<th>"));
  for (const Cells& row : rows) {
    html += fmt::format(R"(<tr><td dir="auto">{})", fmt::join(row, R"(<td dir="auto">)")) + "\n";
  }
  return html + "</table></div>\n";
}

std::string section(std::string_view title, const Cells& headings, const std::vector<Cells>& rows,
                    std::string_view if_empty) {
  return fmt::format("<h2>{}</h2>\n", title) +
         (rows.empty() ? fmt::format(R"(<p class="note">{}</p>)", if_empty)
                       : table(headings, rows));
}

std::string best_of(const RunHistory& run, const char* metric, int decimals) {
  const std::optional<Point> best = run.best(metric);
  if (!best) return "";
  return fmt::format(R"({:.{}f} <span class="note">at {}</span>)", best->value, decimals,
                     text::with_commas(std::llround(best->update)));
}

std::set<std::string> validation_metrics(Runs runs) {
  std::set<std::string> names;
  for (const RunHistory& run : runs) {
    for (const auto& [name, series] : run.validation) names.insert(name);
  }
  return names;
}

/// Of a model's own metrics, it cannot tell whether high or low is best.
std::string overview(Runs runs) {
  const bool translates = validation_metrics(runs).contains("bleu");
  Cells headings{"Run", "Updates", "Training time", "Best validation loss"};
  if (translates) headings.insert(headings.end(), {"Best BLEU", "Best chrF"});
  std::vector<Cells> rows;
  for (const RunHistory& run : runs) {
    rows.push_back({keyed(rows.size(), run.name), text::with_commas(run.last_update()),
                    text::as_clock(run.seconds()), best_of(run, "loss", 3), best_of(run, "bleu", 2),
                    best_of(run, "chrf", 2)});
    rows.back().resize(headings.size());
  }
  return table(headings, rows);
}

std::string figure(Runs runs, const std::string& title,
                   std::map<std::string, Series> RunHistory::* group, const std::string& name) {
  std::vector<Curve> curves;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if ((runs[i].*group).contains(name))
      curves.push_back({runs[i].name, i, (runs[i].*group).at(name)});
  }
  const std::string chart = line_chart(title, curves);
  return chart.empty() ? ""
                       : fmt::format("<section><h2>{}</h2>{}</section>\n", escaped(title), chart);
}

std::string charts(Runs runs) {
  std::string own_metrics;
  for (const std::string& name : validation_metrics(runs)) {
    if (name == "loss" || name == "bleu" || name == "chrf") continue;
    own_metrics += figure(runs, "Validation " + name, &RunHistory::validation, name);
  }
  return R"(<div class="charts">)" + figure(runs, "Training loss", &RunHistory::training, "loss") +
         figure(runs, "Validation loss", &RunHistory::validation, "loss") +
         figure(runs, "BLEU", &RunHistory::validation, "bleu") + own_metrics +
         figure(runs, "Learning rate", &RunHistory::training, "lr") +
         figure(runs, "Tokens or samples a second", &RunHistory::training, "tokens_per_second") +
         figure(runs, "chrF", &RunHistory::validation, "chrf") + "</div>\n";
}

std::string time_spent(Runs runs) {
  // Each phase keeps its colour from page to page.
  Cells phases{"forward", "exchange", "optimizer", "evaluation", "sync", "transfer", "call search"};
  std::vector<Cells> rows;
  for (const RunHistory& run : runs) {
    for (const auto& [replica, seconds] : run.phases) {
      double total = 0;
      for (const auto& [phase, part] : seconds) {
        total += part;
        if (std::ranges::count(phases, phase) == 0) phases.push_back(phase);
      }
      std::string bar;
      for (std::size_t i = 0; i < phases.size(); ++i) {
        if (!seconds.contains(phases[i]) || total <= 0) continue;
        bar += fmt::format(
            R"(<span style="width:{0:.1f}%;background:{1}" title="{2}: {0:.1f}%"></span>)",
            100 * seconds.at(phases[i]) / total, colour(i), escaped(phases[i]));
      }
      rows.push_back({escaped(run.name), escaped(replica.first), fmt::to_string(replica.second),
                      text::as_clock(total), R"(<div class="bar">)" + bar + "</div>"});
    }
  }
  std::string legend;
  for (std::size_t i = 0; i < phases.size(); ++i) legend += keyed(i, phases[i]) + "&emsp;";
  return section("Where the time goes", {"Run", "Machine", "Replica", "Time", legend}, rows,
                 "No times yet. They come with each save, on GPUs and under --sync async only with "
                 "--profile.");
}

std::string incidents(Runs runs) {
  std::vector<Cells> rows;
  for (const RunHistory& run : runs) {
    for (const auto& [update, kind, detail] : run.incidents) {
      rows.push_back(
          {escaped(run.name), text::with_commas(update), escaped(kind), escaped(detail)});
    }
  }
  return section("Recoveries and resumes", {"Run", "Update", "Event", "Detail"}, rows, "None.");
}

/// Those of each run's last validation, with the runs together that have the same sentence.
std::string samples(Runs runs) {
  std::vector<Cells> rows;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if (runs[i].samples.empty()) continue;
    std::set<std::string> seen;
    for (const auto& [source, reference, translation] : runs[i].samples.rbegin()->second) {
      if (!seen.insert(source).second) continue;
      const auto same = [&](const Cells& row) { return row[0] == escaped(source); };
      auto row = std::ranges::find_if(rows, same);
      if (row == rows.end()) row = rows.insert(row, {escaped(source), escaped(reference), ""});
      row->back() +=
          fmt::format(R"(<div title="{}">{}</div>)", escaped(runs[i].name), keyed(i, translation));
    }
  }
  if (rows.empty()) return "";
  return "<h2>Sample translations</h2>\n" +
         table({"Source", "Reference", "At the last validation"}, rows);
}

}  // namespace

std::string report_page(Runs runs) {
  return std::string(page_head) + overview(runs) + charts(runs) + time_spent(runs) +
         incidents(runs) + samples(runs) + "</html>\n";
}

}  // namespace lockstep::watch
