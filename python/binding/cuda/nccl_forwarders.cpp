// The functions of NCCL that the engine calls. Each passes its call on to the library that the
// user's PyTorch has loaded, so the module needs none of its own, and loads without one.

#include <dlfcn.h>
#include <nccl.h>

namespace {

void* find_in_nccl(const char* name) {
  static void* const library = ::dlopen("libnccl.so.2", RTLD_NOW);
  return library != nullptr ? ::dlsym(library, name) : nullptr;
}

template <class Result>
constexpr Result without_nccl = "libnccl.so.2 cannot be loaded; install a PyTorch with CUDA";
template <>
constexpr ncclResult_t without_nccl<ncclResult_t> = ncclSystemError;

/// `Forwarder` gives the type, and makes one static for each function.
template <auto Forwarder, class... Arguments>
auto pass_on(const char* name, Arguments... arguments) {
  static const auto function = reinterpret_cast<decltype(Forwarder)>(find_in_nccl(name));
  return function != nullptr ? function(arguments...)
                             : without_nccl<decltype(function(arguments...))>;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

ncclResult_t ncclGetVersion(int* version) { return pass_on<ncclGetVersion>(__func__, version); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) { return pass_on<ncclGetUniqueId>(__func__, id); }

const char* ncclGetErrorString(ncclResult_t result) {
  return pass_on<ncclGetErrorString>(__func__, result);
}

const char* ncclGetLastError(ncclComm_t comm) { return pass_on<ncclGetLastError>(__func__, comm); }

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return pass_on<ncclCommInitRankConfig>(__func__, comm, ranks, id, rank, config);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  return pass_on<ncclCommGetAsyncError>(__func__, comm, error);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) { return pass_on<ncclCommFinalize>(__func__, comm); }

ncclResult_t ncclCommDestroy(ncclComm_t comm) { return pass_on<ncclCommDestroy>(__func__, comm); }

ncclResult_t ncclCommAbort(ncclComm_t comm) { return pass_on<ncclCommAbort>(__func__, comm); }

ncclResult_t ncclGroupStart() { return pass_on<ncclGroupStart>(__func__); }

ncclResult_t ncclGroupEnd() { return pass_on<ncclGroupEnd>(__func__); }

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return pass_on<ncclSend>(__func__, from, count, type, peer, comm, stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return pass_on<ncclRecv>(__func__, to, count, type, peer, comm, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return pass_on<ncclBroadcast>(__func__, from, to, count, type, root, comm, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return pass_on<ncclAllGather>(__func__, from, to, count, type, comm, stream);
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  return pass_on<ncclAllReduce>(__func__, from, to, count, type, operation, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  return pass_on<ncclReduceScatter>(__func__, from, to, count, type, operation, comm, stream);
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
