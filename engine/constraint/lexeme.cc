#include "engine/constraint/lexeme.h"

#include <atomic>

namespace reprise::constraint {

Lexeme::Lexeme(Kind kind) : kind_(kind) {
  static std::atomic<uint64_t> lexemes = 0;
  id_ = lexemes++;
}

bool ByteLexeme::Advance(Cursor& cursor, uint8_t byte) const {
  cursor.state = texts_.Next(cursor.state, byte);
  return cursor.state != Automaton::kDead;
}

bool ByteLexeme::Decode(Cursor& cursor, uint8_t byte, std::string& text) const {
  if (!Advance(cursor, byte)) return false;
  text.push_back(byte);
  return true;
}

bool ByteLexeme::AnyNext(const Cursor& cursor, NextTest test) const {
  for (const Automaton::Edge& edge : texts_.edges(cursor.state)) {
    for (int32_t symbol = edge.first; symbol <= std::min(edge.last, 0xFF); ++symbol) {
      const char byte = symbol;
      if (test({&byte, 1}, {.state = edge.to})) return true;
    }
  }
  return false;
}

}  // namespace reprise::constraint
