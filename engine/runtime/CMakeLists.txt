reprise_library(runtime
  DEPS reprise_api_types reprise_chat reprise_loader reprise_scheduler Threads::Threads)
