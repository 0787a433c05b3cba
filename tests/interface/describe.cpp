// describe-interface FOLDER COMPILER_ARGUMENT...
//
// Prints what a caller can rely on in the headers that lie directly in FOLDER, one fact a line, so
// that a break is a line that went away. Facts that begin with "binary" matter only to C++ code
// that is compiled already.
#include <clang-c/Index.h>

#include <cstdio>
#include <filesystem>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace {

std::string take(CXString text) {
  std::string copy = clang_getCString(text);
  clang_disposeString(text);
  return copy;
}

std::string name_of(CXCursor cursor) { return take(clang_getCursorSpelling(cursor)); }

// Through aliases, so that a change behind one shows.
std::string name_of(CXType type) {
  std::string name = take(clang_getTypeSpelling(clang_getCanonicalType(type)));
  for (const std::string_view noise : {"ulnet::", "struct ", "enum "}) {
    for (std::size_t at = 0; (at = name.find(noise)) != name.npos;) name.erase(at, noise.size());
  }
  return name;
}

std::vector<CXCursor> children_of(CXCursor parent) {
  std::vector<CXCursor> children;
  clang_visitChildren(
      parent,
      [](CXCursor child, CXCursor, CXClientData list) {
        static_cast<std::vector<CXCursor>*>(list)->push_back(child);
        return CXChildVisit_Continue;
      },
      &children);
  return children;
}

std::vector<std::string> tokens_of(CXCursor cursor) {
  const CXTranslationUnit unit = clang_Cursor_getTranslationUnit(cursor);
  CXToken* tokens = nullptr;
  unsigned count = 0;
  clang_tokenize(unit, clang_getCursorExtent(cursor), &tokens, &count);
  std::vector<std::string> words;
  for (unsigned i = 0; i < count; ++i) {
    if (clang_getTokenKind(tokens[i]) == CXToken_Comment) continue;
    words.push_back(take(clang_getTokenSpelling(unit, tokens[i])));
  }
  clang_disposeTokens(unit, tokens, count);
  return words;
}

// What follows the name in a declaration: "=1<<20", "{}", "[16]".
std::string initializer_of(CXCursor cursor) {
  const std::string name = name_of(cursor);
  std::string text;
  bool behind_name = false;
  for (const auto& token : tokens_of(cursor)) {
    behind_name |= name.empty() && token == "=";
    if (behind_name) text += token;
    behind_name |= token == name;
  }
  return text;
}

bool is_public(CXCursor cursor) { return clang_getCXXAccessSpecifier(cursor) != CX_CXXPrivate; }

class Describer {
 public:
  explicit Describer(const char* folder) : folder_(std::filesystem::canonical(folder)) {}

  void visit_children(CXCursor parent, const std::string& scope) {
    for (const CXCursor child : children_of(parent)) visit(child, scope);
  }

  std::set<std::string> facts;

 private:
  void visit(CXCursor cursor, const std::string& scope) {
    CXFile file = nullptr;
    clang_getExpansionLocation(clang_getCursorLocation(cursor), &file, nullptr, nullptr, nullptr);
    if (file == nullptr) return;
    const std::filesystem::path path = take(clang_File_tryGetRealPathName(file));
    if (path.parent_path() != folder_) return;
    in_c_ = path.extension() == ".h";
    facts.insert("header " + path.filename().string());

    const std::string own = name_of(cursor), name = scope + own;
    if (cursor.kind == CXCursor_InclusionDirective && own.starts_with("ulnet/")) {
      facts.insert("header " + path.filename().string() + " includes " + own);
    }
    if (cursor.kind == CXCursor_Namespace) {
      // Inline code may compile a layout of `detail` into a caller, but no caller names it.
      const bool outer = std::exchange(hidden_, hidden_ || own == "detail");
      visit_children(cursor, name == "ulnet" ? "" : name + "::");
      hidden_ = outer;
      return;
    }
    const bool outer = std::exchange(hidden_, hidden_ || !is_public(cursor));
    describe(cursor, scope, name);
    hidden_ = outer;
  }

  void describe(CXCursor cursor, const std::string& scope, const std::string& name) {
    switch (cursor.kind) {
      case CXCursor_UnexposedDecl:  // extern "C"
      case CXCursor_LinkageSpec:
      case CXCursor_FriendDecl:
      case CXCursor_TypeAliasTemplateDecl:
        return visit_children(cursor, scope);
      case CXCursor_StructDecl:
      case CXCursor_ClassDecl:
      case CXCursor_UnionDecl:
      case CXCursor_ClassTemplate:
      case CXCursor_ClassTemplatePartialSpecialization:
        return describe_record(cursor, scope);
      case CXCursor_EnumDecl:
        return describe_enum(cursor, scope);
      case CXCursor_FunctionDecl:
      case CXCursor_FunctionTemplate:
      case CXCursor_CXXMethod:
      case CXCursor_Constructor:
      case CXCursor_Destructor:
      case CXCursor_ConversionFunction:
        return describe_function(cursor, name);
      case CXCursor_TypedefDecl:
      case CXCursor_TypeAliasDecl:
        return add("alias " + name + " = " + name_of(clang_getTypedefDeclUnderlyingType(cursor)));
      case CXCursor_VarDecl:
        return add("constant " + name + initializer_of(cursor) + " : " +
                   name_of(clang_getCursorType(cursor)));
      case CXCursor_MacroDefinition:
        return add("macro " + name +
                   (name.starts_with("ULNET_VERSION_") ? "" : " " + initializer_of(cursor)));
      default:
        return;
    }
  }

  void describe_record(CXCursor cursor, const std::string& scope) {
    if (!clang_isCursorDefinition(cursor)) return;
    const CXType type = clang_getCursorType(cursor);
    std::string name = scope + take(clang_getCursorDisplayName(cursor));
    if (name == scope) name = name_of(type);  // typedef struct { ... } name;
    add("type " + name);

    std::string virtuals, pure;
    bool has_constructor = false, has_private_field = false, is_final = false;
    // A caller says how large its own is; an event is only ever in the library's memory.
    bool may_grow = name == "ulnet_event";
    int position = 0;
    for (const CXCursor child : children_of(cursor)) {
      has_constructor |= child.kind == CXCursor_Constructor;
      is_final |= child.kind == CXCursor_CXXFinalAttr;
      if (child.kind == CXCursor_CXXBaseSpecifier && is_public(child)) {
        add("base " + name + " : " + name_of(clang_getCursorType(child)));
      }
      if (clang_CXXMethod_isVirtual(child)) virtuals += " " + name_of(child);
      if (clang_CXXMethod_isPureVirtual(child)) pure += " " + name_of(child);
      if (child.kind != CXCursor_FieldDecl) continue;
      may_grow |= in_c_ && name_of(child) == "struct_size";
      has_private_field |= !is_public(child);
      describe_field(child, name + "::" + name_of(child), position++);
    }
    if (!in_c_ && !has_constructor && !has_private_field && virtuals.empty()) {
      add("aggregate " + name);
    }
    if (!virtuals.empty()) {
      add_layout("virtuals " + name + virtuals);
      if (!is_final) add("must-override " + name + pure);
    }
    if (const auto size = clang_Type_getSizeOf(type); size >= 0 && !may_grow) {
      add_layout("size " + name + " " + std::to_string(size) + " aligned " +
                 std::to_string(clang_Type_getAlignOf(type)));
    }
    visit_children(cursor, name + "::");
  }

  void describe_field(CXCursor field, const std::string& name, int position) {
    const auto offset = clang_Cursor_getOffsetOfField(field) / 8;
    if (hidden_ || !is_public(field)) {  // Inline code reads it, under whatever name.
      return add_layout("member " + name.substr(0, name.rfind("::")) + " #" +
                        std::to_string(position) + " : " + name_of(clang_getCursorType(field)));
    }
    // The position is a fact because initialisers must keep the order, with or without names.
    add("field " + name + initializer_of(field) + " #" + std::to_string(position) + " : " +
        name_of(clang_getCursorType(field)) + (in_c_ ? " at " + std::to_string(offset) : ""));
  }

  void describe_enum(CXCursor cursor, const std::string& scope) {
    const std::string name = scope + name_of(cursor);
    if (name != scope) add("enum " + name + " : " + name_of(clang_getEnumDeclIntegerType(cursor)));
    for (const CXCursor child : children_of(cursor)) {
      if (child.kind != CXCursor_EnumConstantDecl) continue;
      add("value " + (clang_EnumDecl_isScoped(cursor) ? name + "::" : scope) + name_of(child) +
          " = " + std::to_string(clang_getEnumConstantDeclValue(child)));
    }
  }

  void describe_function(CXCursor cursor, const std::string& name) {
    if (clang_getCursorAvailability(cursor) == CXAvailability_NotAvailable) return;  // = delete
    std::string traits;
    for (const auto& token : tokens_of(cursor)) {
      if (token == "(") break;
      if (token == "static" || token == "explicit" || token == "constexpr") traits += token + " ";
    }
    if (clang_getCXXAccessSpecifier(cursor) == CX_CXXProtected) traits += "protected ";
    const std::string signature = name + " : " + traits + name_of(clang_getCursorType(cursor));
    add("function " + signature);
    int position = 0;
    for (const CXCursor child : children_of(cursor)) {
      if (child.kind != CXCursor_ParmDecl) continue;
      const std::string value = initializer_of(child);
      if (value.starts_with('=')) {
        add(("default #" + std::to_string(position))
                .append(value)
                .append(" of ")
                .append(signature));
      }
      ++position;
    }
  }

  void add(const std::string& fact) {
    if (!hidden_) facts.insert(fact);
  }
  void add_layout(const std::string& fact) { facts.insert(in_c_ ? fact : "binary " + fact); }

  std::filesystem::path folder_;
  bool in_c_ = false;
  bool hidden_ = false;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const CXIndex index = clang_createIndex(0, 1);
  const CXTranslationUnit unit = clang_parseTranslationUnit(
      index, nullptr, argv + 2, argc - 2, nullptr, 0,
      CXTranslationUnit_DetailedPreprocessingRecord | CXTranslationUnit_SkipFunctionBodies);
  if (unit == nullptr || clang_getNumDiagnostics(unit) != 0) return 1;
  Describer describer{argv[1]};
  describer.visit_children(clang_getTranslationUnitCursor(unit), "");
  for (const auto& fact : describer.facts) std::puts(fact.c_str());
}
