#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "lockstep/error.hpp"

namespace lockstep {

template <class T>
class Future;
template <class T>
class Promise;

/// While one lives, each wait of its thread for a result calls `poll` about twenty times a second.
/// What that throws ends the wait, and comes out of the function that was waiting. The call that
/// was waited for still goes on, so destroy a coordinator whose state was being read or set.
class WaitHook {
 public:
  explicit WaitHook(std::function<void()> poll)
      : poll_(std::move(poll)), outer_(std::exchange(innermost(), this)) {}
  WaitHook(const WaitHook&) = delete;
  WaitHook& operator=(const WaitHook&) = delete;
  ~WaitHook() { innermost() = outer_; }

 private:
  template <class T>
  friend class Future;

  static const WaitHook*& innermost() {
    static thread_local const WaitHook* hook = nullptr;
    return hook;
  }

  std::function<void()> poll_;
  const WaitHook* outer_;
};

namespace detail {

template <class T>
using Stored = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

template <class T>
using Outcome = std::variant<Stored<T>, std::exception_ptr>;

/// While one lives, its thread is in a function that was given to `then`.
struct InContinuation {
  InContinuation() { ++depth; }
  InContinuation(const InContinuation&) = delete;
  InContinuation& operator=(const InContinuation&) = delete;
  ~InContinuation() { --depth; }

  static inline thread_local int depth = 0;
};

/// Call it before `what` waits, whose reply may have to come from this very thread.
inline void refuse_in_continuation(const char* what) {
  if (InContinuation::depth == 0) return;
  throw UsageError(std::string(what) +
                   " would wait inside a function given to then(), which holds up all replies; "
                   "wait after get() has returned instead");
}

/// What a promise and its future share. The first outcome wins.
template <class T>
class FutureState {
 public:
  using Continuation = std::function<void(Outcome<T>)>;

  void settle(Outcome<T> outcome) {
    std::unique_lock lock(mutex_);
    if (std::exchange(settled_, true)) return;
    if (const Continuation next = std::exchange(continuation_, nullptr)) {
      lock.unlock();
      next(std::move(outcome));
      return;
    }
    outcome_ = std::move(outcome);
    changed_.notify_all();
  }

  void subscribe(Continuation next) {
    std::unique_lock lock(mutex_);
    if (!settled_) {
      continuation_ = std::move(next);
      return;
    }
    lock.unlock();
    next(std::move(outcome_));
  }

  bool settled() {
    const std::scoped_lock lock(mutex_);
    return settled_;
  }

  bool wait_until(std::chrono::steady_clock::time_point deadline) {
    std::unique_lock lock(mutex_);
    if (!settled_ && deadline > std::chrono::steady_clock::now())
      refuse_in_continuation("a future");
    return changed_.wait_until(lock, deadline, [this] { return settled_; });
  }

  Outcome<T> take() {
    std::unique_lock lock(mutex_);
    if (!settled_) refuse_in_continuation("a future");
    changed_.wait(lock, [this] { return settled_; });
    return std::move(outcome_);
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool settled_ = false;
  Outcome<T> outcome_{std::in_place_index<1>};
  Continuation continuation_;
};

/// Calls `function` with the value of a `Future<T>`, which is no argument at all for `void`.
template <class T, class Function>
auto invoke_with(Function& function, [[maybe_unused]] Stored<T>&& value) {
  const InContinuation marked;
  if constexpr (std::is_void_v<T>) {
    return function();
  } else {
    return function(std::move(value));
  }
}

}  // namespace detail

/// A value or an exception that arrives later. One thread uses a future at a time. `get`, `then`
/// and `when_all` consume it, and any later use throws `UsageError`. Dropping a future neither
/// waits nor cancels.
template <class T>
class Future {
 public:
  Future() = default;
  Future(Future&&) noexcept = default;
  Future& operator=(Future&&) noexcept = default;
  ~Future() = default;

  /// Whether there is still a result to take.
  [[nodiscard]] bool valid() const { return state_ != nullptr; }

  /// Whether `get` would return at once.
  [[nodiscard]] bool ready() const { return wait_for(std::chrono::seconds(0)); }

  /// Waits for the result, but no longer than `timeout`. Returns whether it arrived.
  template <class Rep, class Period>
  [[nodiscard]] bool wait_for(std::chrono::duration<Rep, Period> timeout) const {
    return wait_until(std::chrono::steady_clock::now() +
                      std::chrono::ceil<std::chrono::steady_clock::duration>(timeout));
  }

  /// Waits for the result, but not past `deadline`. Returns whether it arrived.
  [[nodiscard]] bool wait_until(std::chrono::steady_clock::time_point deadline) const {
    return state()->wait_until(deadline);
  }

  /// Waits, then returns the value or throws the exception.
  T get() {
    const WaitHook* hook = WaitHook::innermost();
    while (hook != nullptr && !wait_for(std::chrono::milliseconds(50))) hook->poll_();
    detail::Outcome<T> outcome = release()->take();
    if (outcome.index() == 1) std::rethrow_exception(std::get<1>(outcome));
    if constexpr (!std::is_void_v<T>) return std::get<0>(std::move(outcome));
  }

  /// The future of `function(value)`. An exception, from here or from `function`, is passed on.
  /// `function` runs on the thread that delivers the value, or on this one if the value is already
  /// here. A coordinator delivers all its replies on one thread, so `function` must not wait. In
  /// it, a blocking call of a coordinator or a wait for a future that is not ready throws
  /// `UsageError`.
  template <class Function>
  auto then(Function function) {
    using Result = decltype(detail::invoke_with<T>(function, std::declval<detail::Stored<T>>()));
    auto next = std::make_shared<std::pair<Function, Promise<Result>>>(std::move(function),
                                                                       Promise<Result>());
    Future<Result> result = next->second.future();
    release()->subscribe([next](detail::Outcome<T> outcome) {
      if (outcome.index() == 1) {
        next->second.set_exception(std::get<1>(outcome));
        return;
      }
      next->second.set_from(
          [&] { return detail::invoke_with<T>(next->first, std::get<0>(std::move(outcome))); });
    });
    return result;
  }

 private:
  using State = std::shared_ptr<detail::FutureState<T>>;

  friend class Promise<T>;
  template <class U>
  friend auto when_all(std::vector<Future<U>> futures);

  explicit Future(State state) : state_(std::move(state)) {}

  [[nodiscard]] State state() const {
    if (!state_) throw UsageError("this future is empty, or its result was already taken");
    return state_;
  }

  State release() {
    State taken = state();
    state_.reset();
    return taken;
  }

  State state_;
};

/// The sending end of a future. Any thread may settle it, and only the first result counts. A
/// promise that is destroyed unsettled fails its future, so that nobody waits for ever.
template <class T>
class Promise {
 public:
  Promise() = default;
  Promise(Promise&&) noexcept = default;
  Promise& operator=(Promise&&) = delete;
  ~Promise() {  // NOLINT(bugprone-exception-escape): continuations catch what they throw.
    if (state_ && !state_->settled()) {
      set_exception(std::make_exception_ptr(Error("a promise was dropped without a result")));
    }
  }

  /// The receiving end. Call it once.
  [[nodiscard]] Future<T> future() { return Future<T>(state_); }

  void set_value(detail::Stored<T> value = {}) {
    state_->settle(detail::Outcome<T>(std::in_place_index<0>, std::move(value)));
  }

  void set_exception(const std::exception_ptr& error) {
    state_->settle(detail::Outcome<T>(std::in_place_index<1>, error));
  }

  /// Settles with what `function` returns or throws.
  template <class Function>
  void set_from(Function function) {
    try {
      if constexpr (std::is_void_v<T>) {
        function();
        set_value();
      } else {
        set_value(function());
      }
    } catch (...) {
      set_exception(std::current_exception());
    }
  }

 private:
  std::shared_ptr<detail::FutureState<T>> state_ = std::make_shared<detail::FutureState<T>>();
};

/// The future of all the values in their order, or a `Future<void>` if they have none. It fails as
/// soon as any one of them does.
template <class T>
auto when_all(std::vector<Future<T>> futures) {
  using Result = std::conditional_t<std::is_void_v<T>, void, std::vector<detail::Stored<T>>>;
  struct Gather {
    explicit Gather(std::size_t count) : values(count), missing(count + 1) {}

    void count_down() {
      if (--missing > 0) return;
      promise.set_from([&] {
        if constexpr (!std::is_void_v<T>) {
          Result all;
          for (auto& value : values) all.push_back(std::move(*value));
          return all;
        }
      });
    }

    std::vector<std::optional<detail::Stored<T>>> values;
    std::atomic<std::size_t> missing;
    Promise<Result> promise;
  };

  auto gather = std::make_shared<Gather>(futures.size());
  Future<Result> result = gather->promise.future();
  for (std::size_t i = 0; i < futures.size(); ++i) {
    futures[i].release()->subscribe([gather, i](detail::Outcome<T> outcome) {
      if (outcome.index() == 1) {
        gather->promise.set_exception(std::get<1>(outcome));
        return;
      }
      gather->values[i] = std::get<0>(std::move(outcome));
      gather->count_down();
    });
  }
  gather->count_down();  // The extra count, which settles an empty list too.
  return result;
}

}  // namespace lockstep
