__declspec(dllexport) int helper(void) { return 7; }
