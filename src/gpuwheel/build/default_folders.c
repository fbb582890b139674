/* This library is preloaded into a build's programs, and redirects /usr/local/cuda to the cell's
 * toolkit.
 *
 * default_folders.py defines LONGEST_PATH, and PARTS, the names in the toolkit that are redirected.
 * No header that declares the wrapped functions is included. Each wrapper passes on six words,
 * which on x86-64 and aarch64 covers all of their arguments, the variadic ones too.
 */
#define _GNU_SOURCE
#define dlopen declared_dlopen
#include <link.h>
#undef dlopen
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>

char *getenv(const char *name);
int dprintf(int file, const char *format, ...);
long syscall(long number, ...);

enum { CURRENT_FOLDER = -100 };

typedef const char *word;
typedef long (*function)(word, word, word, word, word, word);

static const char *const parts[] = {PARTS};

/* default_folders_home.c defines these. The buffer is not on the stack, so that a wrapper can end in
 * a jump. dlopen needs that, since it searches the RPATH of its caller.
 */
#pragma GCC visibility push(hidden)
extern const char home[], home_nvcc[];
extern __thread char buffer[] __attribute__((tls_model("initial-exec")));
#pragma GCC visibility pop

/* Return what follows `names` in `path`, or NULL. A run of slashes counts as one. */
static const char *after(const char *path, const char *names) {
    for (; *names; names++) {
        if (*path++ != *names) return NULL;
        if (*names == '/') path += strspn(path, "/");
    }
    return path;
}

static int is_the_end(const char *rest) { return rest && !rest[strspn(rest, "/")]; }

static int is_redirected(const char *rest) {
    if (is_the_end(rest) || is_the_end(after(rest, "/bin"))) return 1;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        const char *below = after(rest, parts[i]);
        if (below && (!*below || *below == '/')) return 1;
    }
    return 0;
}

static const char *redirect(const char *path) {
    if (!path) return path;
    const char *rest = after(path, "/usr/local/cuda");
    if (!rest) rest = after(path, "/opt/cuda");
    if (!rest) return path;
    if (*rest == '-') rest += strspn(rest, "-.0123456789");
    if (!is_redirected(rest) || strlen(rest) >= LONGEST_PATH) return path;
    return strcat(strcpy(buffer, home), rest);
}

/* The C library searches PATH without calling these wrappers. */
static const char *redirect_program(const char *name) {
    const char *folders = getenv("PATH");
    if (strcmp(name, "nvcc") || !folders) return redirect(name);
    if (strstr(folders, "/usr/local/cuda") || strstr(folders, "/opt/cuda")) return home_nvcc;
    return name;
}

static long missing(void) {
    errno = ENOSYS;
    return -1;
}

static __attribute__((noinline)) function find(const char *name) {
    int error = errno;
    void *found = NULL;
#ifdef __x86_64__
    /* Before glibc 2.36, dlsym gives the oldest version, and that realpath cannot allocate. */
    if (!strcmp(name, "realpath")) found = dlvsym(RTLD_NEXT, name, "GLIBC_2.3");
#endif
    if (!found) found = dlsym(RTLD_NEXT, name);
    errno = error;
    return (function)(found ? found : missing);
}

/* The real function is found at startup, since dlsym is unsafe after fork or in a signal
 * handler.
 */
#define WRAP(name, ...)                                                                    \
    static function real_##name;                                                           \
    static __attribute__((constructor)) void find_##name(void) { real_##name = find(#name); } \
    long name(word a, word b, word c, word d, word e, word f) {                            \
        if (!real_##name) real_##name = find(#name);                                       \
        return real_##name(__VA_ARGS__, c, d, e, f);                                       \
    }
#define FIRST(name) WRAP(name, redirect(a), b)
#define SECOND(name) WRAP(name, a, redirect(b))

FIRST(open) FIRST(open64) FIRST(__open_2) FIRST(__open64_2) FIRST(fopen) FIRST(fopen64)
SECOND(openat) SECOND(openat64) SECOND(__openat_2) SECOND(__openat64_2)
FIRST(stat) FIRST(stat64) FIRST(lstat) FIRST(lstat64) SECOND(fstatat) SECOND(fstatat64)
SECOND(statx) SECOND(__xstat) SECOND(__xstat64) SECOND(__lxstat) SECOND(__lxstat64)
FIRST(access) FIRST(eaccess) FIRST(euidaccess) SECOND(faccessat)
FIRST(getxattr) FIRST(lgetxattr) FIRST(listxattr) FIRST(llistxattr)
FIRST(opendir) FIRST(scandir) FIRST(scandir64) FIRST(chdir) FIRST(symlink) FIRST(symlinkat)
FIRST(realpath) FIRST(__realpath_chk) FIRST(canonicalize_file_name) FIRST(dlopen)
FIRST(execv) FIRST(execve) SECOND(posix_spawn)
WRAP(execvp, redirect_program(a), b)
WRAP(execvpe, redirect_program(a), b)
WRAP(posix_spawnp, a, redirect_program(b))

/* jemalloc calls readlink as it starts, and would deadlock if dlsym then allocated. */
long readlinkat(int folder, const char *path, char *target, size_t size) {
    return syscall(SYS_readlinkat, folder, redirect(path), target, size);
}

long readlink(const char *path, char *target, size_t size) {
    return syscall(SYS_readlinkat, CURRENT_FOLDER, redirect(path), target, size);
}

/* AddressSanitizer would refuse to start, since it is not loaded first. A script may replace the
 * ASAN_OPTIONS that say so, and a program may replace this function, but rarely both.
 */
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

static int refuse_library(struct dl_phdr_info *library, size_t size, void *unused) {
    const char *path = library->dlpi_name;
    if (redirect(path) == path) return 0;
    strcat(strcat(strcpy(buffer, home), "/lib64"), strrchr(path, '/'));
    /* A library that the cell lacks may come from the machine. */
    if (syscall(SYS_faccessat, CURRENT_FOLDER, buffer, 0)) return 0;
    dprintf(2,
            "%s: error: it would run with the machine's %s, and not with the cell's CUDA\n"
            "  Put $CUDA_HOME/lib64 first in LD_LIBRARY_PATH. "
            "If an RPATH names the machine's folder,\n"
            "  remove that, or link with -Wl,--enable-new-dtags.\n",
            program_invocation_short_name, path);
    return syscall(SYS_exit_group, 127);
}

/* The loader calls no wrapper, so an RPATH, LD_LIBRARY_PATH or ld.so.cache still leads to the
 * machine's libraries. LD_AUDIT could redirect it, but leaves too little room for the thread-local
 * storage of many libraries.
 */
static __attribute__((constructor)) void refuse_libraries(void) {
    int error = errno;
    dl_iterate_phdr(refuse_library, NULL);
    errno = error;
}
