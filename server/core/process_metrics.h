// What the process uses, as Prometheus's client libraries report it.
#pragma once

#include <vector>

#include "prometheus/metric_family.h"

namespace reprise {

// The standard process_ metrics, which have no prefix of ours.
std::vector<prometheus::MetricFamily> ReadProcessMetrics();

}  // namespace reprise
