// What `reprise inspect` prints. No weight is read, and nothing is allocated.
#pragma once

#include <string>

#include "engine/loader/memory_plan.h"
#include "engine/models/recorded_model.h"

namespace reprise {

// Each kind of layer as recorded and as the back end fuses it, its bindings, and the memory plan.
std::string InspectAsText(const RecordedModel& model, const MemoryPlan& plan);

// The same information as a Graphviz graph.
std::string InspectAsDot(const RecordedModel& model, const MemoryPlan& plan);

}  // namespace reprise
