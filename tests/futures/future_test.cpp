#include "lockstep/future.hpp"

#include <thread>

#include "tests/support/helpers.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

TEST(Future, WaitsForAValueFromAnotherThread) {
  Promise<std::unique_ptr<int>> promise;
  auto future = promise.future();
  EXPECT_FALSE(future.ready());
  EXPECT_FALSE(future.wait_for(1ms));
  const std::jthread sender([&] { promise.set_value(std::make_unique<int>(7)); });
  EXPECT_TRUE(future.wait_for(1min));
  EXPECT_EQ(*future.get(), 7);
  EXPECT_THAT([&] { future.get(); }, fails_with<UsageError>("already taken"));
}

TEST(Future, ChainsWhetherTheValueCameBeforeOrAfter) {
  for (const bool early : {true, false}) {
    Promise<int> promise;
    if (early) promise.set_value(20);
    int seen = 0;
    auto future = promise.future()
                      .then([&](int value) { seen = value; })
                      .then([&, owned = std::make_unique<int>(1)] { return seen + *owned; });
    if (!early) promise.set_value(20);
    EXPECT_EQ(future.get(), 21);
  }
}

TEST(Future, PassesAnExceptionOverLaterSteps) {
  Promise<void> promise;
  auto future =
      promise.future().then([] { throw Error("first"); }).then([] { throw Error("second"); });
  promise.set_value();
  EXPECT_THAT([&] { future.get(); }, fails_with<Error>("first"));
}

TEST(Future, FailsWhenItsPromiseIsDropped) {
  auto future = Promise<int>().future();
  EXPECT_THAT([&] { future.get(); }, fails_with<Error>("dropped"));
}

TEST(Future, RefusesToWaitInsideAContinuation) {
  const auto inside = [](const auto& function) {
    Promise<void> promise;
    auto future = promise.future().then(function);
    promise.set_value();
    return future.get();
  };
  Promise<int> never;
  EXPECT_THAT([&] { inside([&] { never.future().get(); }); }, fails_with<UsageError>("then()"));
  EXPECT_THAT([&] { inside([&] { return never.future().wait_for(1h); }); },
              fails_with<UsageError>("then()"));
  EXPECT_FALSE(inside([&] { return never.future().ready(); }));
  EXPECT_FALSE(never.future().wait_for(1ms));

  Promise<int> kept;
  kept.set_value(7);
  EXPECT_EQ(inside([&] { return kept.future().get(); }), 7);
}

std::vector<Future<int>> futures_of(std::vector<Promise<int>>& promises) {
  std::vector<Future<int>> futures(promises.size());
  std::ranges::transform(promises, futures.begin(), &Promise<int>::future);
  return futures;
}

TEST(WhenAll, KeepsTheOrderOfItsArguments) {
  std::vector<Promise<int>> promises(3);
  auto all = when_all(futures_of(promises));
  for (const int i : {2, 0, 1}) {
    EXPECT_FALSE(all.ready());
    promises[i].set_value(10 * i);
  }
  EXPECT_THAT(all.get(), testing::ElementsAre(0, 10, 20));
}

TEST(WhenAll, FailsWithoutWaitingForTheRest) {
  std::vector<Promise<int>> promises(2);
  auto all = when_all(futures_of(promises));
  promises[1].set_exception(std::make_exception_ptr(Error("early")));
  ASSERT_TRUE(all.ready());
  EXPECT_THAT([&] { all.get(); }, fails_with<Error>("early"));
}

TEST(WaitHook, RunsDuringAWaitAndCanEndIt) {
  std::vector<Promise<int>> promises(2);
  const WaitHook outer([&] { promises[1].set_value(7); });
  {
    const WaitHook inner([] { throw UsageError("enough"); });
    EXPECT_THAT([&] { promises[0].future().get(); }, fails_with<UsageError>("enough"));
  }
  EXPECT_EQ(promises[1].future().get(), 7);
}

TEST(WhenAll, OfNothingIsReady) { EXPECT_TRUE(when_all(std::vector<Future<void>>()).ready()); }

}  // namespace
}  // namespace lockstep::test
