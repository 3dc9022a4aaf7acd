// What the coordinator returns, and what the callbacks are told.

#include "python/binding/conversion/records.hpp"
#include "python/binding/parts.hpp"

namespace lockstep::python {
namespace {

void bind_coordinator_results(nb::module_& module) {
  using Batches = BatchResult;
  record<Batches>(module, "BatchResult", "What several batches gave. `loss` is their sum.",
                  field("loss", &Batches::loss), field("sample_size", &Batches::sample_size),
                  Field{"mean_loss", std::mem_fn(&Batches::mean_loss)},
                  field("metrics", &Batches::metrics))
      .def_ro("gathered", &Batches::gathered, "The metrics that are lists, joined in batch order.");

  using Update = UpdateResult;
  record<Update>(module, "UpdateResult",
                 "How an update ended. Only the outcome 'applied' changes the weights.",
                 field("outcome", &Update::outcome),
                 Field{"attempted", [](const Update& result) { return result.updates.attempted; }},
                 Field{"applied", [](const Update& result) { return result.updates.applied; }},
                 field("grad_norm", &Update::grad_norm), field("lr", &Update::lr),
                 field("loss_scale", &Update::loss_scale), field("error", &Update::error));

  record<ReplicaInfo>(module, "ReplicaInfo", "One of the training processes.",
                      field("rank", &ReplicaInfo::rank), field("pid", &ReplicaInfo::pid),
                      field("device", &ReplicaInfo::device),
                      field("machine", &ReplicaInfo::machine));
}

/// An `UpdateReport` has the fields of a `StepReport` too.
template <class Report, class... Fields>
void bind_step_report(nb::module_& module, const char* name, const char* doc, Fields... more) {
  using Step = StepReport;
  record<Report>(module, name, doc, field("update", &Step::update), field("epoch", &Step::epoch),
                 field("objective", &Step::objective), field("batches", &Step::batches),
                 field("lr", &Step::lr), field("grad_norm", &Step::grad_norm),
                 field("overflow", &Step::overflow), field("loss_scale", &Step::loss_scale),
                 more...);
}

void bind_reports(nb::module_& module) {
  bind_step_report<StepReport>(module, "StepReport", "One step of an update.");
  bind_step_report<UpdateReport>(module, "UpdateReport",
                                 "An update, with its first step's figures.",
                                 field("seconds", &UpdateReport::seconds),
                                 field("fraction_done", &UpdateReport::fraction_done));
  using Resume = ResumeReport;
  record<Resume>(module, "ResumeReport", "The checkpoint that a run goes on from.",
                 field("checkpoint", &Resume::checkpoint), field("update", &Resume::update),
                 field("platform_change", &Resume::platform_change),
                 field("damage", &Resume::damage));
  using Validation = ValidationReport;
  record<Validation>(module, "ValidationReport", "A validation, and whether it is the best so far.",
                     field("update", &Validation::update), field("batches", &Validation::batches),
                     field("best", &Validation::best));
  record<CheckpointReport>(module, "CheckpointReport", "A checkpoint that is on disk.",
                           field("update", &CheckpointReport::update),
                           field("path", &CheckpointReport::path));
  using Recovery = RecoveryReport;
  record<Recovery>(module, "RecoveryReport", "A lost replica. The run goes back to `from_update`.",
                   field("rank", &Recovery::rank), field("cause", &Recovery::cause),
                   field("update", &Recovery::update),
                   field("from_update", &Recovery::from_update));
  using Memory = OutOfMemoryReport;
  record<Memory>(module, "OutOfMemoryReport", "A batch that is tried once more, or else `skipped`.",
                 field("rank", &Memory::rank), field("cause", &Memory::cause),
                 field("update", &Memory::update), field("skipped", &Memory::skipped));
  using Training = TrainingResult;
  record<Training>(module, "FinishReport", "Why and when a run has ended.",
                   field("reason", &Training::reason), field("updates", &Training::updates),
                   field("skipped_batches", &Training::skipped_batches),
                   field("best_checkpoints", &Training::best_checkpoints));
}

}  // namespace

void bind_results(nb::module_& module) {
  bind_coordinator_results(module);
  bind_reports(module);
}

}  // namespace lockstep::python
