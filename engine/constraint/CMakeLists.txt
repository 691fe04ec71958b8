reprise_library(constraint
  SOURCES distinct_values.cc grammar.cc grammar_builder.cc grammar_cache.cc json_string.cc lexeme.cc
          mask.cc matcher.cc position.cc stepper.cc text_set.cc token_index.cc token_trie.cc
          automata/automaton.cc automata/char_set.cc automata/formats.cc automata/free_text.cc
          automata/length_table.cc automata/numerals.cc automata/regex.cc automata/regex_parser.cc
          schema/json_compiler.cc schema/json_lexemes.cc schema/json_syntax.cc schema/json_value.cc
          schema/envelope.cc schema/keywords.cc schema/lenient_reader.cc schema/listing.cc
          schema/overlap.cc schema/references.cc schema/schema.cc schema/schema_reader.cc
          schema/shape.cc schema/shapes.cc schema/violations.cc
  DEPS reprise_text absl::inlined_vector absl::node_hash_set)
