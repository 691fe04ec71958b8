#include "engine/chat/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "engine/base/utf8.h"
#include "engine/chat/jinja/limits.h"
#include "engine/chat/jinja/strings.h"

namespace reprise::jinja {
namespace {

using Kind = Lexeme::Kind;

bool IsDigit(int32_t code_point) { return code_point >= '0' && code_point <= '9'; }
bool IsNameCharacter(int32_t code_point) {
  return code_point == '_' || (code_point < 0x80 && absl::ascii_isalnum(code_point));
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  absl::StatusOr<Cursor> Run() && {
    while (!rest_.empty()) {
      LexText();
      if (rest_.empty()) break;
      const int line = line_;
      RETURN_IF_ERROR(WithContext(LexTag(), Cat("line ", line)));
    }
    Emit(Kind::kEnd, "");
    return Cursor(std::move(lexemes_));
  }

 private:
  char Peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }

  std::string_view Skip(size_t bytes) {
    const std::string_view skipped = rest_.substr(0, bytes);
    line_ += std::ranges::count(skipped, '\n');
    rest_.remove_prefix(skipped.size());
    return skipped;
  }

  bool Take(std::string_view prefix) {
    return rest_.starts_with(prefix) && !Skip(prefix.size()).empty();
  }

  void Emit(Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), line_});
  }

  // Lexes the literal text up to the next tag.
  void LexText() {
    size_t size = 0;
    while (size < rest_.size() &&
           !(Peek(size) == '{' && std::string_view("{%#").find(Peek(size + 1)) != rest_.npos)) {
      ++size;
    }
    const bool starts_line = AtStartOfLine();
    const std::string_view text = Skip(size);
    EmitText(text, starts_line, Peek(2), !rest_.empty() && Peek(1) != '{');
  }

  bool AtStartOfLine() const { return rest_.size() == source_.size() || rest_.data()[-1] == '\n'; }

  // Emits `text` without the trailing white space that the next tag trims. `sign` is the character
  // after that tag's opener, as in `{%-`.
  void EmitText(std::string_view text, bool starts_line, char sign, bool before_block) {
    const size_t spaces = TrailingBytes(text, IsSpace);
    if (sign == '-') {
      text.remove_suffix(spaces);
    } else if (before_block && sign != '+') {
      const size_t line_start = text.rfind('\n') + 1;  // 0 if there is no newline.
      const bool indented = (line_start > 0 || starts_line) && text.size() - spaces <= line_start;
      if (indented) text = text.substr(0, line_start);
    }
    if (!text.empty()) Emit(Kind::kText, text);
  }

  absl::Status LexTag() {
    const std::string_view opener = Skip(2);
    if (Peek() == '-' || Peek() == '+') Skip(1);
    if (opener == "{#") return SkipComment();
    if (opener == "{%" && TakeRawTag("raw")) return LexRaw();
    const std::string_view closer = opener == "{{" ? "}}" : "%}";
    Emit(Kind::kSymbol, opener);
    open_braces_ = 0;
    while (true) {
      Skip(LeadingBytes(rest_, IsSpace));
      if (rest_.empty()) return TemplateError("`", opener, "` is not closed");
      if (open_braces_ <= 0 && TakeCloser(closer)) break;
      RETURN_IF_ERROR(LexInsideTag());
    }
    Emit(Kind::kSymbol, closer);
    return absl::OkStatus();
  }

  // If the tag just opened holds only `name`, consumes the rest of the tag and returns true.
  bool TakeRawTag(std::string_view name) {
    const std::string_view rest = rest_;
    const int line = line_;
    Skip(LeadingBytes(rest_, IsSpace));
    if (Take(name)) {
      Skip(LeadingBytes(rest_, IsSpace));
      // The line break after the opening tag belongs to the text.
      if ((name == "raw" && Take("%}")) || TakeCloser("%}")) return true;
    }
    rest_ = rest;
    line_ = line;
    return false;
  }

  absl::Status LexRaw() {
    const std::string_view start = rest_;
    const bool starts_line = AtStartOfLine();
    while (!rest_.empty()) {
      const std::string_view text = start.substr(0, start.size() - rest_.size());
      if (!Take("{%")) {
        Skip(1);
        continue;
      }
      const char sign = Peek();
      if (sign == '-' || sign == '+') Skip(1);
      if (!TakeRawTag("endraw")) continue;
      EmitText(text, starts_line, sign, /*before_block=*/true);
      return absl::OkStatus();
    }
    return TemplateError("`raw` is not closed");
  }

  absl::Status SkipComment() {
    while (!TakeCloser("#}")) {
      if (Skip(1).empty()) return TemplateError("a comment is not closed");
    }
    return absl::OkStatus();
  }

  // Consumes `closer` if it is next, with its `-` or `+` and the white space that it trims.
  bool TakeCloser(std::string_view closer) {
    const char sign = Peek() == '-' || Peek() == '+' ? Peek() : '\0';
    const size_t sign_size = sign != '\0' ? 1 : 0;
    if (!rest_.substr(sign_size).starts_with(closer)) return false;
    Skip(sign_size + closer.size());
    if (sign == '-') Skip(LeadingBytes(rest_, IsSpace));
    if (sign == '\0' && closer != "}}") Take("\n");
    return true;
  }

  absl::Status LexInsideTag() {
    if (Peek() == '"' || Peek() == '\'') return LexString();
    if (IsDigit(Peek())) {
      LexNumber();
    } else if (const size_t size = LeadingBytes(rest_, IsNameCharacter); size > 0) {
      Emit(Kind::kName, Skip(size));
    } else {
      LexSymbol();
    }
    return absl::OkStatus();
  }

  // Accepts any character, so that the parser can report what it expected in its place.
  void LexSymbol() {
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (Take(pair)) return Emit(Kind::kSymbol, pair);
    }
    open_braces_ += (Peek() == '{') - (Peek() == '}');
    Emit(Kind::kSymbol, Skip(FirstCharacter(rest_).size()));
  }

  void LexNumber() {
    size_t size = 0;
    const auto digits_after = [&](size_t marks) {
      if (!IsDigit(Peek(size + marks))) return;
      size += marks + LeadingBytes(rest_.substr(size + marks), IsDigit);
    };
    digits_after(0);
    const bool is_index = lexemes_.back().text == ".";  // As in `pairs.0.1`.
    if (Peek(size) == '.' && !is_index) digits_after(1);
    if (Peek(size) == 'e') digits_after(Peek(size + 1) == '-' || Peek(size + 1) == '+' ? 2 : 1);
    Emit(Kind::kNumber, Skip(size));
  }

  absl::Status LexString() {
    const std::string_view quote = Skip(1);
    std::string text;
    while (!Take(quote)) {
      if (rest_.empty()) return TemplateError("a string is not closed");
      ASSIGN_OR_RETURN(const std::string piece, Take("\\") ? LexEscape() : std::string(Skip(1)));
      text += piece;
    }
    Emit(Kind::kString, text);
    return absl::OkStatus();
  }

  // What follows a backslash, as Python reads it.
  absl::StatusOr<std::string> LexEscape() {
    if (Take("\n")) return "";
    if (const size_t i = std::string_view("\\'\"abfnrtv").find(Peek()); i != rest_.npos) {
      Skip(1);
      return std::string(1, "\\'\"\a\b\f\n\r\t\v"[i]);
    }
    if (Take("x")) return LexCodePoint(2, 16);
    if (Take("u")) return LexCodePoint(4, 16);
    if (Take("U")) return LexCodePoint(8, 16);
    if (Peek() == 'N') return TemplateError("unsupported escape `\\N`");
    size_t octal = 0;
    while (octal < 3 && Peek(octal) >= '0' && Peek(octal) <= '7') ++octal;
    return octal > 0 ? LexCodePoint(octal, 8) : "\\";
  }

  absl::StatusOr<std::string> LexCodePoint(size_t digits, int base) {
    const std::string_view text = Skip(digits);
    uint32_t code = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), code, base);
    if (end != text.data() + digits || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
      return TemplateError("an escape in a string names no character");
    }
    return ToUtf8(code);
  }

  const std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  // Unclosed `{` in this tag. While there are any, `}}` closes dicts and not the tag.
  int open_braces_ = 0;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

absl::StatusOr<Cursor> Lex(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    return TemplateError("longer than the limit of ", kMaxSourceBytes >> 20, " MiB");
  }
  if (!IsUtf8(source)) return TemplateError("not valid UTF-8");
  constexpr std::string_view kByteOrderMark = "\uFEFF";
  if (source.starts_with(kByteOrderMark)) source.remove_prefix(kByteOrderMark.size());
  std::string text = absl::StrReplaceAll(std::string(source), {{"\r\n", "\n"}, {"\r", "\n"}});
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).Run();
}

const Lexeme& Cursor::Peek(size_t ahead) const {
  return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& Cursor::Next() {
  const Lexeme& lexeme = Peek();
  ++next_;
  return lexeme;
}

bool Cursor::At(std::string_view word, size_t ahead) const {
  const Lexeme& lexeme = Peek(ahead);
  return (lexeme.kind == Kind::kSymbol || lexeme.kind == Kind::kName) && lexeme.text == word;
}

bool Cursor::Take(std::string_view word) {
  if (!At(word)) return false;
  ++next_;
  return true;
}

absl::Status Cursor::Expect(std::string_view word) {
  return Take(word) ? absl::OkStatus() : Unexpected(Cat("`", word, "`"));
}

absl::StatusOr<std::string> Cursor::ExpectName() {
  if (Peek().kind != Kind::kName) return Unexpected("a name");
  return Next().text;
}

absl::Status Cursor::Unexpected(std::string_view expected) const {
  return TemplateError("expected ", expected, ", found ",
                       Peek().kind == Kind::kEnd ? "the end" : Cat("`", Excerpt(Peek().text), "`"));
}

}  // namespace reprise::jinja
