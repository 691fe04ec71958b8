#include "server/core/process_metrics.h"

#include <unistd.h>

#include <ctime>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "server/base/process_setup.h"

namespace reprise {
namespace {

using prometheus::MetricType;

prometheus::MetricFamily Metric(MetricType type, const char* name, const char* help, double value) {
  return {
      .name = name, .help = help, .type = type, .metric = {{.counter = {value}, .gauge = {value}}}};
}

const std::time_t kStartTime = std::time(nullptr);

}  // namespace

std::vector<prometheus::MetricFamily> ReadProcessMetrics() {
  double virtual_pages = 0;
  double resident_pages = 0;
  std::ifstream("/proc/self/statm") >> virtual_pages >> resident_pages;
  const double page_bytes = sysconf(_SC_PAGESIZE);
  std::error_code error;
  const auto descriptors =
      std::distance(std::filesystem::directory_iterator("/proc/self/fd", error), {});
  return {
      Metric(MetricType::Counter, "process_cpu_seconds_total", "Processor time, user and system.",
             static_cast<double>(std::clock()) / CLOCKS_PER_SEC),
      Metric(MetricType::Gauge, "process_resident_memory_bytes", "Resident memory.",
             resident_pages * page_bytes),
      Metric(MetricType::Gauge, "process_virtual_memory_bytes", "Virtual memory.",
             virtual_pages * page_bytes),
      Metric(MetricType::Gauge, "process_open_fds", "Open descriptors.", descriptors),
      Metric(MetricType::Gauge, "process_max_fds", "The limit on open descriptors.",
             DescriptorLimit()),
      Metric(MetricType::Gauge, "process_start_time_seconds", "Unix time of the process's start.",
             kStartTime),
  };
}

}  // namespace reprise
