/* Stands in for Python.h in a file that does not use Python. The standard headers that the real one
   brings are kept, because they decide overloads: without <stdlib.h> and <math.h>, abs(1.5) can be 1. */
#pragma once
#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>
#include <wchar.h>
