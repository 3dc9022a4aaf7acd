#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "futures/channel.hpp"
#include "futures/remote/link.hpp"
#include "futures/remote/remote_machine.hpp"
#include "futures/system/io_thread.hpp"
#include "futures/wire.hpp"

namespace lockstep::futures {

/// A `RemoteMachine` as its hub has it.
class LinkedMachine final : public RemoteMachine,
                            public std::enable_shared_from_this<LinkedMachine> {
 public:
  /// Make it on `link_thread`, which runs the link. `left` is told why it has gone, once and on any
  /// thread.
  LinkedMachine(Facts facts, const std::shared_ptr<Link>& link,
                std::shared_ptr<IoThread> link_thread,
                std::function<void(const std::string& why)> left);
  ~LinkedMachine() override { thread_.stop(); }

  [[nodiscard]] const Facts& facts() const override { return facts_; }
  std::optional<Pool> new_pool(int segments, const std::filesystem::path& attachment,
                               std::int64_t version) override;
  void dismiss(const std::string& reason) override;

  /// Only the first reason counts.
  void note_gone(const std::string& why);
  /// Empty while it is present.
  [[nodiscard]] std::string why_gone() const;

  template <Call C>
  Future<typename C::Reply> call(const C& request) {
    Promise<Bytes> reply;
    Future<Bytes> future = reply.future();
    control_->send(C::name, encode(std::string(C::name), request), std::move(reply));
    return typed_reply<C>(std::move(future));
  }

  /// A new stream, and this end's socket for it.
  std::pair<Link::StreamId, FileDescriptor> open_stream();

 private:
  void on_link(std::function<void(Link&)> use);
  void send_attachment(const std::filesystem::path& path);

  Facts facts_;
  std::shared_ptr<IoThread> link_thread_;
  std::weak_ptr<Link> link_;
  std::function<void(const std::string&)> left_;
  std::atomic<Link::StreamId> streams_ = 0;
  std::int64_t generation_ = 0;
  std::int64_t attached_version_ = -1;
  mutable std::mutex mutex_;
  std::string why_gone_;
  IoThread thread_;  ///< For the channel, which cannot go while its thread runs.
  std::optional<Channel> control_;
};

}  // namespace lockstep::futures
