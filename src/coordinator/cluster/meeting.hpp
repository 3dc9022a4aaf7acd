#pragma once

#include <string>

#include "futures/remote/agent.hpp"
#include "lockstep/cluster.hpp"

/// How the machines learn the coordinator's address and the secret: from the options, or else from
/// files in a directory that they share.
namespace lockstep {

/// Throws `UsageError` for options that make no sense. `nodes` is filled in.
ClusterOptions checked(ClusterOptions options);

/// For the coordinator. A secret that it has made stays, for the next run in that directory.
std::string read_or_make_secret(const ClusterOptions& options);

std::filesystem::path address_file(const ClusterOptions& options);

/// For the others. Throws `Error` if the coordinator has not written its files yet.
futures::Invitation find_coordinator(const ClusterOptions& options);

}  // namespace lockstep
