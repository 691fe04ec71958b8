// Compressed requests, which the server inflates itself.

#include <zlib.h>

#include "engine/base/status.h"
#include "grpc/reflection/v1alpha/reflection.grpc.pb.h"
#include "server/grpc/wire.h"
#include "tests/server/client.h"

namespace reprise {
namespace {

namespace reflection = grpc::reflection::v1alpha;

// gRPC's client compresses a message only if that makes the message smaller.
const std::string kRepetitive(2000, 'a');

TEST(CompressionTest, EveryServiceTakesGzipAndDeflate) {
  TinyServer server;
  const std::string request = Cat("prompt: '", kRepetitive, "' max_tokens: 8 seed: 1 logprobs: 1");
  const std::string plain = server.client().Generate(request).Answer();
  for (const auto algorithm : {GRPC_COMPRESS_GZIP, GRPC_COMPRESS_DEFLATE}) {
    Client client(server.address(), {.compression = algorithm});
    EXPECT_TRUE(client.Generate(request).Answer() == plain);
    v1::TokenizeRequest text;
    text.set_prompt(std::string(100'000, 'a'));
    v1::TokenizeResponse tokens;
    EXPECT_TRUE(client.Tokenize(text, tokens).status.ok());
    EXPECT_EQ(tokens.token_ids_size(), 100'000);
    EXPECT_EQ(client.Check(""), Health::SERVING);
    EXPECT_EQ(client.Check(kRepetitive), std::nullopt);

    grpc::ClientContext context;
    const auto stream =
        reflection::ServerReflection::Stub(client.channel()).ServerReflectionInfo(&context);
    reflection::ServerReflectionRequest list_request;
    list_request.set_list_services(kRepetitive);
    reflection::ServerReflectionResponse answer;
    ASSERT_TRUE(stream->Write(list_request) && stream->Read(&answer));
    EXPECT_EQ(answer.list_services_response().service_size(), 3);
  }
}

TEST(CompressionTest, InflatingStopsAtTheLimitAndComesAfterTheKeyCheck) {
  const TempFolder folder;
  Save(folder.path() / "keys", "key");
  TinyServer server({"--api-key-file", folder.path() / "keys"});
  Client client(server.address(), {.compression = GRPC_COMPRESS_GZIP});
  v1::GenerateRequest request;
  request.set_prompt(std::string(128 << 20, 'a'));
  const int64_t before = server.process().Memory("VmHWM");
  EXPECT_TRUE(client.Generate(request).Is(Code::UNAUTHENTICATED, "BAD_KEY", ""));
  client.headers()["authorization"] = "Bearer key";
  EXPECT_TRUE(client.Generate(request).Is(Code::INVALID_ARGUMENT, "BAD_REQUEST",
                                          "inflates to more than the limit of 8388608"));

  // Health needs no key.
  auto watch = client.Watch(std::string(1 << 20, 'a'));
  EXPECT_FALSE(watch.Next());
  EXPECT_TRUE(
      Has(watch.reader->Finish().error_message(), "inflates to more than the limit of 4096"));
  EXPECT_LT(server.process().Memory("VmHWM") - before, 64 << 20);
}

absl::StatusOr<size_t> InflatedSize(const std::string& data, size_t limit) {
  const grpc::Slice slice(data);
  grpc::ByteBuffer bytes(&slice, 1);
  RETURN_IF_ERROR(Inflate(bytes, limit));
  return bytes.Length();
}

TEST(CompressionTest, OnlyOneWholeStreamWithinTheLimitInflates) {
  std::string data(100, 0);
  uLongf size = data.size();
  ASSERT_EQ(compress(reinterpret_cast<Bytef*>(data.data()), &size,
                     reinterpret_cast<const Bytef*>(kRepetitive.data()), kRepetitive.size()),
            Z_OK);
  data.resize(size);
  EXPECT_EQ(InflatedSize(data, 2000).value_or(0), 2000);
  EXPECT_TRUE(Has(Cat(InflatedSize(data, 1999).status().message()), "more than the limit"));
  for (const std::string& bad : {data.substr(0, size - 1), data + "x", std::string("plain text")}) {
    EXPECT_TRUE(Has(Cat(InflatedSize(bad, 2000).status().message()), "not one whole"));
  }
}

}  // namespace
}  // namespace reprise
