// Does what CUDA's driver does as it initialises, and then tells the double of one kernel.
#include <dlfcn.h>
#include <stdlib.h>

int main(void) {
    int (*inject)(void) = dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), "InitializeInjection");
    void (*launch)(const char *, int, int, int) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "launch");
    if (!inject()) return 1;
    launch("_Z5scalePfi", 0, 7, 1234);
    return 0;
}
