#include "src/trainer/pace.hpp"

namespace lockstep {
namespace {

class PlainPace final : public Pace {
 public:
  PlainPace(int batches, DataSource& data) : batches_(batches), data_(data) {}

  [[nodiscard]] int batches_in(std::int64_t /*update*/) const override { return batches_; }
  [[nodiscard]] std::int64_t epoch(DataPosition next) const override { return next.epoch; }

  double epochs_done(DataPosition next) override {
    const auto whole = static_cast<double>(next.epoch - 1);
    if (next.batch == 0) return whole;
    return whole +
           static_cast<double>(next.batch) / static_cast<double>(data_.batch_count(next.epoch));
  }

 private:
  int batches_;
  DataSource& data_;
};

}  // namespace

std::unique_ptr<Pace> plain_pace(int batches_per_update, DataSource& data) {
  return std::make_unique<PlainPace>(batches_per_update, data);
}

}  // namespace lockstep
