find_package(PkgConfig REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.40)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

reprise_library(text
  SOURCES added_tokens.cc bpe.cc built_in.cc call_reader.cc chat_template.cc gguf_tokenizer.cc
          nfc.cc omissions.cc output_decoder.cc spelling.cc splitter.cc stop_strings.cc text_codec.cc
          tokenizer.cc tokenizer_files.cc tool_checks.cc tool_format.cc utf8.cc
          jinja/builtin.cc jinja/evaluator.cc jinja/expression_parser.cc jinja/filters.cc
          jinja/format.cc jinja/functions.cc jinja/interpolation.cc jinja/json.cc
          jinja/lexer.cc jinja/methods.cc
          jinja/operators.cc jinja/parser.cc jinja/sequence_filters.cc jinja/string_methods.cc
          jinja/strings.cc jinja/text_filters.cc jinja/value.cc
  DEPS reprise_base absl::flat_hash_map absl::flat_hash_set absl::str_format absl::time
       PkgConfig::pcre2 PkgConfig::utf8proc)
