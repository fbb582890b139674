/* This is the part of default_folders.c that differs between cells. default_folders.py defines HOME,
 * the toolkit's folder, and LONGEST_PATH.
 */
#pragma GCC visibility push(hidden)

const char home[] = HOME;
const char home_nvcc[] = HOME "/bin/nvcc";
__thread char buffer[sizeof HOME + LONGEST_PATH] __attribute__((tls_model("initial-exec")));
