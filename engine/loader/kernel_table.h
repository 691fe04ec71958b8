// The table of chosen kernels that `reprise inspect` prints.
#pragma once

#include <string>

#include "engine/loader/memory_plan.h"
#include "engine/models/recorded_model.h"

namespace reprise {

// What an earlier start chose for this model on the back end's card. No weight is read. Empty if
// the back end has no kernels to choose among.
std::string KernelTable(const Backend& backend, const RecordedModel& model, const MemoryPlan& plan);

}  // namespace reprise
