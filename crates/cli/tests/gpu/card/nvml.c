/* A stand-in for NVIDIA's management library, which reads the folder $STAND_IN_GPUS on every call.
 *
 *   cards        a line for each GPU: UUID, MiB, cores, and for a MIG instance the line of its card (else -1)
 *   held-*       an allocation: the GPU's line, process id, MiB, and the milliseconds that it outlives its process
 *   ids          what the driver lists: `host` for another namespace's ids, `none` for no processes
 *   unified      the cards have no memory of their own to tell of
 *   lost         the first card has fallen off the bus
 *   broken       makes the driver fail to start
 *   initialised  written when the library is started
 */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };
enum { GPU_IS_LOST = 15, VERSION_MISMATCH = 18 };
enum { MOST = 64, MIB_SHIFT = 20, HOST_ID_OFFSET = 5000000 };

typedef struct { char uuid[96]; unsigned long long mib; unsigned cores; int parent; } Card;
typedef struct { unsigned version; unsigned long long total, reserved, free, used; } Memory;
typedef struct { unsigned pid; unsigned long long bytes; unsigned gpu_instance, compute_instance; } Process;

static Card cards[MOST];
static int card_count;

static const char *path_of(const char *name) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("STAND_IN_GPUS"), name);
    return path;
}

static int ids_are(const char *kind) {
    char word[16] = "";
    FILE *file = fopen(path_of("ids"), "r");
    if (!file) return 0;
    int matches = fscanf(file, "%15s", word) == 1 && !strcmp(word, kind);
    fclose(file);
    return matches;
}

static long long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

/* Whether a process that has been found dead has been so for `linger_ms`. */
static int has_lingered(int pid, int linger_ms) {
    static int last_pid;
    static long long found_at;
    if (pid != last_pid) last_pid = pid, found_at = now_ms();
    return now_ms() - found_at >= linger_ms;
}

/* Lists the living processes on `card` and returns all bytes in use. What has lingered long enough is freed. */
static unsigned long long scan(const Card *card, Process *processes, unsigned *count) {
    unsigned long long used = 0, mib;
    DIR *folder = opendir(path_of("."));
    *count = 0;
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        int line, pid, linger_ms;
        FILE *file = strncmp(entry->d_name, "held-", 5) ? NULL : fopen(path_of(entry->d_name), "r");
        if (!file) continue;
        int fields = fscanf(file, "%d %d %llu %d", &line, &pid, &mib, &linger_ms);
        fclose(file);
        if (fields != 4 || card != &cards[line]) continue;
        int alive = kill(pid, 0) == 0;
        if (!alive && (!linger_ms || has_lingered(pid, linger_ms))) {
            unlink(path_of(entry->d_name));
            continue;
        }
        used += mib << MIB_SHIFT;
        if (alive && *count < MOST && !ids_are("none"))
            processes[(*count)++] = (Process){pid + ids_are("host") * HOST_ID_OFFSET, mib << MIB_SHIFT, -1, -1};
    }
    if (folder) closedir(folder);
    return used;
}

/* The `index`th of the GPUs whose card is on the line `parent`. */
static int nth(int parent, unsigned index, Card **found) {
    for (Card *card = cards; card < cards + card_count; card++)
        if (card->parent == parent && index-- == 0) return *found = card, SUCCESS;
    return NOT_FOUND;
}

int nvmlInit_v2(void) {
    fclose(fopen(path_of("initialised"), "w"));
    if (access(path_of("broken"), F_OK) == 0) return VERSION_MISMATCH;
    FILE *file = fopen(path_of("cards"), "r");
    Card *card = cards;
    while (fscanf(file, "%95s %llu %u %d", card->uuid, &card->mib, &card->cores, &card->parent) == 4) card++;
    card_count = card - cards;
    fclose(file);
    return SUCCESS;
}

int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    Card *card;
    for (*count = 0; nth(-1, *count, &card) == SUCCESS;) ++*count;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card **card) {
    return index == 0 && access(path_of("lost"), F_OK) == 0 ? GPU_IS_LOST : nth(-1, index, card);
}

int nvmlDeviceGetHandleByUUID(const char *uuid, Card **found) {
    for (Card *card = cards; card < cards + card_count; card++)
        if (!strcmp(card->uuid, uuid)) return *found = card, SUCCESS;
    return NOT_FOUND;
}

int nvmlDeviceGetUUID(Card *card, char *text, unsigned size) { return snprintf(text, size, "%s", card->uuid), SUCCESS; }

int nvmlDeviceGetName(Card *card, char *text, unsigned size) {
    return snprintf(text, size, "Stand-in %u", card->cores), SUCCESS;
}

int nvmlDeviceGetNumGpuCores(Card *card, unsigned *cores) { return *cores = card->cores, SUCCESS; }

int nvmlDeviceGetMigMode(Card *card, unsigned *current, unsigned *pending) {
    Card *instance;
    return *current = *pending = nth(card - cards, 0, &instance) == SUCCESS, SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(Card *card, unsigned *count) { return (void)card, *count = 7, SUCCESS; }

int nvmlDeviceGetMigDeviceHandleByIndex(Card *card, unsigned index, Card **instance) {
    return nth(card - cards, index, instance);
}

int nvmlDeviceGetMemoryInfo_v2(Card *card, Memory *memory) {
    Process processes[MOST];
    unsigned count;
    if (memory->version != (sizeof *memory | 2 << 24)) return INVALID_ARGUMENT;
    if (access(path_of("unified"), F_OK) == 0) return NOT_SUPPORTED;
    memory->total = card->mib << MIB_SHIFT;
    memory->reserved = 0;
    memory->used = scan(card, processes, &count);
    memory->free = memory->total - memory->used;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Card *card, unsigned *count, Process *out) {
    Process processes[MOST];
    unsigned room = *count;
    scan(card, processes, count);
    if (*count > room) return INSUFFICIENT_SIZE;
    if (*count) memcpy(out, processes, *count * sizeof *out);
    return SUCCESS;
}
