/* A double of NVML, for the real pynvml to load.
 *
 *     cc -shared -fPIC -Wl,-soname,libnvidia-ml.so.1 -o libnvidia-ml.so.1 libnvml.c
 *
 * Its state is the folder $NVML_DOUBLE, which nvml.py writes:
 *
 *   gpus/ADDRESS/  uuid, minor, and where they apply module, processes, mig, recovery (the action),
 *                  remap ("pending", "failed" or "lost"), lost, links (a line for each: the peer's
 *                  address, or "switch", "down", "asleep" or "idle" to a switch), and for the fabric:
 *                  fabric (the state), fabric_status, health_mask, health_summary, fabric_error
 *   xids           appended: "ADDRESS NUMBER"
 *   fabric_version the newest version of the fabric's structure that it knows; by default 3
 *   no_driver, old_driver (no fields), hang
 *
 * Like the real one, it lists the GPUs of the time it was initialised, keeps their `device` files
 * open until it is shut down, and reports only the Xids that come after a registration.
 */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef unsigned int u32;
typedef unsigned long long u64;
enum { OK, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, TOO_SMALL = 7, NO_DRIVER = 9, TIMEOUT,
       LOST = 15, VERSION_MISMATCH = 25 };

struct gpu { char address[32]; int node, heard; };
struct pci { char legacy[16]; u32 domain, bus, device, model, subsystem; char bus_id[32]; };
struct event { struct gpu *gpu; u64 type, data; u32 instances[2]; };
struct field { u32 id, scope; u64 time, latency; u32 type, code; u64 value; };
struct process { u32 pid; u64 memory; u32 instances[2]; };
struct fabric { char cluster[16]; u32 status, clique; unsigned char state; };
struct fabric_v3 { u32 version; struct fabric v1; u32 mask; unsigned char summary; };

static struct gpu gpus[64];
static u32 count, users;

static const char *path(struct gpu *gpu, const char *name) {
    static char joined[640];
    const char *folder = getenv("NVML_DOUBLE");
    if (gpu) snprintf(joined, sizeof joined, "%s/gpus/%s/%s", folder, gpu->address, name);
    else snprintf(joined, sizeof joined, "%s/%s", folder, name);
    return joined;
}

static int has(struct gpu *gpu, const char *name) { return !access(path(gpu, name), F_OK); }

static const char *line(struct gpu *gpu, const char *name, u32 index) {
    static char text[128];
    FILE *file = fopen(path(gpu, name), "r");
    for (u32 i = 0; i <= index; i++)
        if (!file || fscanf(file, "%127s", text) != 1) text[0] = 0;
    if (file) fclose(file);
    return text;
}

static u32 number(struct gpu *gpu, const char *name) { return atoi(line(gpu, name, 0)); }

static int state(struct gpu *gpu) {
    while (has(NULL, "hang")) pause();
    if (!users) return UNINITIALIZED;
    return has(gpu, "lost") || !has(gpu, "uuid") ? LOST : OK;
}

#define REACH(gpu) do { int code = state(gpu); if (code) return code; } while (0)

static void fill_pci(struct pci *out, const char *address) {
    sscanf(address, "%x:%x:%x", &out->domain, &out->bus, &out->device);
    snprintf(out->bus_id, sizeof out->bus_id, "%08X:%02X:%02X.0", out->domain, out->bus, out->device);
}

static int visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }

int nvmlInitWithFlags(u32 flags) {
    if (!getenv("NVML_DOUBLE") || has(NULL, "no_driver")) return NO_DRIVER;
    if (users) return users++, OK;
    struct dirent **entries;
    int found = scandir(path(NULL, "gpus"), &entries, visible, alphasort);
    if (found <= 0 && !(flags & 1)) return NO_DRIVER;
    for (count = 0; (int)count < found; free(entries[count++])) {
        gpus[count] = (struct gpu){0};
        snprintf(gpus[count].address, sizeof gpus[count].address, "%.31s", entries[count]->d_name);
        gpus[count].node = open(path(&gpus[count], "device"), O_RDONLY);
    }
    if (found >= 0) free(entries);
    return users++, OK;
}

int nvmlShutdown(void) {
    if (!users) return UNINITIALIZED;
    if (!--users)
        while (count) close(gpus[--count].node);
    return OK;
}

int nvmlDeviceGetCount_v2(u32 *out) { return users ? (*out = count, OK) : UNINITIALIZED; }

int nvmlDeviceGetHandleByIndex_v2(u32 index, struct gpu **out) {
    if (index >= count) return INVALID_ARGUMENT;
    REACH(&gpus[index]);
    return *out = &gpus[index], OK;
}

int nvmlDeviceGetUUID(struct gpu *gpu, char *out, u32 size) {
    REACH(gpu);
    return snprintf(out, size, "%s", line(gpu, "uuid", 0)), OK;
}

int nvmlDeviceGetPciInfo_v3(struct gpu *gpu, struct pci *out) {
    REACH(gpu);
    return fill_pci(out, gpu->address), OK;
}

int nvmlDeviceGetModuleId(struct gpu *gpu, u32 *out) { REACH(gpu); return *out = number(gpu, "module"), OK; }
int nvmlDeviceGetMinorNumber(struct gpu *gpu, u32 *out) { REACH(gpu); return *out = number(gpu, "minor"), OK; }

int nvmlDeviceGetMigMode(struct gpu *gpu, u32 *current, u32 *pending) {
    REACH(gpu);
    return *current = *pending = number(gpu, "mig"), OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(struct gpu *gpu, u32 *size, struct process *out) {
    REACH(gpu);
    u32 room = *size;
    if ((*size = number(gpu, "processes")) > room) return TOO_SMALL;
    for (u32 i = 0; i < *size; i++) out[i] = (struct process){.pid = 1000 + i};
    return OK;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(struct gpu *gpu, u32 *size, struct process *out) {
    (void)out;
    REACH(gpu);
    return *size = 0, OK;
}

int nvmlDeviceGetFieldValues(struct gpu *gpu, int size, struct field *fields) {
    REACH(gpu);
    for (struct field *each = fields; each < fields + size; each++) {
        each->code = NOT_SUPPORTED, each->type = 1;
        if (has(NULL, "old_driver")) continue;
        if (each->id == 230) each->code = OK, each->value = number(gpu, "recovery");
        if (each->id != 165) continue;
        const char *end = line(gpu, "links", each->scope);
        if (*end) each->code = OK;
        each->value = !strcmp(end, "down") ? 0 : !strcmp(end, "asleep") ? 2 : !strcmp(end, "idle") ? 3 : 1;
    }
    return OK;
}

int nvmlDeviceGetRemappedRows(struct gpu *gpu, u32 *mended, u32 *unmended, u32 *pending, u32 *failed) {
    REACH(gpu);
    if (!strcmp(line(gpu, "remap", 0), "lost")) return LOST;
    *mended = *unmended = 0;
    *pending = !strcmp(line(gpu, "remap", 0), "pending");
    *failed = !strcmp(line(gpu, "remap", 0), "failed");
    return OK;
}

int nvmlDeviceGetGpuFabricInfo(struct gpu *gpu, struct fabric *out) {
    REACH(gpu);
    if (has(gpu, "fabric_error")) return number(gpu, "fabric_error");
    return out->status = number(gpu, "fabric_status"), out->state = number(gpu, "fabric"), OK;
}

int nvmlDeviceGetGpuFabricInfoV(struct gpu *gpu, struct fabric_v3 *out) {
    u32 version = out->version >> 24;
    if (out->version != 0x02000024 && out->version != 0x03000028) return VERSION_MISMATCH;
    if (has(NULL, "fabric_version") && version > number(NULL, "fabric_version")) return VERSION_MISMATCH;
    out->mask = number(gpu, "health_mask");
    if (version == 3) out->summary = number(gpu, "health_summary");
    return nvmlDeviceGetGpuFabricInfo(gpu, &out->v1);
}

int nvmlDeviceGetNvLinkState(struct gpu *gpu, u32 link, u32 *up) {
    REACH(gpu);
    const char *end = line(gpu, "links", link);
    return *end ? (*up = strcmp(end, "down") && strcmp(end, "asleep"), OK) : NOT_SUPPORTED;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(struct gpu *gpu, u32 link, u32 *type) {
    REACH(gpu);
    return *type = strchr(line(gpu, "links", link), ':') ? 0 : 2, OK;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(struct gpu *gpu, u32 link, struct pci *out) {
    REACH(gpu);
    const char *end = line(gpu, "links", link);
    return strchr(end, ':') ? (fill_pci(out, end), OK) : NOT_SUPPORTED;
}

int nvmlEventSetCreate(FILE **set) {
    if (!users) return UNINITIALIZED;
    *set = fopen(path(NULL, "xids"), "a+");
    return fseek(*set, 0, SEEK_END), OK;
}

int nvmlEventSetFree(FILE *set) { return fclose(set), OK; }

int nvmlDeviceRegisterEvents(struct gpu *gpu, u64 types, FILE *set) {
    (void)set;
    REACH(gpu);
    return gpu->heard = (types & 8) != 0, OK;
}

int nvmlEventSetWait_v2(FILE *set, struct event *out, u32 timeout_ms) {
    char address[32];
    u64 xid;
    clearerr(set);
    while (fscanf(set, "%31s %llu", address, &xid) == 2)
        for (struct gpu *gpu = gpus; gpu < gpus + count; gpu++)
            if (gpu->heard && !strcmp(gpu->address, address))
                return *out = (struct event){gpu, 8, xid, {~0u, ~0u}}, OK;
    return usleep(1000 * timeout_ms), TIMEOUT;
}
