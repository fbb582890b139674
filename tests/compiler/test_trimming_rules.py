"""Trimming never changes what a program means. Each case would compile without the declaration that it is about.

The headers here are tiny, so that gcc can run every case. test_trimming_torch.py does the same with torch's own.
"""

import re
import subprocess

import pytest
from support.files import write_files
from support.projects import ROOT, TOOLS

from gpuwheel.compiler.trim.trim import trim

pytestmark = pytest.mark.compiler

LATER = "// A later header starts here.\n"
COUNT = "extern int count;\n"
REGISTRAR = COUNT + "struct Registrar { Registrar(int n = 1) { count += n; } };\n"
DETECT = """
    template <class T> auto has(int) -> decltype(%s, char());
    template <class T> long has(...);
"""

# Each case has the library's headers and the file's own code. `result` is 1 only if the right declaration is used.
KEEPS = {
    "an overload": (
        "namespace at { inline int f(long) { return 0; }\n" + LATER + "inline int f(int) { return 1; } }",
        "int result() { return at::f(2); }",
    ),
    "an overload that its argument finds": (
        "namespace at { struct T {}; }\n" + LATER + "namespace at { inline int f(T) { return 1; } }",
        "int f(...) { return 0; } int result() { return f(at::T()); }",
    ),
    "an overload that an earlier template finds": (
        "namespace c10 { inline int f(...) { return 0; } template <class T> int g(T t) { return f(t); } }\n"
        + LATER
        + "namespace at { struct T {}; inline int f(T) { return 1; } }",
        "int result() { return c10::g(at::T()); }",
    ),
    "an overload through a using-directive": (
        "namespace c10 { inline int f(int) { return 1; } } namespace at { using namespace c10; }",
        "int f(long) { return 0; } using namespace at; int result() { return f(2); }",
    ),
    "an overload through a using-declaration": (
        "namespace c10 { inline int f(long) { return 0; } inline int f(int) { return 1; } } "
        "namespace at { using c10::f; }",
        "int result() { return at::f(2); }",
    ),
    "an overload through the file's own namespace": (
        "namespace at::native { inline int f(int) { return 1; } }",
        "namespace n = at::native; namespace my { using namespace n; } int f(long) { return 0; }\n"
        "using my::f; int result() { return f(2); }",
    ),
    "an overload in an inline namespace": (
        "namespace at { inline int f(long) { return 0; } "
        "inline namespace v1 {} namespace v1 { inline int f(int) { return 1; } } }",
        "int result() { return at::f(2); }",
    ),
    "an overload for a class that a number converts to": (
        "namespace at { inline int f(...) { return 0; } struct S { S(int) {} }; inline int f(const S&) { return 1; } }",
        "int result() { return at::f(2); }",
    ),
    "an overload for a class that a template converts to": (
        "namespace at { inline int f(...) { return 0; } "
        "struct S { template <class T> S(T) {} }; inline int f(S) { return 1; } }",
        "int result() { return at::f(2); }",
    ),
    "an overload for a class that inherits its conversion": (
        "namespace at { inline int f(...) { return 0; } struct B { B(int) {} }; struct S : B { using B::B; };\n"
        "inline int f(S) { return 1; } }",
        "int result() { return at::f(2); }",
    ),
    "an overload for a list in braces": (
        "namespace at { struct A { A(int, int) {} }; inline int f(A, long) { return 0; }\n"
        "struct S { S(int, int) {} }; inline int f(S, int) { return 1; } }",
        "int result() { return at::f({1, 2}, 3); }",
    ),
    "an overload for a class that the file's own template converts to": (
        "namespace at { inline int f(...) { return 0; } struct S {}; inline int f(S) { return 1; } }",
        "struct Any { template <class T> operator T() { return {}; } }; int result() { return at::f(Any()); }",
    ),
    "an operator for a list in braces": (
        "namespace at { struct T {}; struct S { S(int, int) {} }; inline int operator+=(T, S) { return 1; } }",
        "int result() { at::T t; return t += {1, 2}; }",
    ),
    "an overload for a null pointer": (
        "namespace at { inline int f(...) { return 0; } struct S {}; inline int f(S*) { return 1; } }",
        "int result() { return at::f(nullptr); }",
    ),
    "an overload whose class has a default": (
        "namespace at { inline int f(long) { return 0; } struct S {}; inline int f(int, S s = S()) { return 1; } }",
        "int result() { return at::f(2); }",
    ),
    "an overload for a class that is only declared where the member is": (
        "namespace at { struct Index; struct T { int at(...) { return 0; } int at(Index); }; }\n"
        + LATER
        + "namespace at { struct Index { Index(int) {} }; inline int T::at(Index) { return 1; } }",
        "int result() { return at::T().at(2); }",
    ),
    "a function that hides another": (
        "inline int f(int) { return 0; } namespace at { inline int f(long) { return 1; } "
        "inline int g() { return f(2); } }",
        "int result() { return at::g(); }",
    ),
    "a function that is not called but passed": (
        "inline int f() { return 0; } namespace at { inline int f() { return 1; } inline auto g() { return &f; } }",
        "int result() { return at::g()(); }",
    ),
    "a member that hides its base's": (
        "namespace at { struct B { int f() { return 0; } }; struct T : B { int f() { return 1; } }; }",
        "struct Mine : at::T { int g() { return f(); } }; int result() { return Mine().g(); }",
    ),
    "a member that hides a function": (
        "namespace at { inline int f() { return 0; } struct T { int f() { return 1; } int g() { return f(); } }; }",
        "int result() { return at::T().g() + at::f(); }",
    ),
    "a base's member that hides a function": (
        "namespace at { inline int f() { return 0; } struct B { int f() { return 1; } };\n"
        "struct T : B { int g() { return f(); } }; }",
        "int result() { return at::T().g() + at::f(); }",
    ),
    "a member that overrides without saying so": (
        "namespace at { struct B { virtual int f() { return 0; } }; struct T : B { int f() { return 1; } }; }",
        "int result() { at::T t; return reinterpret_cast<int (***)(void*)>(&t)[0][0](&t); }",
    ),
    "a member that a template asks about": (
        "namespace at { struct T { void f(int = 0); }; }",
        DETECT % "T().f()" + "int result() { return sizeof(has<at::T>(0)); }",
    ),
    "a function that a loop calls": (
        "namespace at { inline int n = 1; struct T { int* begin() { return &n; } int* end() { return &n + 1; } }; }",
        "int result() { for (int i : at::T()) return i; return 0; }",
    ),
    "a field after a function that starts with `struct`": (
        "namespace at { struct P {}; struct T { struct at::P unused() const { return {}; } int field; }; }",
        "int result() { return sizeof(at::T) == sizeof(int); }",
    ),
    "a bit-field": (
        "namespace at { constexpr int w(int n) { return n; } struct T { unsigned : w(32); char c; }; }",
        "int result() { return sizeof(at::T) > 4; }",
    ),
    "the definition of a class that a function returns": (
        "namespace at { struct B {}; struct Node; inline Node* node() { return nullptr; } }\n"
        + LATER
        + "namespace at { struct Node : B {}; }",
        "int f(void*) { return 0; } int f(at::B*) { return 1; } int result() { return f(at::node()); }",
    ),
    "the definition of a class that a function's body returns": (
        "namespace at { struct B {}; struct Node; inline auto node() { return (Node*)0; } }\n"
        + LATER
        + "namespace at { struct Node : B {}; }",
        "int f(void*) { return 0; } int f(at::B*) { return 1; } int result() { return f(at::node()); }",
    ),
    "a caster": (
        "namespace pybind11::detail { template <class T> struct type_caster { enum { is_own = 0 }; }; }\n"
        "namespace at { struct Tensor {}; using Variable = Tensor; }\n"
        + LATER
        + "namespace pybind11::detail { template <> struct type_caster<at::Tensor> { enum { is_own = 1 }; }; }",
        "int result() { return pybind11::detail::type_caster<at::Variable>::is_own; }",
    ),
    "a specialisation of the file's own template": (
        "namespace at { struct Half {}; } template <class> struct is_number;\n"
        "template <> struct is_number<at::Half> { enum { value = 1 }; };",
        "template <class> struct is_number { enum { value = 0 }; }; "
        "int result() { return is_number<at::Half>::value; }",
    ),
    "a specialisation for an unused alias": (
        "namespace at { template <class> constexpr int v = 0; struct T {}; using A = T; "
        "struct Outer { using I = int; };\n"
        "template <class> struct S { enum { v = 0 }; }; template <> struct S<A> { enum { v = 1 }; };\n"
        "template <> struct S<Outer::I> { enum { v = 1 }; }; template <> constexpr int v<T> = 1; }",
        "int result() { return at::S<at::T>::v * at::S<int>::v * at::v<at::T>; }",
    ),
    "a specialisation whose parameter has the name of a class": (
        "namespace at { struct Type {}; template <class> struct S { enum { v = 0 }; };\n"
        "template <class Type> struct S<Type&> { enum { v = 1 }; }; }",
        "int result() { return at::S<int&>::v; }",
    ),
    "a specialisation of a member": (
        "namespace at { struct T { template <class> int to() { return 0; } }; }\n"
        + LATER
        + "namespace at { template <> inline int T::to<int>() { return 1; } }",
        "int result() { return at::T().to<int>(); }",
    ),
    "an operator": (
        "namespace at { struct T {}; }\n" + LATER + "namespace at { inline bool operator==(T, T) { return true; } }",
        DETECT % "T() == T()" + "int result() { return sizeof(has<at::T>(0)); }",
    ),
    "an operator for a class that an operand converts to": (
        "namespace at { struct T {}; struct S { S(T); }; bool operator<(const S&, const S&); }",
        DETECT % "T() < T()" + "int result() { return sizeof(has<at::T>(0)); }",
    ),
    "an operator that only a using-directive finds": (
        "struct string {}; namespace at { struct S { S(string); }; bool operator<(const S&, const S&); }",
        "using namespace at;" + DETECT % "T() < T()" + "int result() { return sizeof(has<string>(0)); }",
    ),
    "a standard header": (
        "#include <stdlib.h>\n#include <math.h>\n",
        "int result() { return abs(-1.5) == 1.5; }",
    ),
    "a macro": (
        "#define HAS_IT\n",
        "#ifdef HAS_IT\nint result() { return 1; }\n#else\nint result() { return 0; }\n#endif",
    ),
    "a pragma": (
        "namespace at {\n#pragma pack(1)\ninline void unused() {} }",
        "struct S { char c; int i; }; int result() { return sizeof(S) == 5; }",
    ),
    "a line number": (
        "namespace at { inline void a() {\n\n}\ninline int line(int n = __builtin_LINE()) { return n; }\n"
        "inline int f() { return line(); } }",
        "int result() { return at::f() == 5; }",
    ),
    "the body of an inline function": (
        "namespace at { struct Node; inline int f(const Node&, int); inline int g() { return f(*(Node*)&g, 0); } }\n"
        + LATER
        + "namespace at { struct Node { int i; }; inline int f(const Node&, int) { return 1; } }",
        "int result() { return at::g(); }",
    ),
    "the body of a friend": (
        "namespace at { struct T { friend int f(T); }; inline int g() { return f(T()); } }\n"
        + LATER
        + "namespace at { inline int f(T) { return 1; } }",
        "int result() { return at::g(); }",
    ),
    "the body of a virtual member of a template": (
        "namespace at { template <class> struct Node { virtual void release(); int i = 1; }; }\n"
        + LATER
        + "namespace at { template <class T> void Node<T>::release() {} }",
        "int result() { return at::Node<int>().i; }",
    ),
    "the body of a member of an inner class": (
        "namespace at { struct T { struct Inner { Inner(); int f(); }; }; }\n"
        + LATER
        + "namespace at { inline T::Inner::Inner() {} inline int T::Inner::f() { return 1; } }",
        "int result() { return at::T::Inner().f(); }",
    ),
    "every member of an explicit instantiation": (
        "namespace at { template <class> struct T { int one() { return 1; } }; }",
        'template struct at::T<int>; extern "C" int _ZN2at1TIiE3oneEv(); int result() { return _ZN2at1TIiE3oneEv(); }',
    ),
    "a function that is not inline": (
        "namespace at { int one() { return 1; } }",
        'extern "C" int _ZN2at3oneEv(); int result() { return _ZN2at3oneEv(); }',
    ),
    "code after brackets in literals": (
        "namespace at { inline auto a() { return \"}{\\\"}\"; } inline char b() { return 1'0 + '{'; }\n"
        'inline auto c() { return R"x(\n# 1 "x" 1\n})")x"; } '
        "inline int f(long) { return 0; } inline int f(int) { return 1; } }",
        "int result() { return at::f(2); }",
    ),
    "a header inside the file's own namespace": (
        "inline int f(int) { return 1; }",
        'namespace my {\n#include "first.h"\n}\nint result() { return my::f(2); }',
    ),
    "an overload that the file's own using-directive makes global": (
        "namespace c10 { inline int g(long) { return 0; } } using namespace c10;\n"
        "namespace at { inline int g(int) { return 1; } }",
        "using namespace at; int result() { return ::g(2); }",
    ),
    "an overload for a function that the file defines outside its namespace": (
        "namespace at::native { int g(); inline int f(int) { return 1; } }",
        "int f(long) { return 0; } int at::native::g() { return f(2); } int result() { return at::native::g(); }",
    ),
    "a constant for a class that the file specialises outside its namespace": (
        "namespace at { template <class> struct S; constexpr int v = 1; }",
        "int v = 0; template <> struct at::S<int> { int i = v; };\nint result() { return at::S<int>().i; }",
    ),
    "an overload through a function's own name for a namespace": (
        "namespace c10 { inline int f(int) { return 1; } }\n"
        "namespace at { inline int g() { namespace n = c10; return n::f(2); } }",
        "int result() { return at::g(); }",
    ),
    "an overload that is called in parentheses": (
        "namespace at { struct A { A(int, int) {} }; inline int f(A, long) { return 0; }\n"
        "struct S { S(int, int) {} }; inline int f(S, int) { return 1; } }",
        "int result() { return (at::f)({1, 2}, 3); }",
    ),
    "an overload for a class whose constructor takes its own alias": (
        "namespace at { struct Type {}; inline int f(...) { return 0; }\n"
        "struct S { using Type = int; S(Type) {} }; inline int f(S) { return 1; } }",
        "int result() { return at::f(2); }",
    ),
    "an overload for a class whose specialisation converts": (
        "namespace at { inline int f(...) { return 0; } template <class> struct S;\n"
        "template <> struct S<int> { S(int) {} }; inline int f(S<int>) { return 1; } }",
        "int result() { return at::f(2); }",
    ),
    "an overload that an argument of a class without a name finds": (
        "namespace at { typedef struct {} T; inline int f(T) { return 1; } }",
        "int f(...) { return 0; } int result() { return f(at::T()); }",
    ),
    "an operator for a class with a static variable": (
        "namespace at { struct T { static inline int n = 0; }; bool operator<(T, T); }",
        DETECT % "T() < T()" + "int result() { return sizeof(has<at::T>(0)); }",
    ),
    "a specialisation for the value of an enum": (
        "namespace at { enum { zero }; enum E { one = 1 }; template <int> struct S { enum { v = 0 }; };\n"
        "template <> struct S<zero> { enum { v = 1 }; }; template <> struct S<one> { enum { v = 1 }; }; }",
        "int result() { return at::S<0>::v * at::S<1>::v; }",
    ),
    "a template's overload for a class whose argument is not deduced": (
        "namespace at { inline int f(...) { return 0; } template <class> struct S { S(int) {} };\n"
        "template <class T, int = 0> int f(T, S<int>) { return 1; } }",
        "int result() { return at::f(2, 3); }",
    ),
    "an overload for a class whose constructor takes its base's alias": (
        "namespace at { struct Type {}; inline int f(...) { return 0; } struct B { using Type = int; };\n"
        "struct S : B { S(Type) {} }; inline int f(S) { return 1; } }",
        "int result() { return at::f(2); }",
    ),
    "a member template that shares its name with a variable": (
        "namespace at { struct T { template <int N> int f() { return N; } }; }\ntemplate <int> int f() { return 0; }",
        "struct Mine : at::T { int g() { return f<1>(); } };\n"
        "int h(int f) { return f; } int result() { return Mine().g(); }",
    ),
    "a member of a base, in a class with two attributes": (
        "namespace at { inline int f() { return 0; } struct B { int f() { return 1; } };\n"
        "struct [[nodiscard, gnu::unused]] T : B { int g() { return f(); } }; }",
        "int result() { return at::T().g() + at::f(); }",
    ),
    "the definition of a constant": (
        "namespace at { extern const int one; inline int g() { return one; } }\n"
        + LATER
        + "namespace at { inline constexpr int one = 1; }",
        "int result() { return at::g(); }",
    ),
    "a function that only a pragma names": (
        "namespace at { constexpr int times = 2; inline int f() { int n = 0;\n"
        "#pragma GCC unroll times\nfor (int i = 0; i < 1; ++i) ++n; return n; } }",
        "int result() { return at::f(); }",
    ),
}

# The end of each of these functions is hard to see, and what follows is no part of it.
UNUSED_FUNCTIONS = {
    "a template as a parameter": "template <template <class> class List> static void g() {}",
    "a function type in its result": "static auto g() -> Box<void(int)> { return {}; }",
    "a struct as its result": "struct Box<int> static g() { return {}; }",
    "an attribute": "static void g() [[gnu::nonnull]] {}",
    "C++20: a constraint": "template <class T> static void g() requires (true) {}",
}
for name, code in UNUSED_FUNCTIONS.items():
    AFTER = f"static int f(long) {{ return 0; }} {code} static int f(int) {{ return 1; }} struct End;"
    for scope in ("namespace", "struct"):
        KEEPS[f"in a {scope}, what follows a function with {name}"] = (
            f"template <class> struct Box {{}}; {scope} at {{ {AFTER} }};",
            "int result() { return at::f(2); }",
        )

KEEPS["C++20: a constructor with a constraint"] = (
    "template <class> concept Any = true;\n"
    "namespace at { struct T { int i; template <class X> requires Any<X> T(X) : i(1) {} }; }",
    "int result() { return at::T(2).i; }",
)
KEEPS["C++20: an overload with two constraints"] = (
    "namespace at { inline int f(long) { return 0; }\n"
    "template <class T> requires (sizeof(T) > 1) && (sizeof(T) < 9) int f(T) { return 1; } }",
    "int result() { return at::f(2); }",
)

INITIALISERS = {
    "static": "static Registrar registrar;",
    "with a literal": "static Registrar registrar(1);",
    "with a name": "constexpr int one = 1; static Registrar registrar(one);",
    "with a product": "constexpr int one = 1; static Registrar registrar(one * one);",
    "with a lambda": "static Registrar registrar([](int n) { return n; }(1));",
    "in braces": "inline Registrar registrar{1};",
    "constant": "constexpr int one = 1; const Registrar registrar(one);",
    "constant number": "const int number = ++count;",
    "anonymous": "constexpr int one = 1; namespace { Registrar registrar(one); }",
    "in parentheses": "static Registrar (registrar);",
    "after a function": "static Registrar make(int), registrar;",
    "after its class": "struct R : Registrar {} registrar;",
    "by a lambda": "static int number = [] { return ++count; }();",
    "a pointer to a function": "static int (*pointer)(int) = (++count, nullptr);",
    "a member": "struct T { static inline Registrar registrar; };",
    "a member outside its class": "struct T { static Registrar registrar; }; inline Registrar T::registrar;",
    "a member of a template": "template <class> struct T { static inline Registrar registrar; };\n"
    "using A = T<int>; struct U { void use() { (void)&A::registrar; } };",
    "a member outside its template": "template <class> struct T { static Registrar registrar; };\n"
    "template <class X> Registrar T<X>::registrar(1); inline void use() { (void)&T<int>::registrar; }",
    "a variable template": "template <class> Registrar registrar; inline void use() { (void)&registrar<int>; }",
    "a constructor function": "__attribute__((constructor)) static void start() { ++count; }",
}
for name, code in INITIALISERS.items():
    KEEPS[f"an initialiser: {name}"] = (
        f"{REGISTRAR}namespace at {{ {code} }}",
        "int count; int result() { return count; }",
    )

# In these, all that is called `gone` is left out.
USES_T = "int result() { return at::T().f(); }"
T = "namespace at { struct T { int f() { return 1; } %s }; %s }"
LEAVES_OUT = {
    "a member": T % ("int gone() const { return 0; }", ""),
    "a member and its definition": T % ("int gone();", "inline int T::gone() { return 0; }"),
    "a class, with its operators and specialisations": T
    % ("", "struct gone {}; bool operator==(gone, gone); template <class> struct H; template <> struct H<gone> {};"),
    "aliases, constants and enums": T
    % ("", "using gone = int; typedef int gone2; constexpr int gone3 = 1; enum { gone4 }; enum class gone5 { f };"),
    "a function of the same name in another namespace": T
    % ("", "namespace other { inline int f(int gone) { return 0; } }"),
    "the definition of a class that only an unused virtual member takes": T
    % ("virtual void g(struct Node*) {}", "struct Node;")
    + LATER
    + "namespace at { struct Node { int gone; }; }",
}


@pytest.fixture(scope="module")
def gxx():
    return TOOLS.host_compiler(13).cxx


def preprocessed(gxx, folder, library, own, standard="-std=c++17"):
    """Each LATER starts a header of its own."""
    first, *later = library.split(LATER)
    later.append("inline int never_used() { return 0; }")
    headers = {"torch/first.h": first, **{f"torch/later{number}.h": text for number, text in enumerate(later)}}
    includes = "".join(f'#include "{name}"\n' for name in headers)
    write_files(folder, {**headers, "k.cpp": f"{includes}{own}\nint main() {{ return result(); }}"})
    text = subprocess.check_output([gxx, standard, "-Itorch", "-E", "k.cpp"], cwd=folder)
    return text.replace(b' "torch/', b' "/gpuwheel/site/torch/include/')


def status_of(gxx, folder, text, standard="-std=c++17"):
    (folder / "k.ii").write_bytes(text)
    subprocess.run([gxx, standard, "-w", "k.ii", "-o", "main"], cwd=folder, check=True)
    return subprocess.run([folder / "main"], check=False).returncode


@pytest.mark.parametrize("name", KEEPS)
def test_it_keeps(gxx, tmp_path, name):
    standard = "-std=c++20" if "C++20" in name else "-std=c++17"
    trimmed = trim(preprocessed(gxx, tmp_path, *KEEPS[name], standard)).text
    assert status_of(gxx, tmp_path, trimmed, standard) == 1
    assert b"never_used" not in trimmed


@pytest.mark.parametrize("name", LEAVES_OUT)
def test_it_leaves_out(gxx, tmp_path, name):
    text = preprocessed(gxx, tmp_path, LEAVES_OUT[name], USES_T)
    trimmed = trim(text).text
    assert b"gone" in text
    assert b"gone" not in trimmed
    assert trimmed.count(b"\n") == text.count(b"\n")
    assert status_of(gxx, tmp_path, trimmed) == 1


ODD_CODE = {
    "a large table": "int table[] = {" + "0x1F, N::v < 2, f(1), " * 50_000 + "};",
    "deep brackets": "int deep = " + "f(" * 2000 + ")" * 2000 + ";",
    "deep templates": "N::List<" * 2000 + "int" + ">" * 2000 + " deep;",
    "bytes that are not UTF-8": 'auto text = "\xff\xfe{";',
    "a raw string with a line marker": 'auto text = R"(\n# 1 "/gpuwheel/site/torch/include/b.h" 1\nint gone();)";',
    "another file's line": '# 7 "/gpuwheel/site/torch/include/b.h"\nint gone();',
}


@pytest.mark.parametrize("name", ODD_CODE)
def test_odd_code_of_the_file_stays_as_it_is(name):
    start = b'# 1 "k.cpp"\n# 1 "/gpuwheel/site/torch/include/a.h" 1\n'
    own = b'\n# 2 "k.cpp" 2\n' + ODD_CODE[name].encode("latin-1") + b"\n"
    assert trim(start + b"int unused();" + own).text == start + own


def test_no_pattern_needs_a_fix_from_python_3_11_5():
    for module in (ROOT / "src" / "gpuwheel" / "compiler" / "trim").glob("*.py"):
        assert not re.search(r"(?<!\\)\)[*+?]\+", module.read_text()), module
