#pragma once

#include <string>

#include "engine/engine.h"
#include "server/access/credentials.h"
#include "server/base/address.h"

namespace reprise {

// A shell command that gets an answer from this server. It has no secret in it: where the client
// needs one, it has a variable, and the shell says what to set that to.
std::string GrpcurlLine(const Engine& engine, Address address, const CredentialFlags& files,
                        const Credentials& credentials);

}  // namespace reprise
