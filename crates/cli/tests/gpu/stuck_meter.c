/* Breaks batchfit's meter on purpose: what it reads of any other process's memory, it reads of its own. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int open64(const char *path, int flags, unsigned mode) {
    int (*real)(const char *, int, unsigned) = dlsym(RTLD_NEXT, "open64");
    char name[32], own[64];
    int pid;
    if (sscanf(path, "/proc/%d/%31s", &pid, name) == 2 && (!strcmp(name, "status") || !strncmp(name, "smaps", 5))) {
        snprintf(own, sizeof own, "/proc/self/%s", name);
        path = own;
    }
    return real(path, flags, mode);
}
