/* A double of libnvfm and of the Fabric Manager behind it.
 *
 *     cc -shared -fPIC -o libnvfm.so.1 libnvfm.c
 *
 * Its state is a folder, so it outlasts its clients: $NVFM_DOUBLE, or for a Unix socket the folder
 * of the socket's path. No socket is opened. nvfm.py writes these files, and a shell can too.
 *
 *   address      the one address that connects
 *   table        a partition a line: its id, then its module ids
 *   active/ID    exists while that partition is active
 *   log          appended: "activate 3 0" is the call, the partition and the code
 *   bus_ids      "MODULE ADDRESS" lines; without it they are empty, as from Hopper on
 *   unsupported  like table
 *   failed       "gpu ADDRESS PORT..." or "switch ADDRESS PORT..." lines
 *
 * With $NVFM_DOUBLE_INIT, fmLibInit fails with that code.
 *
 * Switches, which act while the file exists:
 *
 *   down         the service is not running
 *   starting     it runs, but is not configured yet
 *   awaiting     it restarted with its state; it exits 60 s after this file's time unless it gets
 *                the list of active partitions
 *   restarted    it has had that list, and so knows of no failed devices
 *   bare_metal   FABRIC_MODE=0
 *   internal     the address is its internal socket
 *   v1_only      a library of branch 575 or older
 *   blackwell    the newer return codes
 *   untrainable  ids of partitions whose links do not train
 *   hang, crash  "list", "activate" or "deactivate": that call never returns, or kills its process
 *   delay_ms     how long a switch takes
 *   lose_reply   a switch takes effect, and then the connection drops
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

typedef unsigned int u32;
enum { OK, BAD_PARAM = -1, NOT_SUPPORTED = -3, UNINITIALIZED = -4, BAD_VERSION = -6, IN_USE = -7,
       NOT_CONFIGURED = -8, NO_CONNECTION = -9, NVLINK_ERROR = -10, ID_IN_USE = -17,
       ID_NOT_IN_USE = -18, USED_ELSEWHERE = -24 };

struct connect { u32 version; char address[256]; u32 timeout_ms, is_unix, type; };
struct gpu { u32 module; char uuid[80], bus_id[32]; u32 links, most_links, rate; };
struct partition { u32 id, active, count; struct gpu gpus[16]; };
struct partitions { u32 version, count, most; struct partition items[64]; };
struct activated { u32 version, count, ids[64]; };
struct failure { char uuid[80], bus_id[32]; u32 count, ports[64]; };
struct failures { u32 version, gpu_count, switch_count; struct failure gpus[16], switches[12]; };
struct row { u32 id, count, modules[16]; };
struct rows { u32 version, count; struct row items[64]; };
struct connection { char folder[512]; };

_Static_assert(sizeof(struct connect) == 272, "connect");
_Static_assert(sizeof(struct partitions) == 131852, "partitions");
_Static_assert(sizeof(struct activated) == 264, "activated");
_Static_assert(sizeof(struct failures) == 10428, "failures");
_Static_assert(sizeof(struct rows) == 4616, "rows");

static int initialised;

static const char *path(struct connection *c, const char *name) {
    static __thread char joined[640];
    snprintf(joined, sizeof joined, "%s/%s", c->folder, name);
    return joined;
}

static const char *marker(struct connection *c, u32 id) {
    char name[32];
    snprintf(name, sizeof name, "active/%u", id);
    return path(c, name);
}

static int has(struct connection *c, const char *name) { return !access(path(c, name), F_OK); }
static int is_active(struct connection *c, u32 id) { return !access(marker(c, id), F_OK); }
static void touch(const char *file) { close(open(file, O_CREAT | O_WRONLY, 0666)); }

static char *slurp(struct connection *c, const char *name) {
    static __thread char text[8192];
    int fd = open(path(c, name), O_RDONLY);
    ssize_t length = fd < 0 ? 0 : read(fd, text, sizeof text - 1);
    if (fd >= 0) close(fd);
    text[length > 0 ? length : 0] = 0;
    return text;
}

static int has_word(struct connection *c, const char *name, const char *word) {
    char *rest = slurp(c, name), *each;
    while ((each = strsep(&rest, " \n")))
        if (*each && !strcmp(each, word)) return 1;
    return 0;
}

static u32 numbers(char *text, u32 *out, u32 most) {
    u32 count = 0;
    for (char *end; count < most; text = end) {
        u32 number = strtoul(text, &end, 10);
        if (end == text) break;
        out[count++] = number;
    }
    return count;
}

static void read_rows(struct connection *c, const char *name, struct rows *rows) {
    char *rest = slurp(c, name), *line;
    for (rows->count = 0; (line = strsep(&rest, "\n")) && *line && rows->count < 64;) {
        struct row *row = &rows->items[rows->count++];
        row->id = strtoul(line, &line, 10);
        row->count = numbers(line, row->modules, 16);
    }
}

static int note(struct connection *c, const char *call, u32 id, int code) {
    FILE *log = fopen(path(c, "log"), "a");
    if (log) fprintf(log, "%s %u %d\n", call, id, code), fclose(log);
    return code;
}

static int is_down(struct connection *c) {
    struct stat awaiting;
    int gave_up = !stat(path(c, "awaiting"), &awaiting) && time(NULL) - awaiting.st_mtime > 60;
    return gave_up || has(c, "down");
}

static int reachable(struct connection *c, const char *call) {
    if (!initialised) return UNINITIALIZED;
    if (!c) return BAD_PARAM;
    if (has_word(c, "crash", call)) raise(SIGKILL);
    if (has_word(c, "hang", call))
        for (note(c, "hang", 0, OK);;) pause();
    if (is_down(c)) return NO_CONNECTION;
    if (has(c, "internal")) return UNINITIALIZED;
    if (has(c, "bare_metal")) return NOT_SUPPORTED;
    return has(c, "starting") ? NOT_CONFIGURED : OK;
}

static int serving(struct connection *c, const char *call) {
    int code = reachable(c, call);
    return code ? code : has(c, "awaiting") ? NOT_CONFIGURED : OK;
}

int fmLibInit(void) {
    if (getenv("NVFM_DOUBLE_INIT")) return atoi(getenv("NVFM_DOUBLE_INIT"));
    return initialised ? IN_USE : (initialised = 1, OK);
}

int fmLibShutdown(void) { return initialised ? (initialised = 0, OK) : UNINITIALIZED; }

int fmConnect(struct connect *params, struct connection **handle) {
    if (!initialised) return UNINITIALIZED;
    if (!params || !handle || !params->address[0]) return BAD_PARAM;
    int v2 = params->version == 0x02000110;
    if (!v2 && params->version != 0x0100010C) return BAD_VERSION;
    if (v2 && (params->type < 1 || params->type > 3)) return BAD_PARAM;
    int is_unix = v2 ? params->type == 2 : params->is_unix != 0;
    if (is_unix != (params->address[0] == '/')) return BAD_PARAM;
    /* TCP takes an IPv4 address and no name, and vsock takes CID:PORT. */
    int is_vsock = v2 && params->type == 3;
    size_t host = strspn(params->address, is_vsock ? "0123456789" : "0123456789.");
    if (!is_unix && params->address[host] && params->address[host] != ':') return BAD_PARAM;
    if (!is_unix && !is_vsock && !strchr(params->address, '.')) return BAD_PARAM;

    struct connection c = {""};
    const char *folder = getenv("NVFM_DOUBLE");
    if (!folder && !is_unix) return NO_CONNECTION;
    snprintf(c.folder, sizeof c.folder, "%s", folder ? folder : params->address);
    if (!folder) *strrchr(c.folder, '/') = 0;
    if (v2 && has(&c, "v1_only")) return BAD_VERSION;
    if (is_down(&c) || !has_word(&c, "address", params->address)) return NO_CONNECTION;
    *(*handle = malloc(sizeof c)) = c;
    return OK;
}

int fmDisconnect(struct connection *c) { return c ? (free(c), OK) : BAD_PARAM; }

static void fill_gpu(struct connection *c, struct gpu *gpu, u32 module, u32 size) {
    *gpu = (struct gpu){.module = module, .rate = 26562};
    gpu->links = gpu->most_links = size > 1 ? 18 : 0;
    if (!has(c, "blackwell")) strcpy(gpu->bus_id, "00000000:00:00.0");
    char *rest = slurp(c, "bus_ids"), *line;
    while ((line = strsep(&rest, "\n")) && *line)
        if (strtoul(line, &line, 10) == module) sscanf(line, "%31s", gpu->bus_id);
}

int fmGetSupportedFabricPartitions(struct connection *c, struct partitions *out) {
    if (out->version != 0x0102030C) return BAD_VERSION;
    int code = serving(c, "list");
    if (code) return code;
    struct rows table;
    read_rows(c, "table", &table);
    out->count = out->most = table.count;
    for (u32 i = 0; i < table.count; i++) {
        struct row *row = &table.items[i];
        struct partition *item = &out->items[i];
        item->id = row->id, item->active = is_active(c, row->id), item->count = row->count;
        for (u32 g = 0; g < row->count; g++) fill_gpu(c, &item->gpus[g], row->modules[g], row->count);
    }
    return OK;
}

static int overlap(struct row *a, struct row *b) {
    for (u32 i = 0; i < a->count; i++)
        for (u32 j = 0; j < b->count; j++)
            if (a->modules[i] == b->modules[j]) return 1;
    return 0;
}

static int change(struct connection *c, u32 id, int on) {
    struct rows table;
    struct row *wanted = NULL;
    read_rows(c, "table", &table);
    for (u32 i = 0; i < table.count; i++)
        if (table.items[i].id == id) wanted = &table.items[i];
    if (!wanted) return BAD_PARAM;
    int blackwell = has(c, "blackwell");
    if (on && is_active(c, id)) return blackwell ? ID_IN_USE : IN_USE;
    if (!on && !is_active(c, id)) return blackwell ? ID_NOT_IN_USE : UNINITIALIZED;
    for (u32 i = 0; on && i < table.count; i++)
        if (is_active(c, table.items[i].id) && overlap(wanted, &table.items[i]))
            return blackwell ? USED_ELSEWHERE : IN_USE;
    note(c, "switching", id, OK);
    usleep(1000 * atoi(slurp(c, "delay_ms")));
    char word[16];
    snprintf(word, sizeof word, "%u", id);
    if (on && has_word(c, "untrainable", word)) return NVLINK_ERROR;
    if (on) touch(marker(c, id));
    else unlink(marker(c, id));
    return has(c, "lose_reply") ? NO_CONNECTION : OK;
}

static int switch_partition(struct connection *c, const char *call, u32 id, int on) {
    int code = serving(c, call);
    if (code) return code;
    /* The real library promises nothing about concurrent calls, so the log records them. */
    int lock = open(path(c, "table"), O_RDONLY);
    if (flock(lock, LOCK_EX | LOCK_NB)) note(c, "concurrent", id, flock(lock, LOCK_EX));
    code = note(c, call, id, change(c, id, on));
    close(lock);
    return code;
}

int fmActivateFabricPartition(struct connection *c, u32 id) {
    return switch_partition(c, "activate", id, 1);
}

int fmDeactivateFabricPartition(struct connection *c, u32 id) {
    return switch_partition(c, "deactivate", id, 0);
}

int fmActivateFabricPartitionWithVFs(struct connection *c, u32 id, void *vfs, u32 count) {
    (void)c, (void)id, (void)vfs, (void)count;
    return NOT_SUPPORTED; /* That is FABRIC_MODE=2. */
}

int fmSetActivatedFabricPartitions(struct connection *c, struct activated *list) {
    if (list->version != 0x01000108) return BAD_VERSION;
    int code = reachable(c, "resume");
    if (code) return code;
    if (!has(c, "awaiting")) return NOT_SUPPORTED;
    struct rows table;
    int listed[64] = {0};
    u32 known = 0;
    read_rows(c, "table", &table);
    for (u32 i = 0; i < table.count; i++)
        for (u32 j = 0; j < list->count && j < 64; j++)
            if (list->ids[j] == table.items[i].id) listed[i] = 1, known++;
    if (known != list->count) return BAD_PARAM;
    for (u32 i = 0; i < table.count; i++) {
        u32 id = table.items[i].id;
        if (listed[i]) touch(marker(c, id));
        else if (!unlink(marker(c, id))) note(c, "cut_off", id, OK);
    }
    touch(path(c, "restarted"));
    note(c, "resume", list->count, OK);
    unlink(path(c, "awaiting"));
    return OK;
}

int fmGetUnsupportedFabricPartitions(struct connection *c, struct rows *out) {
    if (out->version != 0x01001208) return BAD_VERSION;
    int code = serving(c, "unsupported");
    if (!code) read_rows(c, "unsupported", out);
    return code;
}

int fmGetNvlinkFailedDevices(struct connection *c, struct failures *out) {
    if (out->version != 0x010028BC) return BAD_VERSION;
    int code = serving(c, "failed");
    if (code) return code;
    if (has(c, "restarted")) return NOT_SUPPORTED;
    out->gpu_count = out->switch_count = 0;
    char *rest = slurp(c, "failed"), *line;
    while ((line = strsep(&rest, "\n")) && *line && out->gpu_count < 16 && out->switch_count < 12) {
        struct failure *each =
            *line == 'g' ? &out->gpus[out->gpu_count++] : &out->switches[out->switch_count++];
        int used = 0;
        sscanf(line, "%*s %31s%n", each->bus_id, &used);
        each->count = numbers(line + used, each->ports, 64);
    }
    return OK;
}
