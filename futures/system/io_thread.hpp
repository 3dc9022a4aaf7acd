#pragma once

#include <boost/asio/dispatch.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <chrono>
#include <future>
#include <memory>
#include <thread>

#include "lockstep/future.hpp"

namespace lockstep::futures {

/// A thread that runs the handlers of an `io_context`. Stop it before anything goes that they point
/// to.
class IoThread {
 public:
  IoThread() : thread_([this] { io_.run(); }) {}
  IoThread(const IoThread&) = delete;
  IoThread& operator=(const IoThread&) = delete;
  ~IoThread() { stop(); }

  boost::asio::io_context& io() { return io_; }

  [[nodiscard]] bool is_current() const { return thread_.get_id() == std::this_thread::get_id(); }

  /// Runs `function` on the thread, which may be the caller's, and waits for it.
  template <class Function>
  void run(Function function) {
    std::packaged_task<void()> task(std::move(function));
    std::future<void> finished = task.get_future();
    boost::asio::dispatch(io_, [task = std::move(task)]() mutable { task(); });
    finished.get();
  }

  /// For another thread. It waits as for a future, so that a `WaitHook` can end it.
  void sleep(std::chrono::milliseconds time) {
    const auto timer = std::make_shared<boost::asio::steady_timer>(io_, time);
    Promise<void> woken;
    Future<void> future = woken.future();
    timer->async_wait([timer, woken = std::move(woken)](auto) mutable { woken.set_value(); });
    future.get();
  }

  void stop() {
    io_.stop();
    if (thread_.joinable()) thread_.join();
  }

 private:
  boost::asio::io_context io_;
  boost::asio::executor_work_guard<boost::asio::io_context::executor_type> work_{
      io_.get_executor()};
  std::thread thread_;
};

}  // namespace lockstep::futures
