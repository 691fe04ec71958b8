// Where the hub and its cache are, and how to talk to the hub.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <string>

#include "server/hub/http.h"

namespace reprise {

struct HubOptions {
  std::string endpoint;
  std::string token;
  // The variable or file that the token came from, for messages.
  std::string token_source = "HF_TOKEN";
  TrustedAuthorities authorities;
  std::filesystem::path cache;
  bool offline = false;
  // How long the hub may stay silent: when asked about a file, and while sending one.
  std::chrono::seconds metadata_timeout{30};
  std::chrono::seconds download_timeout{30};
  // How many times in a row a request that fails is sent again.
  int retries = 5;
  // Waits before a retry. If it is empty, the thread sleeps.
  std::function<void(std::chrono::seconds)> wait;

  // From the variables that huggingface_hub reads, and the token that its login saves.
  static HubOptions FromEnvironment();
};

}  // namespace reprise
