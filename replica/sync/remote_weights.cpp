#include "replica/sync/remote_weights.hpp"

#include "replica/backend/device.hpp"
#include "replica/backend/network/lane.hpp"

namespace lockstep::replica {
namespace {

enum class Verb : std::uint8_t { pull, push, withdraw, read };

/// A model follows that of a push, and the answer to a pull or a read.
struct WeightRequest {
  Verb verb = Verb::read;
  UpdateOutcome outcome = UpdateOutcome::applied;
};

using Messages = std::vector<Lane::Message>;

Messages with_model(Messages head, int peer, HostModel model, const Layout& layout) {
  head.push_back({peer, model.weights, layout.elements * sizeof(float)});
  head.push_back({peer, model.buffers, layout.buffer_bytes});
  return head;
}

class RemoteWeights final : public SharedWeights {
 public:
  RemoteWeights(const ProcessGroup& group, const Layout& layout)
      : layout_(layout), lane_(group, Lane::Number::weight_server) {}

  UpdateCounts pull(HostModel into) override { return ask({Verb::pull}, into).updates; }
  UpdateCounts read(HostModel into) override { return ask({Verb::read}, into).updates; }
  UpdateCounts withdraw(UpdateOutcome outcome) override {
    return ask({Verb::withdraw, outcome}, {}).updates;
  }
  /// The proxy has kept what was pulled.
  PushResult push(const float* /*before*/, HostModel after) override {
    return ask({Verb::push}, after);
  }

 private:
  PushResult ask(WeightRequest request, HostModel model) {
    request_ = request;
    Messages sends{{0, &request_, sizeof request_}};
    Messages receives{{0, &answer_, sizeof answer_}};
    if (request.verb != Verb::withdraw) {
      Messages& carrying = request.verb == Verb::push ? sends : receives;
      carrying = with_model(carrying, 0, model, layout_);
    }
    lane_.wait(lane_.post(sends, receives));
    return answer_;
  }

  const Layout& layout_;
  WeightRequest request_;
  PushResult answer_;
  Lane lane_;
};

/// It ends only by an exception.
void act_for(WeightServer server, const ProcessGroup& client, const Layout& layout) {
  std::vector<float> pulled(layout.elements);
  std::vector<float> other(layout.elements);
  Bytes buffers(layout.buffer_bytes);
  WeightRequest request;
  SharedWeights::PushResult answer;
  Lane lane(client, Lane::Number::weight_server);
  while (true) {
    lane.wait(lane.post({}, {{client.rank, &request, sizeof request}}));
    const HostModel model{(request.verb == Verb::pull ? pulled : other).data(), buffers.data()};
    Messages reply{{client.rank, &answer, sizeof answer}};
    if (request.verb == Verb::push) {
      lane.wait(lane.post({}, with_model({}, client.rank, model, layout)));
      answer = server.push(pulled.data(), model);
    } else if (request.verb == Verb::withdraw) {
      answer = {server.withdraw(request.outcome)};
    } else {
      answer = {request.verb == Verb::pull ? server.pull(model) : server.read(model)};
      reply = with_model(reply, client.rank, model, layout);
    }
    lane.wait(lane.post(reply, {}));
  }
}

}  // namespace

/// It cannot tell whom the proxy is waiting for, so it leaves it to the coordinator to find the
/// rank that hangs.
std::unique_ptr<SharedWeights> remote_weights(const ProcessGroup& group, const Layout& layout) {
  ProcessGroup patient = group;
  patient.timeout *= 2;
  return std::make_unique<RemoteWeights>(patient, layout);
}

WeightProxy::WeightProxy(const WeightServer& server, const ProcessGroup& group,
                         const Layout& layout, int client)
    : pool_flag_(*group.abort_flag) {
  ProcessGroup theirs = group;
  theirs.rank = client;
  theirs.abort_flag = this;
  theirs.timeout = std::chrono::years(10);  // An idle client is none that hangs.
  thread_ = std::jthread([own = server.acting_for(theirs), theirs, &layout] {
    try {
      act_for(own, theirs, layout);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the client has a deadline.
    }
  });
}

void WeightProxy::throw_if_raised() const {
  if (closing_) throw futures::Aborted();
  pool_flag_.throw_if_raised();
}

}  // namespace lockstep::replica
