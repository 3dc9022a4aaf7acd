#include "apps/watch/tensorboard.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <boost/crc.hpp>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <protozero/pbf_writer.hpp>
#include <system_error>

namespace lockstep::watch {
namespace {

namespace fs = std::filesystem;

using protozero::pbf_writer;

template <class T>
std::string raw(T value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// The numbers of the fields in event.proto and summary.proto.
constexpr int event_wall_time = 1;
constexpr int event_step = 2;
constexpr int event_file_version = 3;
constexpr int event_summary = 5;
constexpr int event_session_log = 7;
constexpr int session_status = 1;
constexpr int summary_value = 1;
constexpr int value_tag = 1;
constexpr int value_simple = 2;

std::string with_checksum(const std::string& bytes) {
  boost::crc_optimal<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true> crc32c;
  crc32c.process_bytes(bytes.data(), bytes.size());
  return bytes + raw(std::rotr(static_cast<std::uint32_t>(crc32c.checksum()), 15) + 0xa282ead8U);
}

/// TensorBoard reads a folder's files in the order of their names, so they are counted. A time
/// could repeat, or go back.
fs::path next_file_in(const fs::path& directory) {
  std::int64_t last = 0;
  for (const fs::path& path : fs::directory_iterator(directory)) {
    if (path.stem() != "events.out.tfevents") continue;
    last = std::max<std::int64_t>(
        last, static_cast<int>(std::strtol(path.extension().c_str() + 1, nullptr, 10)));
  }
  return directory / fmt::format("events.out.tfevents.{:06}", last + 1);
}

}  // namespace

void TensorBoard::on_training_start() {
  if (file_.is_open()) return;
  std::error_code error;
  fs::create_directories(directory_, error);
  if (error) throw Error(fmt::format("cannot create {}: {}", directory_.string(), error.message()));
  path_ = next_file_in(directory_);
  file_.open(path_, std::ios::binary);
  write_event(0, event_file_version, "brain.Event:2");
  start_after(resumed_at_);
}

void TensorBoard::on_recovery(const RecoveryReport& report) {
  if (file_.is_open()) start_after(report.from_update);
}

void TensorBoard::on_update(const UpdateReport& report) {
  Metrics values{
      {"loss", report.batches.mean_loss()},
      {"lr", report.lr},
      {"grad_norm", report.grad_norm},
      {"tokens_per_second", static_cast<double>(report.batches.sample_size) / report.seconds}};
  if (report.scaling) {
    values.insert({{"batch_count", report.scaling->batches},
                   {"gain", report.scaling->gain},
                   {"noise_scale", report.scaling->noise_scale}});
  }
  write_scalars(report.update, "train/", values);
}

void TensorBoard::on_validation(const ValidationReport& report) {
  Metrics values{{"loss", report.batches.mean_loss()}};
  for (const auto& [metric, value] : report.batches.metrics) {
    if (metric == "bleu" || metric == "chrf") values[metric] = value;
  }
  write_scalars(report.update, "valid/", values);
}

void TensorBoard::start_after(std::int64_t update) {
  constexpr int start = 1;
  std::string session;
  pbf_writer(session).add_enum(session_status, start);
  write_event(update + 1, event_session_log, session);
}

void TensorBoard::write_scalars(std::int64_t update, const std::string& group,
                                const Metrics& values) {
  std::string summary;
  pbf_writer all(summary);
  for (const auto& [tag, value] : values) {
    if (!std::isfinite(value)) continue;
    pbf_writer scalar(all, summary_value);
    scalar.add_string(value_tag, group + tag);
    scalar.add_float(value_simple, static_cast<float>(value));
  }
  write_event(update, event_summary, summary);
}

void TensorBoard::write_event(std::int64_t update, int field, const std::string& contents) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  std::string event;
  pbf_writer fields(event);
  fields.add_double(event_wall_time, now.count());
  fields.add_int64(event_step, update);
  fields.add_bytes(field, contents);
  file_ << with_checksum(raw<std::uint64_t>(event.size())) << with_checksum(event) << std::flush;
  if (file_) return;
  throw Error(
      fmt::format("cannot write {}: {}", path_.string(), std::generic_category().message(errno)));
}

}  // namespace lockstep::watch
