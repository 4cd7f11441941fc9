#include <charconv>
#include <tuple>

#include "ptx/lexer.h"
#include "ptx/syntax.h"

namespace kbuild::gpu {
namespace {

constexpr int kDeepestOperand = 8;
constexpr u64 kLargestVariable = u64{1} << 36;

// Operands

bool is_float_literal(const Token& token) {
  if (token.kind != Token::kNumber || token.text.size() < 2) return false;
  const char prefix = token.text[0] == '0' ? token.text[1] | 32 : 0;
  if (prefix == 'f' || prefix == 'd') return true;
  return prefix != 'x' && token.text.find_first_of(".eE") != token.text.npos;
}

Operand parse_float(Lexer& lexer, bool negative) {
  const std::string_view spelling = lexer.peek().text;
  const char prefix = spelling[0] == '0' ? spelling[1] | 32 : 0;
  Operand literal;
  literal.kind = prefix == 'f' ? Operand::kSingle : Operand::kDouble;
  u64 bits = 0;
  std::from_chars_result read;
  if (prefix == 'f' || prefix == 'd') {
    read = std::from_chars(spelling.begin() + 2, spelling.end(), bits, 16);
  } else {
    double value = 0;
    read = std::from_chars(spelling.begin(), spelling.end(), value);
    bits = bit_cast<u64>(value);
  }
  if (read.ec != std::errc() || read.ptr != spelling.end()) lexer.expected("a number");
  lexer.take();
  literal.value = bits ^ u64{negative} << (prefix == 'f' ? 31 : 63);
  return literal;
}

Operand parse_operand(Lexer& lexer, int depth = 0);

Operand parse_items(Lexer& lexer, Operand::Kind kind, std::string_view close, int depth) {
  if (depth > kDeepestOperand)
    throw_invalid_ptx(lexer.peek().line, {"an operand nests too deeply"});
  Operand list;
  list.kind = kind;
  lexer.take();
  if (lexer.accept(close)) return list;
  do {
    list.items.push_back(parse_operand(lexer, depth + 1));
  } while (lexer.accept(","));
  lexer.expect(close);
  return list;
}

Operand parse_operand(Lexer& lexer, int depth) {
  const Token first = lexer.peek();
  if (first.text == "{") return parse_items(lexer, Operand::kList, "}", depth);
  if (first.text == "[") return parse_items(lexer, Operand::kAddress, "]", depth);
  if (is_float_literal(first)) return parse_float(lexer, false);
  if (first.text == "(" || first.text == "-") {
    Lexer ahead = lexer;
    ahead.take();
    if (first.text == "-" && is_float_literal(ahead.peek()))
      return parse_float(lexer = ahead, true);
    if (first.text == "(" && (ahead.peek().kind == Token::kName || ahead.peek().text == ")")) {
      return parse_items(lexer, Operand::kList, ")", depth);
    }
  }
  Operand operand;
  operand.negated = lexer.accept("!");
  if (lexer.peek().kind != Token::kName || lexer.peek().text == "WARP_SZ") {
    operand.kind = Operand::kInteger;
    operand.value = lexer.integer_expression();
    return operand;
  }
  operand.name = lexer.take().text;
  if (lexer.peek().text == "+" || lexer.peek().text == "-") {
    operand.value = lexer.integer_expression();
  } else if (depth == 0 && lexer.accept("|")) {
    return {Operand::kPair, false, {}, 0, {operand, parse_operand(lexer, depth + 1)}};
  }
  return operand;
}

// Variables

void parse_initial_value(Lexer& lexer, Variable& variable) {
  const u32 bytes = bytes_of(variable.type);
  Relocation relocation{variable.initial.size(), {}, 0, 0, bytes};
  u64 value = 0;
  bool masked = false;  // `0xFF00(symbol)` is one byte of an address
  if (lexer.peek().kind != Token::kName) {
    value = bits_of_literal(parse_operand(lexer, kDeepestOperand), variable.type);
    masked = value && lexer.accept("(");
  }
  if (masked || lexer.peek().kind == Token::kName) {
    const bool generic = lexer.accept("generic");
    if (generic) lexer.expect("(");
    relocation.symbol = lexer.take(Token::kName, "a symbol");
    if (generic) lexer.expect(")");
    if (lexer.peek().text == "+") relocation.addend = lexer.integer_expression();
    if (masked) relocation.first_byte = __builtin_ctzll(value) / 8, lexer.expect(")");
    variable.relocations.push_back(relocation);
  }
  for (u32 byte = 0; byte < bytes; ++byte, value >>= 8) variable.initial += char(value);
}

// `sizes` are those of the array, of one of its rows, and so on.
void parse_initialiser(Lexer& lexer, Variable& variable, const std::vector<u64>& sizes, u32 depth) {
  if (depth == sizes.size() || !lexer.accept("{")) return parse_initial_value(lexer, variable);
  const u64 start = variable.initial.size();
  if (lexer.peek().text != "}") {
    do {
      parse_initialiser(lexer, variable, sizes, depth + 1);
    } while (lexer.accept(","));
  }
  lexer.expect("}");
  if (depth && lexer.peek().text == ",") {
    if (sizes[depth] > 1 << 24) throw_unsupported({"initialisers with rows of over 16 MiB"});
    variable.initial.resize(std::max<u64>(variable.initial.size(), start + sizes[depth]));
  }
}

// All that stands between the state space and the name.
Variable parse_qualifiers(Lexer& lexer, Space space) {
  Variable variable;
  variable.space = space;
  variable.line = lexer.peek().line;
  bool typed = false, of_pointee = false;
  while (lexer.peek().kind == Token::kDirective) {
    const std::string_view word = lexer.take().text.substr(1);
    if (const auto type = type_named(word)) {
      variable.type = *type, typed = true;
    } else if (word == "align") {
      const u32 alignment = lexer.small_number();
      if (count_of(alignment) != 1)
        throw_invalid_ptx(variable.line, {"an alignment of ", alignment});
      if (!of_pointee) variable.alignment = alignment;
    } else if (word == "v2" || word == "v4") {
      variable.vector = word[1] - '0';
    } else if (word == "attribute") {
      lexer.expect("(");
      lexer.expect(".managed");
      lexer.expect(")");
      variable.managed = true;
    } else if (word == "texref" || word == "surfref" || word == "samplerref") {
      variable.type = Type::kB64, typed = true;
    } else if (word == "ptr") {
      of_pointee = true;
    } else if (!of_pointee || !space_named(word)) {
      throw_invalid_ptx(variable.line, {"`.", word, "` is no type"});
    }
  }
  if (!typed) lexer.expected("a type");
  if (!variable.alignment) variable.alignment = bytes_of(variable.type) * variable.vector;
  return variable;
}

Variable parse_declarator(Lexer& lexer, Variable variable) {
  variable.name = lexer.take(Token::kName, "a name");
  if (lexer.accept("<")) {
    variable.numbered = lexer.small_number();
    lexer.expect(">");
  }
  std::vector<u64> sizes;
  while (sizes.size() < kDeepestOperand && lexer.accept("[")) {
    sizes.push_back(lexer.peek().text == "]" ? 0 : lexer.integer_expression());
    lexer.expect("]");
  }
  if (variable.vector > 1) sizes.push_back(variable.vector);
  variable.size = bytes_of(variable.type);
  for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) {
    if (__builtin_mul_overflow(*size, variable.size, &*size) || *size > kLargestVariable) {
      throw_invalid_ptx(variable.line, {variable.name, " is too large"});
    }
    variable.size = *size;
  }
  if (lexer.accept("=")) parse_initialiser(lexer, variable, sizes, 0);
  if (!variable.size) variable.size = variable.initial.size();
  if (variable.initial.size() > variable.size) {
    throw_invalid_ptx(variable.line, {variable.name, " has more initial values than elements"});
  }
  return variable;
}

std::optional<Space> space_at(const Lexer& lexer) {
  if (lexer.peek().kind != Token::kDirective) return {};
  return space_named(lexer.peek().text.substr(1));
}

void parse_variables(Lexer& lexer, bool external, std::vector<Variable>& variables) {
  const Space space = *space_at(lexer);
  lexer.take();
  Variable common = parse_qualifiers(lexer, space);
  common.external = external;
  do {
    variables.push_back(parse_declarator(lexer, common));
  } while (lexer.accept(","));
  lexer.expect(";");
}

// Functions

std::vector<Variable> parse_parameters(Lexer& lexer) {
  std::vector<Variable> parameters;
  if (!lexer.accept("(") || lexer.accept(")")) return parameters;
  do {
    const auto space = space_at(lexer);
    if (space != Space::kParameter && space != Space::kRegister) lexer.expected("`.param`");
    lexer.take();
    parameters.push_back(parse_declarator(lexer, parse_qualifiers(lexer, *space)));
  } while (lexer.accept(","));
  lexer.expect(")");
  return parameters;
}

void skip_statement(Lexer& lexer) {
  while (!lexer.accept(";")) {
    if (lexer.take().kind == Token::kEnd) lexer.expected("`;`");
  }
}

Function parse_function(Lexer& lexer) {
  Function function;
  function.is_kernel = lexer.take().text == ".entry";
  if (!function.is_kernel) function.results = parse_parameters(lexer);
  function.name = lexer.take(Token::kName, "the function's name");
  function.parameters = parse_parameters(lexer);
  while (lexer.peek().kind == Token::kDirective) {
    const std::string_view directive = lexer.take().text;
    if (directive == ".pragma") skip_statement(lexer);
    u32 numbers[3] = {1, 1, 1};
    for (u32 i = 0; i < 3 && lexer.peek().kind == Token::kNumber; ++i, lexer.accept(",")) {
      numbers[i] = lexer.small_number();
    }
    const Dim3 shape{numbers[0], numbers[1], numbers[2]};
    if (directive == ".maxntid") function.most_threads = shape.volume();
    if (directive == ".reqntid") function.required_block = shape;
    if (directive == ".reqnctapercluster" && shape.volume() > 1) function.unsupported = directive;
  }
  function.line = lexer.peek().line;
  function.is_defined = !lexer.accept(";");
  if (function.is_defined) function.body = lexer.skip_braces();
  return function;
}

// Line information

bool is_toolkit_header(std::string_view path) {
  // nvcc names its own headers from its own folder.
  for (const char* folder :
       {"/bin/..//include/", "/bin/../include/", "/bin/../targets/", "/include/cccl/",
        "/nvidia/cu13/", "/usr/local/cuda", "/usr/include/"}) {
    if (contains(path, folder)) return true;
  }
  return false;
}

SourceFile parse_file_name(Lexer& lexer) {
  const std::string_view quoted = lexer.take(Token::kString, "a file's name");
  SourceFile file;
  for (size_t at = 1; at + 1 < quoted.size(); ++at) {
    u8 byte = quoted[at];
    if (byte == '\\') {
      const char* digits = quoted.data() + ++at;
      const char* end = std::from_chars(digits, std::min(digits + 3, quoted.end()), byte, 8).ptr;
      if (end == digits) byte = *digits;
      if (end > digits) at += end - digits - 1;
    }
    file.path += char(byte);
  }
  file.of_toolkit = is_toolkit_header(file.path);
  while (lexer.accept(",")) lexer.integer_expression();
  return file;
}

// Follows `.loc` to the innermost frame that is not the toolkit's.
class Places {
 public:
  explicit Places(const Syntax& module) : module_(module) {}

  Place current() const { return current_; }

  void parse(Lexer& lexer) {
    const Position position = parse_position(lexer);
    Place place{std::get<0>(position), std::get<1>(position)};
    while (lexer.accept(",")) {
      if (!lexer.accept("inlined_at")) {
        lexer.expect("function_name");
        parse_operand(lexer);
        continue;
      }
      const Position call = parse_position(lexer);
      const auto known = resolved_.find(call);
      const Place caller =
          known != resolved_.end() ? known->second : Place{std::get<0>(call), std::get<1>(call)};
      if (!is_users(place) && is_users(caller)) place = caller;
    }
    resolved_[position] = place;
    if (place.line && module_.files.count(place.file)) current_ = place;
  }

 private:
  using Position = std::tuple<u32, u32, u32>;

  static Position parse_position(Lexer& lexer) {
    return {lexer.small_number(), lexer.small_number(), lexer.small_number()};
  }

  bool is_users(Place place) const {
    const auto file = module_.files.find(place.file);
    return place.line && file != module_.files.end() && !file->second.of_toolkit;
  }

  const Syntax& module_;
  std::map<Position, Place> resolved_;
  Place current_;
};

// Statements

void parse_operands(Lexer& lexer, Statement& statement) {
  if (lexer.accept(";")) return;
  statement.operands.reserve(4);
  do {
    statement.operands.push_back(parse_operand(lexer));
  } while (lexer.accept(","));
  lexer.expect(";");
}

void parse_instruction_or_label(Lexer& lexer, Statement& statement) {
  if (lexer.accept("@")) {
    statement.guard_negated = lexer.accept("!");
    statement.guard = lexer.take(Token::kName, "a predicate");
  }
  statement.name = lexer.take(Token::kName, "an instruction");
  if (statement.guard.empty() && lexer.accept(":")) {
    statement.kind = Statement::kLabel;
    if (lexer.accept(".callprototype") || lexer.accept(".calltargets")) skip_statement(lexer);
    if (!lexer.accept(".branchtargets")) return;
    statement.kind = Statement::kTargets;
  }
  // ptxas takes `ld .global`: the name then spans the gap.
  while (statement.kind == Statement::kInstruction && lexer.peek().kind == Token::kDirective) {
    statement.name = {statement.name.data(),
                      size_t(lexer.take().text.end() - statement.name.data())};
  }
  parse_operands(lexer, statement);
}

}  // namespace

u64 bits_of_literal(const Operand& literal, Type type) {
  if (type == Type::kPred) return literal.value ? kAllLanes : 0;
  if (type != Type::kF32 && type != Type::kF64) return literal.value;
  if (literal.kind == (type == Type::kF32 ? Operand::kSingle : Operand::kDouble))
    return literal.value;
  const double value = literal.kind == Operand::kSingle   ? bit_cast<float>(u32(literal.value))
                       : literal.kind == Operand::kDouble ? bit_cast<double>(literal.value)
                                                          : double(literal.value);
  return type == Type::kF32 ? bit_cast<u32>(float(value)) : bit_cast<u64>(value);
}

Syntax parse_module(std::string_view source) {
  Syntax module;
  Lexer lexer(source, 1);
  lexer.expect(".version");
  lexer.take(Token::kNumber, "a version");
  lexer.expect(".target");
  module.target = lexer.take(Token::kName, "a target");
  while (lexer.accept(",")) lexer.take(Token::kName, "an option of the target");
  while (lexer.peek().kind != Token::kEnd) {
    const bool external = lexer.accept(".extern");
    lexer.accept(".visible") || lexer.accept(".weak") || lexer.accept(".common");
    if (lexer.peek().text == ".entry" || lexer.peek().text == ".func") {
      Function function = parse_function(lexer);
      Function& known = module.functions[function.name];
      if (known.is_defined && function.is_defined) {
        throw_invalid_ptx(function.line, {function.name, " is defined twice"});
      }
      if (!known.is_defined) known = std::move(function);
    } else if (space_at(lexer)) {
      parse_variables(lexer, external, module.variables);
    } else if (lexer.accept(".address_size")) {
      if (lexer.small_number() != 64) throw_unsupported({"PTX with 32-bit addresses"});
    } else if (lexer.accept(".file")) {
      const u32 number = lexer.small_number();
      module.files[number] = parse_file_name(lexer);
    } else if (lexer.accept(".section")) {
      lexer.take();
      lexer.skip_braces();
    } else if (lexer.accept(".pragma")) {
      skip_statement(lexer);
    } else if (lexer.accept(".alias")) {
      const std::string_view alias = lexer.take(Token::kName, "a name");
      lexer.expect(",");
      if (!module.functions.count(lexer.peek().text)) lexer.expected("a function");
      module.functions[alias] = module.functions[lexer.take().text];
      lexer.expect(";");
    } else {
      lexer.expected("a function or a variable");
    }
  }
  return module;
}

Body parse_body(const Function& function, const Syntax& module) {
  Body body;
  Places places(module);
  Lexer lexer(function.body, function.line);
  while (lexer.peek().kind != Token::kEnd) {
    Statement statement;
    statement.line = lexer.peek().line;
    statement.place = places.current();
    if (lexer.accept(".loc")) {
      places.parse(lexer);
    } else if (lexer.accept(".pragma")) {
      skip_statement(lexer);
    } else if (space_at(lexer)) {
      statement.kind = Statement::kVariable;
      statement.variable = body.variables.size();
      parse_variables(lexer, false, body.variables);
      for (; statement.variable < body.variables.size(); ++statement.variable) {
        body.statements.push_back(statement);
      }
    } else if (!lexer.accept(";")) {
      if (lexer.accept("{")) {
        statement.kind = Statement::kOpen;
      } else if (lexer.accept("}")) {
        statement.kind = Statement::kClose;
      } else {
        parse_instruction_or_label(lexer, statement);
      }
      body.statements.push_back(std::move(statement));
    }
  }
  return body;
}

}  // namespace kbuild::gpu
