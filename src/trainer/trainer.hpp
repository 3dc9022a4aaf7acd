#pragma once

#include "lockstep/trainer.hpp"
#include "src/trainer/training_loop.hpp"

namespace lockstep {

class Trainer::Impl {
 public:
  Impl(Coordinator& replicas, DataSource& data, TrainerOptions options)
      : run(replicas, data, std::move(options)) {}

  Run run;
  UpdateRunner updates{run};
  Checkpointer checkpointer{run};
  TrainingLoop loop{run, updates, checkpointer};
  bool has_run = false;
};

}  // namespace lockstep
