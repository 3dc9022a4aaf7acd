#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "futures/host.hpp"
#include "lockstep/bytes.hpp"

namespace lockstep::futures {

/// A machine whose agent has joined a hub. One that comes back is another.
class RemoteMachine {
 public:
  struct Facts {
    std::string name;    ///< No other machine that is present has the same.
    std::string ip;      ///< Its end of the connection.
    std::string hub_ip;  ///< The other end.
    Bytes offer;         ///< As its agent gave it.
  };

  struct Pool {
    std::shared_ptr<Host> host;
    std::int64_t clock_lead_ns = 0;  ///< How far its steady clock is ahead of this machine's.
  };

  virtual ~RemoteMachine() = default;

  [[nodiscard]] virtual const Facts& facts() const = 0;

  /// Ends its workers, and gives a host for new ones, which get so many empty segments. That is
  /// none if the machine does not answer, and it is then gone. A worker's `start` throws
  /// `ReplicaLost` if it goes later.
  ///
  /// Unless `attachment` is empty, the workers find a copy of that file under
  /// `attachment_variable`. It is sent again only if `version` is another than the last time.
  [[nodiscard]] virtual std::optional<Pool> new_pool(int segments,
                                                     const std::filesystem::path& attachment,
                                                     std::int64_t version) = 0;

  /// Its agent ends its workers, and fails with this reason unless that is empty.
  virtual void dismiss(const std::string& reason) = 0;
};

}  // namespace lockstep::futures
