// The example command that `reprise serve` prints once it is ready.
#pragma once

#include <string>

#include "engine/engine.h"
#include "server/access/credentials.h"
#include "server/base/address.h"

namespace reprise {

// A grpcurl command that gets an answer from this server. It contains no secret. Where the client
// needs one, the command reads a shell variable, and says what to set if that variable is unset.
std::string GrpcurlLine(const Engine& engine, Address address, const CredentialFlags& files,
                        const Credentials& credentials);

}  // namespace reprise
