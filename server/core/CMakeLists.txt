reprise_library(server_core DEPS reprise_access reprise_engine Boost::headers prometheus-cpp::core)
