/* Stands in for libnvidia-ml.so.1, with three GPUs. GPU n is lost while the file "lost<n>" exists. */
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

static int health(intptr_t handle) {
    char name[32];
    snprintf(name, sizeof name, "lost%d", (int)handle - 1);
    return access(name, F_OK) ? 0 : 15;
}

int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *handle) { return health(*handle = index + 1); }
int nvmlDeviceGetName(intptr_t handle, char *name, unsigned size) { snprintf(name, size, "NVIDIA H100 80GB HBM3"); return 0; }
int nvmlDeviceGetUUID(intptr_t handle, char *uuid, unsigned size) { snprintf(uuid, size, "GPU-%d", (int)handle - 1); return 0; }
int nvmlDeviceGetMemoryInfo(intptr_t handle, void *memory) { return health(handle); }
